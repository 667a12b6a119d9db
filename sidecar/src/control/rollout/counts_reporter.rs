//! Reports to Consul what this sidecar's filters have counted for each rollout.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serin_consul::{KvEntry, Operation};
use serin_verdict::{Outcomes, Sample, Side};
use tokio::time::{Instant, sleep, timeout};

use super::record::FORMAT;
use crate::control::KvLayout;
use crate::control::fleet::Fleet;
use crate::feed::Feed;
use crate::stats::Round;

/// How often the counts are written. They double as a heartbeat, so empty ones are written too.
const EVERY: Duration = Duration::from_secs(1);

/// How often to look for a new step or a failing version, which are written at once.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// One sidecar's counts for one round of a rollout.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StepCounts {
    pub(super) format: u32,
    pub(super) marker: String,
    /// A heartbeat counter that rises with each write.
    pub(super) beat: u64,
    pub(super) versions: BTreeMap<String, Sample>,
    /// These are apart from `versions` so that a controller of release 0.1.0 can read those.
    #[serde(default)]
    pub(super) outcomes: BTreeMap<String, Outcomes>,
    /// Whether all the sidecar's filters count every outcome.
    #[serde(default)]
    pub(super) is_complete: bool,
}

/// What was last written for an app.
struct Written {
    at: Instant,
    marker: String,
    urgency: Option<u32>,
}

impl StepCounts {
    fn new(Round { marker, versions, is_complete }: Round, beat: u64) -> Self {
        let outcomes = versions
            .iter()
            .filter_map(|(id, side)| Some((id.clone(), side.outcomes.clone()?)))
            .collect();
        let versions = versions.into_iter().map(|(id, side)| (id, side.sample)).collect();
        Self { format: FORMAT, marker, beat, versions, outcomes, is_complete }
    }

    pub(super) fn sides(&self) -> impl Iterator<Item = (&String, Side)> {
        let side = |id, sample: &Sample| Side {
            sample: sample.clone(),
            outcomes: self.outcomes.get(id).cloned(),
        };
        self.versions.iter().map(move |(id, sample)| (id, side(id, sample)))
    }

    /// Returns the app's counts among the fleet's keys, by sidecar id.
    pub(super) fn all(store: &KvLayout, app: &str, entries: &[KvEntry]) -> BTreeMap<String, Self> {
        let folder = store.counts_folder(app);
        let read = |entry: &KvEntry| {
            let id = entry.key.strip_prefix(&folder)?;
            let counts: Self = serde_json::from_slice(&entry.value).ok()?;
            (counts.format == FORMAT).then(|| (id.to_owned(), counts))
        };
        entries.iter().filter_map(read).collect()
    }
}

/// Keeps this sidecar's counts in Consul. A failed write is not logged, because the rollout already
/// says that it waits for this sidecar.
pub(crate) async fn report_counts(fleet: &Fleet, feed: &Feed) -> Infallible {
    let (mut written, mut beat) = (BTreeMap::<String, Written>::new(), 0);
    loop {
        let seen = feed.published().as_ref().map(Arc::downgrade).unwrap_or_default();
        let rounds = if fleet.silent_because().is_none() { feed.rounds() } else { BTreeMap::new() };
        let key = |app: &str| fleet.store().counts_folder(app) + fleet.id();
        for app in Vec::from_iter(written.keys().filter(|app| !rounds.contains_key(*app)).cloned())
        {
            if fleet
                .store()
                .client
                .transact(&[Operation::DeleteKey { key: key(&app) }])
                .await
                .is_ok()
            {
                written.remove(&app);
            }
        }
        if rounds.is_empty() {
            let _ = timeout(EVERY, feed.changed_since(&seen)).await;
        }
        for (app, round) in rounds {
            let now = Written {
                at: Instant::now(),
                marker: round.marker.clone(),
                urgency: urgency(&round),
            };
            let is_current = |last: &Written| {
                last.at + EVERY > now.at
                    && (&last.marker, last.urgency) == (&now.marker, now.urgency)
            };
            if !written.get(&app).is_some_and(is_current) {
                beat += 1;
                let value = serde_json::to_vec(&StepCounts::new(round, beat)).unwrap_or_default();
                let _ = fleet.lease().set(key(&app), value).await;
                written.insert(app, now);
            }
        }
        sleep(LOOK_EVERY).await;
    }
}

/// While a version fails most of its requests, this rises each time that the counts have grown by
/// half. The controller then hears of the first failures at once, at the cost of a few writes.
fn urgency(round: &Round) -> Option<u32> {
    let all = Vec::from_iter(round.versions.values().map(|side| side.sample.figures()));
    let requests: f64 = all.iter().map(|it| it.requests as f64).sum();
    all.iter().any(|it| it.failures > it.requests / 2).then(|| requests.log(1.5) as u32)
}
