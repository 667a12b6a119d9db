//! The filter instances that poll this sidecar.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::{Duration, Instant};

use serde::Serialize;
use serin_routemap::feed::{MapId, Poll, Report, VersionCounts};

use crate::net::Connection;
use crate::routes::Routes;

/// Twice the longest poll. An instance that crashed leaves its host's connection open.
const SILENCE: Duration = Duration::from_secs(60);

/// More are still served, but not listed.
const MAX_WORKERS: usize = 4096;

#[derive(Default)]
pub(super) struct Workers(BTreeMap<String, Worker>);

struct Worker {
    applied: Option<MapId>,
    problem: Option<String>,
    /// Tells a proxy that has exited from one that is frozen.
    connection: Weak<Connection>,
    polled_at: Instant,
    counts: BTreeMap<(String, String), VersionCounts>,
}

#[derive(Serialize)]
pub(crate) struct WorkerStatus {
    id: String,
    /// The sequence number of its map, if that is one of this sidecar's.
    map: Option<u64>,
    current: bool,
    error: Option<String>,
    counts: BTreeMap<String, BTreeMap<String, CountsStatus>>,
}

#[derive(Serialize)]
struct CountsStatus {
    requests: u64,
    errors: u64,
    connect_failures: u64,
    latency_sum_micros: u64,
}

impl Workers {
    pub(super) fn polled(&mut self, poll: Poll, connection: Weak<Connection>, now: Instant) {
        let known = self.0.remove(&poll.worker);
        if known.is_none() {
            self.0.retain(|_, worker| now - worker.polled_at < SILENCE);
            tracing::debug!(worker = poll.worker, "a filter has connected");
        }
        let (counts, old_problem) =
            known.map(|worker| (worker.counts, worker.problem)).unwrap_or_default();
        if let Some(problem) = poll.problem.as_ref().filter(|_| poll.problem != old_problem) {
            tracing::error!(
                worker = poll.worker,
                problem,
                "a filter refused a map and keeps its last one"
            );
        }
        if self.0.len() < MAX_WORKERS {
            let worker = Worker {
                applied: poll.applied,
                problem: poll.problem,
                connection,
                polled_at: now,
                counts,
            };
            self.0.insert(poll.worker, worker);
        }
    }

    pub(super) fn reported(&mut self, report: Report, routes: &Routes) -> bool {
        let Some(worker) = self.0.get_mut(&report.worker) else { return false };
        let keyed = |counts: VersionCounts| ((counts.app.clone(), counts.version.clone()), counts);
        worker.counts.extend(report.versions.into_iter().map(keyed));
        worker.counts.retain(|(app, version), _| {
            routes.apps.get(app.as_str()).is_some_and(|app| app.members.contains_key(version))
        });
        true
    }

    pub(super) fn statuses(&self, published: Option<MapId>, now: Instant) -> Vec<WorkerStatus> {
        let live = |worker: &Worker| {
            worker.connection.strong_count() > 0 && now - worker.polled_at < SILENCE
        };
        let workers = self.0.iter().filter(|(_, worker)| live(worker));
        workers.map(|(id, worker)| worker.status(id, published)).collect()
    }
}

impl Worker {
    fn status(&self, id: &str, published: Option<MapId>) -> WorkerStatus {
        let ours =
            self.applied.filter(|applied| published.is_some_and(|map| map.epoch == applied.epoch));
        let mut counts = BTreeMap::<_, BTreeMap<_, _>>::new();
        for VersionCounts { app, version, total, .. } in self.counts.values() {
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
            counts,
        }
    }
}
