//! What filters have counted by bucket of users, for the apps that are in a rollout.

use std::collections::BTreeMap;

use serin_routemap::feed::{BucketCounts, StepIds, VersionCounts, VersionOutcomes};
use serin_routing::routes::Routes;
use serin_verdict::Side;

/// An app's counts since its rollout key took its current value.
#[derive(Clone, Default)]
pub(crate) struct Round {
    pub(crate) marker: String,
    pub(crate) versions: BTreeMap<String, Side>,
    /// By version and bucket, the requests that an ejected instance would otherwise have had.
    pub(crate) diverted: BTreeMap<String, BTreeMap<usize, u64>>,
    /// Whether every filter counts every outcome. One of release 0.1.0 does not.
    pub(crate) is_complete: bool,
}

impl Round {
    /// Adds the requests that one worker has been waiting on for a long time.
    pub(crate) fn add_overdue(&mut self, version: &str, outcomes: &VersionOutcomes) {
        let buckets =
            outcomes.buckets.iter().filter(|_| outcomes.step == StepIds::of(&self.marker));
        for (at, bucket) in buckets.enumerate().filter(|(_, bucket)| bucket.overdue > 0) {
            let mut overdue = BucketCounts::default();
            (overdue.overdue, overdue.long_overdue) = (bucket.overdue, bucket.long_overdue);
            self.versions.entry(version.to_owned()).or_default().record(at, &overdue);
        }
    }
}

#[derive(Default)]
pub(super) struct Samples(BTreeMap<String, Round>);

impl Samples {
    pub(super) fn add(
        &mut self,
        news: &VersionCounts,
        outcomes: &VersionOutcomes,
        routes: &Routes,
    ) {
        let app = routes.apps.get(news.app.as_str());
        let Some(marker) = app.and_then(|app| app.rules.rollout.as_ref()) else { return };
        let round = self.round(&news.app, marker);
        let side = round.versions.entry(news.version.clone()).or_default();
        // A filter of release 0.1.0 names no step, so its counts go to the one that is running.
        for (bucket, counts) in news.buckets.iter().enumerate() {
            side.record(bucket, &counts.clone().into());
        }
        if outcomes.step == StepIds::of(marker) {
            for (bucket, counts) in outcomes.buckets.iter().enumerate() {
                side.record(bucket, counts);
                if counts.diverted > 0 {
                    let buckets = round.diverted.entry(news.version.clone()).or_default();
                    let sum = buckets.entry(bucket).or_default();
                    *sum = sum.saturating_add(counts.diverted);
                }
            }
        }
    }

    /// Returns the current round of each app in a rollout, including apps with no traffic.
    pub(super) fn current(&mut self, routes: &Routes) -> BTreeMap<String, Round> {
        let marked =
            routes.apps.iter().filter_map(|(name, app)| Some((name, app.rules.rollout.as_ref()?)));
        self.0 = marked
            .map(|(name, marker)| (name.to_string(), std::mem::take(self.round(name, marker))))
            .collect();
        self.0.clone()
    }

    fn round(&mut self, app: &str, marker: &str) -> &mut Round {
        let round = self.0.entry(app.to_owned()).or_default();
        if round.marker != marker {
            *round = Round { marker: marker.to_owned(), ..Round::default() };
        }
        round
    }
}
