//! Turns blocking queries into a sequence of changes.
//!
//! `cursor` has the rules of one query. `pulse` notices what a blocked query sleeps through.
//! Over HTTP, `crowd` decides which watches block, and `feed` tells the rest when to read.

mod crowd;
mod cursor;
mod feed;
mod outline;
mod pulse;
mod source;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until};

pub(crate) use self::crowd::Crowd;
use self::crowd::Site;
use self::cursor::Cursor;
use self::feed::Subscription;
use self::pulse::Listener;
pub(crate) use self::pulse::Pulse;
use self::source::{Reading, Source};
use crate::backoff::RETRY;
use crate::client::Data;
use crate::query::{Block, LONG_WAIT, MAX_HTTP_WAIT, Query};
use crate::{Client, Error};

/// The least time between checks of a blocked call while the catalog changes around it.
const AUDIT_SPACING: Duration = Duration::from_secs(3);

/// How long a blocked call gets to bring what an audit found. Consul counts an abandoned call
/// against the limit of connections until its wait runs out.
const AUDIT_GRACE: Duration = Duration::from_millis(250);

/// Follows one query. It reads only while [`Watch::next`] is awaited, though the watches of
/// a client share a few requests that run in the background.
pub struct Watch<T> {
    source: Source<T>,
    cursor: Cursor,
    /// A deadline, so that a cancelled call neither skips nor restarts a pause.
    paused_until: Option<Instant>,
    /// Over HTTP, from the first call on: a watch may be made outside a runtime.
    place: Option<Place>,
}

struct Place {
    site: Arc<Site>,
    pulse: Listener,
    role: Role,
}

enum Role {
    /// Blocks on a connection of its own.
    Seated { _seat: Option<OwnedSemaphorePermit> },
    /// Reads on a shared connection when the feeds say so.
    Standing(Subscription),
}

impl<T> Watch<T> {
    pub(crate) fn new(client: Client, query: Query) -> Self
    where
        T: Data,
    {
        Self {
            cursor: cursor(&client, query.wait()),
            source: Source::new(client, query),
            paused_until: None,
            place: None,
        }
    }

    pub(crate) fn with_long_waits(self) -> Self {
        Self { cursor: cursor(&self.source.client, LONG_WAIT), ..self }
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

    /// One reading, and whether it is news.
    async fn step(&mut self) -> Result<(Reading<T>, bool), Error> {
        if let Some(deadline) = self.paused_until {
            sleep_until(deadline).await;
        }
        self.take_place();
        let started = Instant::now();
        let outcome = match self.read().await {
            Ok(reading) => {
                if let Some(place) = &self.place
                    && self.cursor.is_rewound_by(reading.index)
                {
                    place.site.pulse.doubt();
                }
                let (index, digest) = (reading.index, reading.digest);
                let news = match reading.blocked {
                    true => self.cursor.handle_reply(index, digest, started.elapsed()),
                    false => self.cursor.handle_fresh(index, digest),
                };
                Ok((reading, news))
            }
            Err(error) => {
                self.cursor.handle_error();
                Err(error)
            }
        };
        self.paused_until = self.cursor.pause().map(|pause| Instant::now() + pause);
        outcome
    }

    /// Takes a seat if one is free, also one that another watch has left.
    fn take_place(&mut self) {
        let Source { client, query, .. } = &self.source;
        let Some(crowd) = &client.crowd else { return };
        match &mut self.place {
            Some(Place { role: Role::Seated { .. }, .. }) => {}
            Some(Place { site, role, .. }) => {
                if let Some(seat) = site.seat() {
                    *role = Role::Seated { _seat: Some(seat) };
                    self.cursor.unblock();
                }
            }
            None => {
                let site = crowd.site(client, query.datacenter());
                let role = match query {
                    Query::Service { .. } => match site.seat() {
                        None => Role::Standing(site.feeds(client).subscribe()),
                        seat => Role::Seated { _seat: seat },
                    },
                    _ => Role::Seated { _seat: None },
                };
                self.place = Some(Place { pulse: site.pulse.listen(), site, role });
            }
        }
    }

    async fn read(&mut self) -> Result<Reading<T>, Error> {
        let (source, block) = (&self.source, self.cursor.block());
        let Some(Place { site, pulse, role }) = &mut self.place else {
            return source.read(block).await;
        };
        match (role, block) {
            (Role::Seated { .. }, None) => {
                pulse.catch_up();
                source.read(None).await
            }
            (Role::Seated { .. }, Some(block)) => tokio::select! {
                biased;
                outcome = source.read(Some(block)) => outcome,
                outcome = audit(source, &self.cursor, block, site, pulse) => outcome,
            },
            (Role::Standing(subscription), _) => {
                let turn = async {
                    if block.is_some() {
                        subscription.due(source.query.wait()).await;
                    }
                    let _reader = site.reader().await;
                    subscription.catch_up();
                    let reading = source.read(None).await?;
                    subscription.note(reading.index, source.instances(&reading.data));
                    Ok(reading)
                };
                // Queued behind calls that time out, it would report an outage minutes late.
                tokio::select! {
                    biased;
                    error = pulse.down() => Err(error),
                    outcome = turn => outcome.inspect(|_| self.cursor.forgive()),
                }
            }
        }
    }
}

/// Only HTTP's waits are cut short. RPC's one connection is never silent, as it carries probes too.
fn cursor(client: &Client, wait: Duration) -> Cursor {
    let over_http = client.crowd.is_some();
    Cursor::new(if over_http { wait.min(MAX_HTTP_WAIT) } else { wait }, fastrand::Rng::new())
}

/// Reads beside a blocked call whenever the pulse gives a reason. Returns only if that call has
/// missed something, or cannot be answered.
async fn audit<T>(
    source: &Source<T>,
    cursor: &Cursor,
    block: Block,
    site: &Site,
    pulse: &mut Listener,
) -> Result<Reading<T>, Error> {
    // The pulse follows the catalog. Keys have a short wait instead.
    let spacing = (!matches!(source.query, Query::Keys { .. })).then_some(AUDIT_SPACING);
    loop {
        let beat = pulse.suspicion(spacing).await?;
        let check = async {
            let _reader = site.reader().await;
            source.read(None).await
        };
        let outcome = tokio::select! {
            outcome = check => outcome,
            error = pulse.outage() => return Err(error),
        };
        match outcome {
            Ok(reading) if cursor.has(reading.digest) && reading.index.max(1) >= block.index => {
                pulse.settle(beat);
            }
            Ok(reading) => {
                sleep(AUDIT_GRACE).await;
                pulse.settle(beat);
                return Ok(reading);
            }
            Err(error @ (Error::Denied { .. } | Error::RateLimited(_))) => return Err(error),
            // One failure is no reason to give up a call that may be sound.
            Err(_) => sleep(RETRY.pause(u32::MAX)).await,
        }
    }
}

impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.source.query).finish()
    }
}
