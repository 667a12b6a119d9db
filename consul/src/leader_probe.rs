//! A cheap, repeated query to a datacenter's leader, which all its watches share.
//!
//! A blocked call does not return when its connection stalls, the leader is lost or a snapshot is
//! restored. The probe notices all three.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serin_util::backoff::Backoff;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::error::Error;

const INTERVAL: Duration = Duration::from_secs(2);

/// Failing for this long counts as an outage. This is longer than an election, and than the 7 s
/// after which Consul itself says that it has no leader.
const OUTAGE_AFTER: Duration = Duration::from_millis(7500);

const RETRY: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(1) };

/// The probe stops when it is dropped, and sends nothing while it has no subscriber.
pub(crate) struct LeaderProbe {
    states: watch::Sender<ProbeState>,
    rewind_reported: Arc<AtomicBool>,
    task: AbortHandle,
}

/// What the probe has seen. Events are counted, so that a slow subscriber misses none.
#[derive(Clone, Default)]
pub(crate) struct ProbeState {
    /// How often an index rose.
    advances: u64,
    /// How often an index fell or an outage ended. After either, Consul may have a different
    /// history.
    rewinds: u64,
    outages: u64,
    /// The cause of the current outage, if there is one.
    down: Option<Arc<Error>>,
}

impl LeaderProbe {
    /// Starts the probe. `read_indexes` must ask the leader for the same indexes every time.
    pub(crate) fn start<F>(read_indexes: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<u64>, Error>> + Send + 'static,
    {
        let (states, rewind_reported) = (watch::Sender::default(), Arc::<AtomicBool>::default());
        let task =
            tokio::spawn(run(read_indexes, states.clone(), rewind_reported.clone())).abort_handle();
        Self { states, rewind_reported, task }
    }

    pub(crate) fn subscribe(&self) -> ProbeSubscription {
        let states = self.states.subscribe();
        let seen = states.borrow().clone();
        ProbeSubscription { states, seen }
    }

    /// Reports that a watch saw an index fall. Writes after a restore can hide that from the probe.
    pub(crate) fn report_rewind(&self) {
        self.rewind_reported.store(true, Ordering::Relaxed);
    }
}

impl Drop for LeaderProbe {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run<F: Future<Output = Result<Vec<u64>, Error>>>(
    read_indexes: impl Fn() -> F + Sync,
    states: watch::Sender<ProbeState>,
    rewind_reported: Arc<AtomicBool>,
) {
    let mut known = Vec::new();
    loop {
        sleep(INTERVAL).await;
        if states.is_closed() {
            continue;
        }
        let indexes = loop {
            match read_with_retries(&read_indexes).await {
                Ok(indexes) => break indexes,
                Err(error) => states.send_modify(|state| {
                    state.outages += u64::from(state.down.replace(Arc::new(error)).is_none());
                }),
            }
        };
        let fell = indexes.iter().flatten().zip(&known).any(|(new, old)| new < old);
        let advanced = indexes.as_ref().is_some_and(|indexes| *indexes != known);
        known = indexes.unwrap_or(known);
        states.send_if_modified(|state| {
            let rewound =
                fell | state.down.take().is_some() | rewind_reported.swap(false, Ordering::Relaxed);
            state.advances += u64::from(advanced);
            state.rewinds += u64::from(rewound);
            advanced || rewound
        });
    }
}

/// Retries until Consul answers or `OUTAGE_AFTER` has passed. A denial or a rate limit counts as an
/// answer with no indexes.
async fn read_with_retries<F: Future<Output = Result<Vec<u64>, Error>>>(
    read_indexes: &(impl Fn() -> F + Sync),
) -> Result<Option<Vec<u64>>, Error> {
    let deadline = Instant::now() + OUTAGE_AFTER;
    let (mut cause, mut failures) = (Error::Timeout(OUTAGE_AFTER), 0);
    while Instant::now() < deadline {
        match timeout_at(deadline, read_indexes()).await {
            Ok(Ok(indexes)) => return Ok(Some(indexes)),
            Ok(Err(Error::Denied { .. } | Error::RateLimited(_))) => return Ok(None),
            Ok(Err(error)) => cause = error,
            Err(_) => break,
        }
        sleep_until(deadline.min(Instant::now() + RETRY.delay(failures))).await;
        failures += 1;
    }
    Err(cause)
}

/// One watch's subscription to a probe. Cancelling a wait loses no event.
pub(crate) struct ProbeSubscription {
    states: watch::Receiver<ProbeState>,
    seen: ProbeState,
}

impl ProbeSubscription {
    /// Marks all events so far as seen, because a plain read is about to start.
    pub(crate) fn mark_seen(&mut self) {
        self.seen = self.states.borrow().clone();
    }

    /// Marks the events up to `state` as seen.
    pub(crate) fn mark_seen_up_to(&mut self, state: ProbeState) {
        self.seen = state;
    }

    /// Waits until an index falls, or until one has risen and `spacing` has passed. A new outage is
    /// returned as an error.
    pub(crate) async fn reason_to_read(
        &mut self,
        spacing: Option<Duration>,
    ) -> Result<ProbeState, Error> {
        let ProbeState { advances, rewinds, outages, .. } = self.seen;
        let is_new_outage = |state: &ProbeState| state.down.is_some() && state.outages != outages;
        let urgent = |state: &ProbeState| state.rewinds != rewinds || is_new_outage(state);
        let state = match spacing {
            None => self.wait_for(urgent).await,
            Some(spacing) => {
                match timeout_at(Instant::now() + spacing, self.wait_for(urgent)).await {
                    Ok(state) => state,
                    Err(_) => {
                        self.wait_for(|state| urgent(state) || state.advances != advances).await
                    }
                }
            }
        };
        if is_new_outage(&state) { Err(cause(state)) } else { Ok(state) }
    }

    /// Waits for an outage that is not marked as seen.
    pub(crate) async fn outage(&mut self) -> Error {
        let outages = self.seen.outages;
        cause(self.wait_for(|state| state.down.is_some() && state.outages != outages).await)
    }

    /// Waits for an outage, and returns at once during one.
    pub(crate) async fn down(&mut self) -> Error {
        cause(self.wait_for(|state| state.down.is_some()).await)
    }

    async fn wait_for(&mut self, condition: impl Fn(&ProbeState) -> bool) -> ProbeState {
        match self.states.wait_for(condition).await.map(|state| state.clone()) {
            Ok(state) => state,
            Err(_) => std::future::pending().await,
        }
    }
}

fn cause(state: ProbeState) -> Error {
    Error::NoServer(state.down.unwrap_or_else(|| Arc::new(Error::Timeout(OUTAGE_AFTER))))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use tokio::time::timeout;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn advances_rewinds_and_outages_are_told_apart() {
        let index = Arc::new(AtomicU64::new(5));
        let current = index.clone();
        let leader_probe = LeaderProbe::start(move || {
            std::future::ready(match current.load(Ordering::Relaxed) {
                0 => Err(Error::Unavailable("No cluster leader".into())),
                index => Ok(vec![index]),
            })
        });
        let mut subscription = leader_probe.subscribe();
        let mut after = async |value, spacing| {
            subscription.mark_seen();
            index.store(value, Ordering::Relaxed);
            let limit = INTERVAL + OUTAGE_AFTER + Duration::from_millis(100);
            timeout(limit, subscription.reason_to_read(spacing))
                .await
                .ok()
                .map(|state| state.is_ok())
        };
        assert_eq!(after(5, None).await, None);
        assert_eq!(after(5, Some(INTERVAL)).await, None, "nothing moved");
        assert_eq!(after(6, Some(INTERVAL)).await, Some(true));
        assert_eq!(after(7, Some(MINUTE)).await, None, "too soon");
        assert_eq!(after(3, Some(MINUTE)).await, Some(true));
        assert_eq!(after(0, None).await, Some(false));
        assert_eq!(after(0, None).await, None, "the same outage");
        assert_eq!(after(9, None).await, Some(true), "it may be another cluster");
    }
}
