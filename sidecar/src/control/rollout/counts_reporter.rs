//! Reports to Consul what this sidecar's filters have counted for each rollout.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serin_consul::{Error, KvEntry, Operation};
use serin_verdict::{Outcomes, Sample, Side};
use tokio::time::{Instant, sleep, timeout};

use super::record::FORMAT;
use crate::control::KvLayout;
use crate::control::fleet::Fleet;
use crate::control::fleet::pace::LEAST_INTERVAL;
use crate::feed::Feed;
use crate::stats::Round;

/// How often to look for a new step or a failing version.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// This many keys stay well under Consul's limit on the size of a transaction.
const KEYS_AT_ONCE: usize = 16;

/// One sidecar's counts for one round of a rollout.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StepCounts {
    pub(super) format: u32,
    pub(super) marker: String,
    /// A heartbeat counter that rises with each write.
    pub(super) beat: u64,
    /// The time until the sidecar's next write. Release 0.1.0 writes every second.
    #[serde(default)]
    pub(super) interval_millis: u32,
    pub(super) versions: BTreeMap<String, Sample>,
    /// These are apart from `versions` so that a controller of release 0.1.0 can read those.
    #[serde(default)]
    pub(super) outcomes: BTreeMap<String, Outcomes>,
    /// By version and bucket, the requests that an ejected instance would otherwise have had.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) diverted: BTreeMap<String, BTreeMap<usize, u64>>,
    /// Whether all the sidecar's filters count every outcome.
    #[serde(default)]
    pub(super) is_complete: bool,
}

/// What decides whether an app's counts can wait for the sidecar's next slot.
#[derive(PartialEq)]
struct Outline {
    marker: String,
    urgency: Option<u32>,
}

impl StepCounts {
    fn new(round: Round, beat: u64, interval: Duration) -> Self {
        let Round { marker, versions, diverted, is_complete } = round;
        let outcomes = versions
            .iter()
            .filter_map(|(id, side)| Some((id.clone(), side.outcomes.clone()?)))
            .collect();
        let versions = versions.into_iter().map(|(id, side)| (id, side.sample)).collect();
        let interval_millis = interval.as_millis().try_into().unwrap_or(u32::MAX);
        Self {
            format: FORMAT,
            marker,
            beat,
            interval_millis,
            versions,
            outcomes,
            diverted,
            is_complete,
        }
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

/// Keeps this sidecar's counts in Consul. They double as a heartbeat, so empty ones are written too.
///
/// A failed write is not logged, because the rollout already says that it waits for this sidecar.
pub(crate) async fn report_counts(fleet: &Fleet, feed: &Feed) -> Infallible {
    let (pace, mut writer) = (fleet.pace(), Writer { fleet, beat: 0, stored: BTreeSet::new() });
    let (mut written, mut slot) = (BTreeMap::<String, Outline>::new(), Instant::now());
    loop {
        let seen = feed.published().as_ref().map(Arc::downgrade).unwrap_or_default();
        let mut rounds =
            if fleet.silent_because().is_none() { feed.rounds() } else { BTreeMap::new() };
        if rounds.is_empty() && writer.stored.is_empty() {
            let _ = timeout(LEAST_INTERVAL, feed.changed_since(&seen)).await;
            sleep(LOOK_EVERY).await;
            slot = pace.slot_after(Instant::now());
            continue;
        }
        let outline = |it: &Round| Outline { marker: it.marker.clone(), urgency: urgency(it) };
        let outlines =
            BTreeMap::from_iter(rounds.iter().map(|(app, it)| (app.clone(), outline(it))));
        if slot <= Instant::now() || (!pace.is_slowed() && outlines != written) {
            slot = pace.slot_after(Instant::now());
            let ended = Vec::from_iter(
                writer.stored.iter().filter(|it| !rounds.contains_key(*it)).cloned(),
            );
            let _ = writer.write(rounds, &ended).await;
        } else {
            rounds.retain(|app, it| urgency(it).is_some() && written.get(app) != outlines.get(app));
            let _ = writer.write(rounds, &[]).await;
        }
        written = outlines;
        sleep(LOOK_EVERY).await;
    }
}

struct Writer<'f> {
    fleet: &'f Fleet,
    beat: u64,
    /// The apps for which this sidecar may have counts in Consul.
    stored: BTreeSet<String>,
}

impl Writer<'_> {
    /// Writes these counts, and deletes those of the `ended` rollouts, in few transactions.
    async fn write(
        &mut self,
        rounds: BTreeMap<String, Round>,
        ended: &[String],
    ) -> Result<(), Error> {
        let (store, pace) = (self.fleet.store(), self.fleet.pace());
        let key = |app: &str| store.counts_folder(app) + self.fleet.id();
        let keys = ended.iter().flat_map(|app| [key(app), store.alarm_key(app)]);
        let mut operations = Vec::from_iter(keys.map(|key| Operation::DeleteKey { key }));
        for (app, round) in rounds {
            self.beat += 1;
            if pace.is_slowed() && urgency(&round).is_some() {
                let value = format!("{} {}", self.fleet.id(), self.beat).into();
                operations.push(Operation::SetKey { key: store.alarm_key(&app), value });
            }
            let value = serde_json::to_vec(&StepCounts::new(round, self.beat, pace.interval()));
            let (value, session) = (value.unwrap_or_default(), self.fleet.lease().session().await?);
            operations.push(Operation::LockKey { key: key(&app), value, session });
            self.stored.insert(app);
        }
        for batch in operations.chunks(KEYS_AT_ONCE) {
            store.client.transact(batch).await?;
        }
        self.stored.retain(|app| !ended.contains(app));
        Ok(())
    }
}

/// While a version fails most of its requests, this rises each time that the counts have grown by
/// half. The controller then hears of the first failures at once, at the cost of a few writes.
fn urgency(round: &Round) -> Option<u32> {
    let all = Vec::from_iter(round.versions.values().map(|side| side.sample.figures()));
    let requests: f64 = all.iter().map(|it| it.requests as f64).sum();
    all.iter().any(|it| it.failures > it.requests / 2).then(|| requests.log(1.5) as u32)
}
