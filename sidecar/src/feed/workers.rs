//! The filter instances that poll this sidecar.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Weak;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serin_routemap::USER_BUCKETS;
use serin_routemap::feed::{
    Ejection, EjectionKind, Features, GRPC_SUFFIX, MapId, OutcomeReport, Poll, Refusals, Report,
    VersionCounts, VersionOutcomes, cluster_name,
};
use serin_routing::routes::Routes;

use super::xds::{ProxyId, Stalled};
use crate::net::Connection;
use crate::stats::sums::{growth, growth_of_outcomes};
use crate::stats::{NewCounts, RefusalKind, is_counted};

/// How long a worker counts as live after a poll, which is twice the longest poll. A timeout is
/// needed because a crashed filter instance leaves its proxy's connection open.
const SILENCE: Duration = Duration::from_secs(60);

/// The most workers that are tracked. Further workers are still served, but not listed.
const MAX_WORKERS: usize = 4096;

/// The most ejected instances that are kept of one worker's report.
const MAX_EJECTIONS: usize = 4096;

#[derive(Default)]
pub(super) struct Workers(BTreeMap<String, Worker>);

struct Worker {
    applied: Option<MapId>,
    problem: Option<String>,
    features: Features,
    clusters: Option<Clusters>,
    ejections: Vec<Ejection>,
    /// The worker's connection, which distinguishes a proxy that has exited from a frozen one.
    connection: Weak<Connection>,
    polled_at: Instant,
    counts: BTreeMap<(String, String), (VersionCounts, VersionOutcomes)>,
    refused: BTreeMap<RefusalKind, u64>,
    /// Whether the worker's next report includes counts from before this sidecar knew it.
    has_a_past: bool,
}

/// Says whose clusters a worker names.
pub(super) struct Clusters {
    pub(super) of: ProxyId,
    /// The clusters of removed versions at which the worker still has requests.
    pub(super) draining: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WorkerStatus {
    pub(crate) id: String,
    /// The sequence number of the worker's map, if this run published that map.
    pub(crate) map: Option<u64>,
    pub(crate) current: bool,
    pub(crate) error: Option<String>,
    /// Whether the worker is in an Envoy that has its clusters from this sidecar.
    #[serde(default)]
    uses_clusters: bool,
    counts: BTreeMap<String, BTreeMap<String, CountsStatus>>,
}

#[derive(Serialize, Deserialize)]
struct CountsStatus {
    requests: u64,
    errors: u64,
    connect_failures: u64,
    latency_sum_micros: u64,
}

impl Workers {
    /// Records a poll, and returns the map that the worker had before.
    pub(super) fn polled(
        &mut self,
        poll: Poll,
        (features, clusters): (Features, Option<Clusters>),
        connection: Weak<Connection>,
        now: Instant,
    ) -> Option<MapId> {
        let known = self.0.remove(&poll.worker);
        if known.is_none() {
            self.0.retain(|_, worker| now - worker.polled_at < SILENCE);
            tracing::debug!(worker = poll.worker, "a filter has connected");
        }
        let old_problem = known.as_ref().and_then(|worker| worker.problem.as_ref());
        if let Some(problem) = poll.problem.as_ref().filter(|new| Some(*new) != old_problem) {
            tracing::error!(
                worker = poll.worker,
                problem,
                "a filter refused a map and keeps its last one"
            );
        }
        let before = known.as_ref().and_then(|worker| worker.applied);
        // A filter instance asks to wait in every poll except its first.
        let is_old = poll.applied.is_some() && poll.wait_millis > 0;
        let (counts, refused, ejections, has_a_past) = match known {
            Some(worker) => (worker.counts, worker.refused, worker.ejections, worker.has_a_past),
            None => (BTreeMap::new(), BTreeMap::new(), Vec::new(), is_old),
        };
        if self.0.len() < MAX_WORKERS {
            let Poll { applied, problem, worker: id, .. } = poll;
            let worker = Worker {
                applied,
                problem,
                features,
                clusters,
                ejections,
                connection,
                polled_at: now,
                counts,
                refused,
                has_a_past,
            };
            self.0.insert(id, worker);
        }
        before
    }

    /// Records a report and returns the new counts, or `None` if the worker has not polled.
    pub(super) fn reported(
        &mut self,
        report: Report,
        refusals: Refusals,
        outcomes: OutcomeReport,
        routes: &Routes,
    ) -> Option<NewCounts> {
        let worker = self.0.get_mut(&report.worker)?;
        worker.counts.retain(|(app, version), _| routes.has_version(app, version));
        worker.refused.retain(|(app, _), _| is_counted(app, routes));
        let mut news = NewCounts::default();
        // A filter of release 0.1.0 reports no outcomes.
        let outcomes =
            outcomes.versions.into_iter().chain(std::iter::repeat_with(Default::default));
        let versions = report.versions.into_iter().zip(outcomes);
        for (new, mut outcomes) in
            versions.filter(|(it, _)| routes.has_version(&it.app, &it.version))
        {
            let (old, old_outcomes) =
                worker.counts.entry((new.app.clone(), new.version.clone())).or_default();
            outcomes.buckets.truncate(USER_BUCKETS);
            let (app, version) = (new.app.clone(), new.version.clone());
            let total = growth(&old.total, &new.total);
            let earlier =
                old.buckets.iter().cloned().chain(std::iter::repeat_with(Default::default));
            let buckets =
                earlier.zip(&new.buckets).take(USER_BUCKETS).map(|(old, new)| growth(&old, new));
            let counts = VersionCounts { app, version, total, buckets: buckets.collect() };
            news.versions.push((counts, growth_of_outcomes(old_outcomes, &outcomes)));
            (*old, *old_outcomes) = (new, outcomes);
        }
        for new in refusals.totals.into_iter().filter(|it| is_counted(&it.app, routes)) {
            let (reason, total) = (new.reason(), new.requests);
            let old = worker.refused.insert((new.app.clone(), reason), total).unwrap_or(0);
            // The total starts again for an app that was removed and came back.
            let more = total.checked_sub(old).unwrap_or(total);
            news.refused.extend((more > 0).then_some(((new.app, reason), more)));
        }
        Some(if std::mem::take(&mut worker.has_a_past) { NewCounts::default() } else { news })
    }

    /// Replaces a worker's ejections, and returns whether its Envoy must hear of a change.
    pub(super) fn set_ejections(
        &mut self,
        id: &str,
        mut new: Vec<Ejection>,
        routes: &Routes,
    ) -> bool {
        let Some(worker) = self.0.get_mut(id) else { return false };
        new.retain(|it| routes.has_version(&it.app, &it.version));
        new.retain(|it| it.address.parse::<SocketAddr>().is_ok());
        new.truncate(MAX_EJECTIONS);
        std::mem::replace(&mut worker.ejections, new) != worker.ejections
            && worker.clusters.is_some()
    }

    pub(super) fn ejections(&self, now: Instant) -> impl Iterator<Item = &Ejection> {
        self.live(now).flat_map(|(_, worker)| &worker.ejections)
    }

    /// Returns the addresses that an Envoy's filters want left out.
    pub(super) fn stalled(&self, proxy: &ProxyId, now: Instant) -> Stalled {
        let mut stalled = Stalled::new();
        let ejections = self.naming_clusters(proxy, now).flat_map(|(worker, _)| &worker.ejections);
        for it in ejections.filter(|it| it.kind() != EjectionKind::ByEnvoy) {
            stalled
                .entry(cluster_name(&it.app, &it.version))
                .or_default()
                .insert(it.address.clone());
        }
        stalled
    }

    /// Returns whether all an Envoy's filters have `map` or a later one, and have no request at the
    /// cluster.
    pub(super) fn have_left(
        &self,
        proxy: &ProxyId,
        cluster: &str,
        map: MapId,
        now: Instant,
    ) -> bool {
        let names = [Some(cluster), cluster.strip_suffix(GRPC_SUFFIX)];
        self.naming_clusters(proxy, now).all(|(worker, Clusters { draining, .. })| {
            worker.applied.is_some_and(|own| own.epoch == map.epoch && own.sequence >= map.sequence)
                && !draining.iter().any(|name| names.contains(&Some(name)))
        })
    }

    fn naming_clusters(
        &self,
        proxy: &ProxyId,
        now: Instant,
    ) -> impl Iterator<Item = (&Worker, &Clusters)> {
        let all =
            self.live(now).filter_map(|(_, worker)| Some((worker, worker.clusters.as_ref()?)));
        all.filter(move |(_, clusters)| clusters.of == *proxy)
    }

    pub(super) fn statuses(&self, published: Option<MapId>, now: Instant) -> Vec<WorkerStatus> {
        self.live(now).map(|(id, worker)| worker.status(id, published)).collect()
    }

    /// Returns each live worker's id and map.
    pub(super) fn maps(&self, now: Instant) -> impl Iterator<Item = (&String, Option<MapId>)> {
        self.live(now).map(|(id, worker)| (id, worker.applied))
    }

    /// Returns those of this release's features that every live worker has.
    pub(super) fn shared_features(&self, now: Instant) -> Features {
        self.live(now).fold(Features::CURRENT, |all, (_, worker)| all.shared_with(worker.features))
    }

    /// Returns what each live worker last reported, by app and version.
    pub(super) fn outcomes(
        &self,
        now: Instant,
    ) -> impl Iterator<Item = (&(String, String), &VersionOutcomes)> {
        let counts = self.live(now).flat_map(|(_, worker)| &worker.counts);
        counts.map(|(key, (_, outcomes))| (key, outcomes))
    }

    fn live(&self, now: Instant) -> impl Iterator<Item = (&String, &Worker)> {
        self.0.iter().filter(move |(_, worker)| {
            worker.connection.strong_count() > 0 && now - worker.polled_at < SILENCE
        })
    }
}

impl Worker {
    fn status(&self, id: &str, published: Option<MapId>) -> WorkerStatus {
        let ours =
            self.applied.filter(|applied| published.is_some_and(|map| map.epoch == applied.epoch));
        let mut counts = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (VersionCounts { app, version, total, .. }, _) in self.counts.values() {
            let status = CountsStatus {
                requests: total.requests,
                errors: total.errors,
                connect_failures: total.connect_failures,
                latency_sum_micros: total.latency_sum_micros,
            };
            counts.entry(app.clone()).or_default().insert(version.clone(), status);
        }
        WorkerStatus {
            id: id.to_owned(),
            map: ours.map(|map| map.sequence),
            current: ours.is_some() && ours == published,
            error: self.problem.clone(),
            uses_clusters: self.clusters.is_some(),
            counts,
        }
    }
}
