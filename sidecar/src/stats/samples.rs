//! What filters have counted by bucket of users, for the apps that are in a rollout.

use std::collections::BTreeMap;

use serin_routemap::feed::VersionCounts;
use serin_routing::routes::Routes;
use serin_verdict::Sample;

/// An app's counts since its rollout key took its current value.
#[derive(Clone, Default)]
pub(crate) struct Round {
    pub(crate) marker: String,
    pub(crate) versions: BTreeMap<String, Sample>,
}

#[derive(Default)]
pub(super) struct Samples(BTreeMap<String, Round>);

impl Samples {
    pub(super) fn add(&mut self, news: &VersionCounts, routes: &Routes) {
        let app = routes.apps.get(news.app.as_str());
        let Some(marker) = app.and_then(|app| app.rules.rollout.as_ref()) else { return };
        let sample =
            self.round(&news.app, marker).versions.entry(news.version.clone()).or_default();
        news.buckets.iter().enumerate().for_each(|(bucket, counts)| sample.record(bucket, counts));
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
            *round = Round { marker: marker.to_owned(), versions: BTreeMap::new() };
        }
        round
    }
}
