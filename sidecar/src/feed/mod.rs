//! The sidecar's side of the feed, which publishes maps and records what filters apply and count.

mod handover;
mod http;
mod lost;
mod notes;
mod poll;
mod published;
mod workers;
mod xds;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::Instant;

use arc_swap::ArcSwapOption;
use prost::Message;
use serin_routemap::feed::{
    Ejection, EjectionKind, Ejections, Feature, Features, MapId, OutcomeReport, Refusals, Report,
};
use serin_routing::routes::Routes;
use tokio::sync::Notify;

use crate::stats::{Round, Stats};
use crate::util::{clock, lock};
use handover::Handover;
#[cfg(feature = "proxy")]
pub(crate) use http::handle;
pub(crate) use http::handle_connected;
use lost::KnownProxies;
pub(crate) use lost::LostProxy;
#[cfg(any(test, fuzzing))]
pub(crate) use notes::routes_of;
pub(crate) use poll::{Answer, PollCall};
pub(crate) use published::Published;
pub(crate) use workers::WorkerStatus;
use workers::Workers;
use xds::Envoys;

pub(crate) struct Feed {
    published: ArcSwapOption<Published>,
    domains: Arc<[String]>,
    changed: Notify,
    handover: Mutex<Handover>,
    /// The latest routes that a filter has handed over, until the pipeline takes them.
    handed_over: Mutex<Option<Routes>>,
    has_handed_over: Notify,
    told_of_kept_map: Once,
    workers: Mutex<Workers>,
    proxies: Mutex<KnownProxies>,
    envoys: Mutex<Envoys>,
    /// This wakes the polls that wait for Envoy to take a map's clusters.
    clusters_ready: Notify,
    /// This wakes the xDS streams when their filters have news.
    for_streams: Notify,
    pub(crate) stats: Arc<Stats>,
}

/// What a proxy lacks to route an app as its keys say.
pub(crate) enum Lack {
    Feature(Feature),
    /// Envoy has refused one of the app's clusters, for this reason.
    Cluster(String),
}

impl Feed {
    pub(crate) fn new() -> Self {
        Self {
            published: ArcSwapOption::empty(),
            domains: Arc::default(),
            changed: Notify::new(),
            handover: Mutex::default(),
            handed_over: Mutex::default(),
            has_handed_over: Notify::new(),
            told_of_kept_map: Once::new(),
            workers: Mutex::default(),
            proxies: Mutex::default(),
            envoys: Mutex::default(),
            clusters_ready: Notify::new(),
            for_streams: Notify::new(),
            stats: Arc::default(),
        }
    }

    /// Lets a host match an app by its first label only within these domains, if there are any.
    pub(crate) fn within(self, domains: Vec<String>) -> Self {
        Self { domains: domains.into(), ..self }
    }

    /// Returns the latest published map, or `None` until the first routes are complete.
    pub(crate) fn published(&self) -> Option<Arc<Published>> {
        self.published.load_full()
    }

    pub(crate) fn publish(&self, routes: Routes) -> Arc<Published> {
        let mut handover = lock(&self.handover);
        handover.published(&routes, Instant::now());
        let published = Arc::new(match self.published() {
            Some(previous) => previous.followed_by(routes),
            None => {
                let mut first = Published::first(handover.epoch(clock::now()), routes);
                first.domains = self.domains.clone();
                first
            }
        });
        self.stats.delays().published(published.id, Instant::now());
        self.published.store(Some(published.clone()));
        self.changed.notify_waiters();
        published
    }

    /// Records which map the data folder has, so that no filter is asked for that map.
    pub(crate) fn start_from(&self, saved: MapId) {
        lock(&self.handover).receive(saved);
    }

    pub(crate) fn take_over(&self, routes: Routes) {
        if routes.saved_as.is_some_and(|map| lock(&self.handover).receive(map)) {
            *lock(&self.handed_over) = Some(routes);
            self.has_handed_over.notify_one();
        }
    }

    /// Waits until a filter hands over an earlier run's routes, and returns them.
    pub(crate) async fn handed_over(&self) -> Routes {
        loop {
            if let Some(routes) = lock(&self.handed_over).take() {
                return routes;
            }
            self.has_handed_over.notified().await;
        }
    }

    /// Waits until the published routes differ from `seen`.
    pub(crate) async fn changed_since(&self, seen: &Weak<Published>) {
        let changed = self.changed.notified();
        if self.published().is_none_or(|published| seen.ptr_eq(&Arc::downgrade(&published))) {
            changed.await;
        }
    }

    /// Records an encoded report, and returns whether it was kept. The worker must have polled first.
    pub(crate) fn report(&self, body: &[u8]) -> Result<bool, prost::DecodeError> {
        let (report, refusals, outcomes) =
            (Report::decode(body)?, Refusals::decode(body)?, OutcomeReport::decode(body)?);
        // Requests are refused before the first routes too, and those must be counted.
        let (published, no_routes) = (self.published(), Routes::default());
        let routes = published.as_ref().map_or(&no_routes, |published| &published.routes);
        if published.is_none() && !report.versions.is_empty() {
            return Ok(false);
        }
        let ejections = Ejections::decode(body)?.instances;
        if lock(&self.workers).set_ejections(&report.worker, ejections, routes) {
            self.for_streams.notify_waiters();
        }
        let Some(news) = lock(&self.workers).reported(report, refusals, outcomes, routes) else {
            return Ok(false);
        };
        self.stats.add(news, routes);
        Ok(true)
    }

    pub(crate) fn has_worker_with_a_map(&self) -> bool {
        lock(&self.workers).maps(Instant::now()).any(|(_, map)| map.is_some())
    }

    pub(crate) fn lost_proxies(&self) -> Vec<LostProxy> {
        let (workers, now) = (lock(&self.workers), Instant::now());
        lock(&self.proxies).lost(workers.maps(now).map(|(id, _)| id.as_str()), now)
    }

    pub(crate) fn worker_statuses(&self) -> Vec<WorkerStatus> {
        lock(&self.workers).statuses(self.published().map(|published| published.id), Instant::now())
    }

    /// Returns the number of live workers, and the ids of those without `map` or a newer one.
    pub(crate) fn workers_behind(&self, map: MapId) -> (usize, Vec<String>) {
        let (workers, now) = (lock(&self.workers), Instant::now());
        let has_it =
            |applied: MapId| applied.epoch == map.epoch && applied.sequence >= map.sequence;
        let behind = workers.maps(now).filter(|(_, applied)| !applied.is_some_and(has_it));
        (workers.maps(now).count(), behind.map(|(id, _)| id.clone()).collect())
    }

    /// Returns each app that a proxy cannot route as its keys say, with what the proxy lacks.
    pub(crate) fn unsupported(&self, routes: &Routes) -> Vec<(Arc<str>, Lack)> {
        let shared = lock(&self.workers).shared_features(Instant::now());
        let apps = routes.apps.iter().filter(|_| shared != Features::CURRENT);
        let features = apps.flat_map(|(name, app)| {
            let by_label =
                !self.domains.is_empty() && app.rules.hosts.iter().any(|it| it.ends_with(".*"));
            let needs = app.needs(name).chain(by_label.then_some(Feature::Domains));
            let lacking = needs.filter(|feature| !shared.has(*feature));
            lacking.map(|feature| (name.clone(), Lack::Feature(feature)))
        });
        let refused = BTreeMap::from_iter(lock(&self.envoys).refusals().cloned());
        features.chain(refused.into_iter().map(|(app, why)| (app, Lack::Cluster(why)))).collect()
    }

    /// Returns the instances that are ejected, each with the number of workers that say so.
    pub(crate) fn ejected(&self) -> BTreeMap<(String, String, String), usize> {
        let mut ejected = BTreeMap::<_, usize>::new();
        for it in lock(&self.workers).ejections(Instant::now()) {
            if it.kind() != EjectionKind::Stalled {
                let Ejection { app, version, address, .. } = it.clone();
                *ejected.entry((app, version, address)).or_default() += 1;
            }
        }
        ejected
    }

    /// Returns the counts for each app that is in a rollout.
    pub(crate) fn rounds(&self) -> BTreeMap<String, Round> {
        let mut rounds =
            self.published().map(|it| self.stats.rounds(&it.routes)).unwrap_or_default();
        let (workers, now) = (lock(&self.workers), Instant::now());
        for (app, round) in &mut rounds {
            round.is_complete = workers.shared_features(now).has(Feature::Outcomes);
            for ((_, version), outcomes) in workers.outcomes(now).filter(|((own, _), _)| own == app)
            {
                round.add_overdue(version, outcomes);
            }
        }
        rounds
    }

    /// Returns the requests in flight, by app and version.
    pub(crate) fn in_flight(&self) -> BTreeMap<(String, String), u64> {
        let mut in_flight = BTreeMap::<_, u64>::new();
        for (key, outcomes) in lock(&self.workers).outcomes(Instant::now()) {
            let sum = in_flight.entry(key.clone()).or_default();
            *sum = sum.saturating_add(outcomes.in_flight);
        }
        in_flight
    }
}
