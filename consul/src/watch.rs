//! Turns blocking queries into a sequence of changes.
//!
//! `cursor` has the rules for repeating one query. Over HTTP, `budget` decides which watches get a
//! connection to block on, and `changes` and `poller` tell the others when to read. `tree` follows a
//! large folder of keys without reading all of it.

mod budget;
mod changes;
mod cursor;
mod poller;
mod reader;
mod source;
mod tree;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until};

pub(crate) use self::budget::ConnectionBudget;
use self::budget::DatacenterShare;
use self::cursor::Cursor;
use self::poller::Poller;
pub(crate) use self::reader::Reader;
use self::source::{Reading, Source};
pub use self::tree::TreeWatch;
use crate::backoff::RETRY;
use crate::error::Error;
use crate::leader_probe::ProbeSubscription;
use crate::query::{Block, MAX_HTTP_WAIT, Query};
use crate::transport::Data;

/// The least time between cross-checks of a blocked call while other parts of the catalog change.
const CROSS_CHECK_SPACING: Duration = Duration::from_secs(7);

/// How long a blocked call gets to return a change that a cross-check found. Abandoning the call is
/// costly, because Consul counts it against the connection limit until its wait runs out.
const CROSS_CHECK_GRACE: Duration = Duration::from_millis(250);

/// A list of no keys has the index of all keys, so any write wakes it. It then pauses this long.
const EMPTY_LIST_PAUSE: Duration = Duration::from_millis(500);

/// Follows one query. It reads only while [`Watch::next`] is awaited, though the watches of
/// a client share a few requests that run in the background.
pub struct Watch<T> {
    source: Source<T>,
    cursor: Cursor,
    /// This is a deadline, so that a cancelled call neither skips nor restarts a pause.
    paused_until: Option<Instant>,
    /// Only HTTP needs this. The first call sets it, because a watch may be created outside a
    /// runtime.
    schedule: Option<Schedule>,
}

struct Schedule {
    share: Arc<DatacenterShare>,
    leader_probe: ProbeSubscription,
    mode: Mode,
}

enum Mode {
    /// The watch blocks on a connection of its own.
    Blocking { _permit: Option<OwnedSemaphorePermit> },
    /// The watch reads on a shared connection when it is notified of a change.
    Polling(Poller),
}

impl<T> Watch<T> {
    pub(crate) fn new(reader: Reader, query: Query) -> Self
    where
        T: Data,
    {
        Self {
            cursor: Cursor::new(allowed_wait(&reader, query.wait()), fastrand::Rng::new()),
            source: Source::new(reader, query),
            paused_until: None,
            schedule: None,
        }
    }

    pub(crate) fn set_wait(&mut self, wait: Duration) {
        self.cursor.set_wait(allowed_wait(&self.source.reader, wait));
    }

    /// Returns the data: at once on the first call, then when it differs from what was
    /// last returned. The first success after an error is returned even if it is the same.
    ///
    /// A call that follows an error first backs off, for at most 2 s, so it is safe to
    /// call this in a plain loop. Cancelling a call loses no change.
    pub async fn next(&mut self) -> Result<T, Error> {
        loop {
            if let (reading, true) = self.step().await? {
                return Ok(reading.data);
            }
        }
    }

    /// Reads once, and returns the reading and whether its data has changed.
    async fn step(&mut self) -> Result<(Reading<T>, bool), Error> {
        if let Some(deadline) = self.paused_until {
            sleep_until(deadline).await;
        }
        self.choose_mode();
        let started = Instant::now();
        let outcome = match self.read().await {
            Ok(reading) => {
                let (index, digest) = (reading.index, reading.digest);
                // The index of keys also falls when Consul forgets a deletion, but no key changes.
                let is_same = self.source.query.is_of_keys() && self.cursor.has(digest);
                if let Some(schedule) = &self.schedule
                    && self.cursor.is_rewound_by(index)
                    && !is_same
                {
                    schedule.share.leader_probe.report_rewind();
                }
                let has_advanced = self.cursor.block().is_some_and(|sent| index > sent.index);
                let changed = match reading.blocked {
                    true => self.cursor.handle_reply(index, digest, started.elapsed()),
                    false => self.cursor.handle_plain_read(index, digest),
                };
                if reading.has_no_keys && is_same && has_advanced {
                    self.cursor.pause_for(EMPTY_LIST_PAUSE);
                }
                Ok((reading, changed))
            }
            Err(error) => {
                self.cursor.handle_error();
                Err(error)
            }
        };
        self.paused_until = self.cursor.pause().map(|pause| Instant::now() + pause);
        outcome
    }

    /// Chooses between blocking and polling. A polling watch starts to block once a permit is free.
    fn choose_mode(&mut self) {
        let Source { reader, query, .. } = &self.source;
        let Some(budget) = &reader.budget else { return };
        match &mut self.schedule {
            Some(Schedule { mode: Mode::Blocking { .. }, .. }) => {}
            Some(Schedule { share, mode, .. }) => {
                if let Some(permit) = share.blocking_permit() {
                    *mode = Mode::Blocking { _permit: Some(permit) };
                    self.cursor.unblock();
                }
            }
            None => {
                let share = budget.share(reader, query.datacenter());
                let mode = match query {
                    Query::Service { .. } => match share.blocking_permit() {
                        None => Mode::Polling(Poller::new(share.notifier(reader))),
                        permit => Mode::Blocking { _permit: permit },
                    },
                    _ => Mode::Blocking { _permit: None },
                };
                self.schedule =
                    Some(Schedule { leader_probe: share.leader_probe.subscribe(), share, mode });
            }
        }
    }

    async fn read(&mut self) -> Result<Reading<T>, Error> {
        let (source, block) = (&self.source, self.cursor.block());
        let Some(Schedule { share, leader_probe, mode }) = &mut self.schedule else {
            return source.read(block).await;
        };
        match (mode, block) {
            (Mode::Blocking { .. }, None) => {
                leader_probe.mark_seen();
                source.read(None).await
            }
            (Mode::Blocking { .. }, Some(block)) => tokio::select! {
                biased;
                outcome = source.read(Some(block)) => outcome,
                outcome = cross_check(source, &self.cursor, block, share, leader_probe) => outcome,
            },
            (Mode::Polling(poller), _) => {
                let mut rewinds = share.leader_probe.subscribe();
                let poll = async {
                    let due = match block {
                        Some(Block { index, .. }) => tokio::select! {
                            due = poller.due(source, share, index) => Some(due),
                            _ = rewinds.reason_to_read(None) => None,
                        },
                        None => None,
                    };
                    let _permit = share.read_permit().await;
                    let (block, notices) = due.unwrap_or_else(|| (None, poller.notices()));
                    let reading = source.read(block).await?;
                    poller.record_read(notices);
                    Ok(reading)
                };
                // The read may be queued behind calls that time out. Without the probe, the watch
                // would report an outage minutes late.
                tokio::select! {
                    biased;
                    error = leader_probe.down() => Err(error),
                    outcome = poll => outcome.inspect(|_| self.cursor.reset_failures()),
                }
            }
        }
    }
}

/// Only HTTP has a limit on the wait. The RPC connection also carries probes, so it is never idle.
fn allowed_wait(reader: &Reader, wait: Duration) -> Duration {
    let over_http = reader.budget.is_some();
    if over_http { wait.min(MAX_HTTP_WAIT) } else { wait }
}

/// Makes a plain read next to a blocked call whenever the probe gives a reason. It returns only if
/// the blocked call has missed a change or cannot be answered.
async fn cross_check<T>(
    source: &Source<T>,
    cursor: &Cursor,
    block: Block,
    share: &DatacenterShare,
    leader_probe: &mut ProbeSubscription,
) -> Result<Reading<T>, Error> {
    // The probe reads only the catalog's indexes. Watches of keys use a short wait instead.
    let spacing = (!source.query.is_of_keys()).then_some(CROSS_CHECK_SPACING);
    let (index_query, mut checked_index) = (source.query.index_only(false), block.index);
    loop {
        let state = leader_probe.reason_to_read(spacing).await?;
        let check = async {
            let _permit = share.read_permit().await;
            // A service is sent only if its index shows a change.
            if let Some(query) = &index_query
                && source.reader.has_exact_indexes()
                && source.reader.index(query, None).await? == checked_index
            {
                return Ok(None);
            }
            source.read(None).await.map(Some)
        };
        let outcome = tokio::select! {
            outcome = check => outcome,
            error = leader_probe.outage() => return Err(error),
        };
        match outcome {
            Ok(None) => leader_probe.mark_seen_up_to(state),
            Ok(Some(reading))
                if cursor.has(reading.digest) && reading.index.max(1) >= block.index =>
            {
                checked_index = reading.index.max(1);
                leader_probe.mark_seen_up_to(state);
            }
            Ok(Some(reading)) => {
                sleep(CROSS_CHECK_GRACE).await;
                leader_probe.mark_seen_up_to(state);
                return Ok(reading);
            }
            Err(error @ (Error::Denied { .. } | Error::RateLimited(_))) => return Err(error),
            // One failed read is no reason to abandon a blocked call that may still work.
            Err(_) => sleep(RETRY.delay(u32::MAX)).await,
        }
    }
}

impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.source.query).finish()
    }
}
