//! Reports to Consul what this sidecar's filters have counted for each rollout.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serin_consul::{KvEntry, Operation};
use serin_verdict::Sample;
use tokio::time::{MissedTickBehavior, interval};

use super::record::FORMAT;
use crate::control::KvLayout;
use crate::control::fleet::Fleet;
use crate::feed::Feed;
use crate::stats::Round;

/// How often the counts are written. They double as a heartbeat, so empty ones are written too.
const EVERY: Duration = Duration::from_secs(1);

/// One sidecar's counts for one round of a rollout.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StepCounts {
    pub(super) format: u32,
    pub(super) marker: String,
    /// A heartbeat counter that rises with each write.
    pub(super) beat: u64,
    pub(super) versions: BTreeMap<String, Sample>,
}

impl StepCounts {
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
    let (mut written, mut ticks, mut beat) = (BTreeSet::new(), interval(EVERY), 0);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        beat += 1;
        let mut wanted = BTreeSet::new();
        for (app, Round { marker, versions }) in
            feed.rounds().into_iter().filter(|_| fleet.silent_because().is_none())
        {
            let key = fleet.store().counts_folder(&app) + fleet.id();
            let value = serde_json::to_vec(&StepCounts { format: FORMAT, marker, beat, versions })
                .unwrap_or_default();
            let _ = fleet.lease().set(key.clone(), value).await;
            wanted.insert(key);
        }
        for key in Vec::from_iter(written.difference(&wanted).cloned()) {
            if fleet
                .store()
                .client
                .transact(&[Operation::DeleteKey { key: key.clone() }])
                .await
                .is_err()
            {
                wanted.insert(key);
            }
        }
        written = wanted;
    }
}
