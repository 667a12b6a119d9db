//! One cheap probe of a datacenter, shared by its watches. A blocked call says nothing when its
//! connection stalls, the leader is lost or the history is replaced; the probe does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::Error;
use crate::backoff::Backoff;

const INTERVAL: Duration = Duration::from_secs(2);

/// Failing for this long is an outage. It outlasts an election, and the 7 s after which Consul
/// itself says that it has no leader.
const PATIENCE: Duration = Duration::from_millis(7500);

const RETRY: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(1) };

/// Stops when it is dropped, and rests while nobody listens.
pub(crate) struct Pulse {
    beats: watch::Sender<Beat>,
    doubted: Arc<AtomicBool>,
    task: AbortHandle,
}

/// Counts of what the probe has seen, so that a slow listener misses nothing.
#[derive(Clone, Default)]
pub(crate) struct Beat {
    /// An index rose.
    moves: u64,
    /// An index fell, or an outage ended: the history may be another.
    rewinds: u64,
    outages: u64,
    /// The cause, during an outage.
    down: Option<Arc<Error>>,
}

impl Pulse {
    /// `probe` asks the leader for some indexes, always the same ones.
    pub(crate) fn start<F>(probe: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<u64>, Error>> + Send + 'static,
    {
        let (beats, doubted) = (watch::Sender::default(), Arc::<AtomicBool>::default());
        let task = tokio::spawn(run(probe, beats.clone(), doubted.clone())).abort_handle();
        Self { beats, doubted, task }
    }

    pub(crate) fn listen(&self) -> Listener {
        let beats = self.beats.subscribe();
        let seen = beats.borrow().clone();
        Listener { beats, seen }
    }

    /// Reports an index that fell. Writes after a restore can hide that from the probe.
    pub(crate) fn doubt(&self) {
        self.doubted.store(true, Ordering::Relaxed);
    }
}

impl Drop for Pulse {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn run<F: Future<Output = Result<Vec<u64>, Error>>>(
    probe: impl Fn() -> F + Sync,
    beats: watch::Sender<Beat>,
    doubted: Arc<AtomicBool>,
) {
    let mut known = Vec::new();
    loop {
        sleep(INTERVAL).await;
        if beats.is_closed() {
            continue;
        }
        let indexes = loop {
            match insist(&probe).await {
                Ok(indexes) => break indexes,
                Err(error) => beats.send_modify(|beat| {
                    beat.outages += u64::from(beat.down.replace(Arc::new(error)).is_none());
                }),
            }
        };
        let fell = indexes.iter().flatten().zip(&known).any(|(new, old)| new < old);
        let moved = indexes.as_ref().is_some_and(|indexes| *indexes != known);
        known = indexes.unwrap_or(known);
        beats.send_if_modified(|beat| {
            let rewound =
                fell | beat.down.take().is_some() | doubted.swap(false, Ordering::Relaxed);
            beat.moves += u64::from(moved);
            beat.rewinds += u64::from(rewound);
            moved || rewound
        });
    }
}

/// Probes until Consul answers or patience ends. A refusal is an answer, with no indexes.
async fn insist<F: Future<Output = Result<Vec<u64>, Error>>>(
    probe: &(impl Fn() -> F + Sync),
) -> Result<Option<Vec<u64>>, Error> {
    let deadline = Instant::now() + PATIENCE;
    let (mut cause, mut failures) = (Error::Timeout(PATIENCE), 0);
    while Instant::now() < deadline {
        match timeout_at(deadline, probe()).await {
            Ok(Ok(indexes)) => return Ok(Some(indexes)),
            Ok(Err(Error::Denied { .. } | Error::RateLimited(_))) => return Ok(None),
            Ok(Err(error)) => cause = error,
            Err(_) => break,
        }
        sleep_until(deadline.min(Instant::now() + RETRY.pause(failures))).await;
        failures += 1;
    }
    Err(cause)
}

/// One watch's view of a pulse. Cancelling any of its waits loses nothing.
pub(crate) struct Listener {
    beats: watch::Receiver<Beat>,
    seen: Beat,
}

impl Listener {
    /// Forgets all so far, as a fresh read is about to start.
    pub(super) fn catch_up(&mut self) {
        self.seen = self.beats.borrow().clone();
    }

    /// Forgets all up to `beat`.
    pub(super) fn settle(&mut self, beat: Beat) {
        self.seen = beat;
    }

    /// Waits for a reason to read afresh: a rewind, or a move once `spacing` has passed.
    /// A new outage is an error.
    pub(crate) async fn suspicion(&mut self, spacing: Option<Duration>) -> Result<Beat, Error> {
        let Beat { moves, rewinds, outages, .. } = self.seen;
        let is_new_outage = |beat: &Beat| beat.down.is_some() && beat.outages != outages;
        let urgent = |beat: &Beat| beat.rewinds != rewinds || is_new_outage(beat);
        let beat = match spacing {
            None => self.wait_for(urgent).await,
            Some(spacing) => {
                match timeout_at(Instant::now() + spacing, self.wait_for(urgent)).await {
                    Ok(beat) => beat,
                    Err(_) => self.wait_for(|beat| urgent(beat) || beat.moves != moves).await,
                }
            }
        };
        if is_new_outage(&beat) { Err(cause(beat)) } else { Ok(beat) }
    }

    /// Waits for an outage that began since the listener caught up.
    pub(super) async fn outage(&mut self) -> Error {
        let outages = self.seen.outages;
        cause(self.wait_for(|beat| beat.down.is_some() && beat.outages != outages).await)
    }

    /// Waits for an outage, old or new.
    pub(super) async fn down(&mut self) -> Error {
        cause(self.wait_for(|beat| beat.down.is_some()).await)
    }

    async fn wait_for(&mut self, condition: impl Fn(&Beat) -> bool) -> Beat {
        match self.beats.wait_for(condition).await.map(|beat| beat.clone()) {
            Ok(beat) => beat,
            Err(_) => std::future::pending().await,
        }
    }
}

fn cause(beat: Beat) -> Error {
    Error::NoServer(beat.down.unwrap_or_else(|| Arc::new(Error::Timeout(PATIENCE))))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use tokio::time::timeout;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn moves_rewinds_and_outages_are_told_apart() {
        let index = Arc::new(AtomicU64::new(5));
        let current = index.clone();
        let pulse = Pulse::start(move || {
            std::future::ready(match current.load(Ordering::Relaxed) {
                0 => Err(Error::Unavailable("No cluster leader".into())),
                index => Ok(vec![index]),
            })
        });
        let mut listener = pulse.listen();
        let mut after = async |value, spacing| {
            listener.catch_up();
            index.store(value, Ordering::Relaxed);
            let limit = INTERVAL + PATIENCE + Duration::from_millis(100);
            timeout(limit, listener.suspicion(spacing)).await.ok().map(|beat| beat.is_ok())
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
