//! What filters and the built-in proxy have counted, summed over all their workers.

mod delays;
mod refusals;
mod samples;
pub(crate) mod sums;
pub(crate) mod traffic;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use serin_routemap::feed::{Reason, VersionCounts, VersionOutcomes};
use serin_routing::routes::Routes;

use crate::util::{clock, lock};
use delays::Delays;
use refusals::RefusalTotals;
pub(crate) use refusals::{RefusalKind, Refusing, is_counted};
pub(crate) use samples::Round;
use samples::Samples;
use traffic::Traffic;

#[derive(Default)]
pub(crate) struct Stats {
    refusals: Mutex<RefusalTotals>,
    traffic: Mutex<Traffic>,
    delays: Mutex<Delays>,
    samples: Mutex<Samples>,
}

/// What one worker has counted since its last report.
#[derive(Default)]
pub(crate) struct NewCounts {
    pub(crate) versions: Vec<(VersionCounts, VersionOutcomes)>,
    pub(crate) refused: Vec<(RefusalKind, u64)>,
}

impl Stats {
    /// Adds a worker's counts, and forgets the apps and versions that `routes` no longer have.
    pub(crate) fn add(&self, news: NewCounts, routes: &Routes) {
        let (mut traffic, now) = (self.traffic(), clock::now());
        traffic.forget_removed(routes);
        for (counts, outcomes) in &news.versions {
            traffic.add(&counts.app, &counts.version, &counts.total, outcomes, now);
            lock(&self.samples).add(counts, outcomes, routes);
        }
        self.refusals().forget_removed(routes);
        for ((app, reason), requests) in news.refused {
            self.count_refusals(&app, reason, requests);
        }
    }

    /// Counts refused requests. `app` is empty if the request's app is not known.
    pub(crate) fn count_refusals(&self, app: &str, reason: Reason, requests: u64) {
        if self.refusals().add((app.to_owned(), reason), requests, clock::now()) {
            tracing::warn!(app, reason = reason.word(), requests, "proxies refuse requests");
        }
    }

    pub(crate) fn refusals(&self) -> MutexGuard<'_, RefusalTotals> {
        lock(&self.refusals)
    }

    pub(crate) fn traffic(&self) -> MutexGuard<'_, Traffic> {
        lock(&self.traffic)
    }

    pub(crate) fn delays(&self) -> MutexGuard<'_, Delays> {
        lock(&self.delays)
    }

    /// Returns the counts for each app that is in a rollout.
    pub(crate) fn rounds(&self, routes: &Routes) -> BTreeMap<String, Round> {
        lock(&self.samples).current(routes)
    }
}
