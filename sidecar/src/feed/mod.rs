//! The sidecar's side of the feed: publishes maps, and hears what filters apply and count.

mod delays;
mod http;
mod published;
mod samples;
pub(crate) mod traffic;
mod workers;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use serin_routemap::feed::{Counts, MapId, Poll, Report};
use tokio::sync::Notify;

use crate::net::Connection;
use crate::routes::Routes;
use crate::{clock, lock};
use delays::Delays;
pub(crate) use http::handle;
pub(crate) use published::Published;
pub(crate) use samples::Round;
use samples::Samples;
use traffic::Traffic;
pub(crate) use workers::WorkerStatus;
use workers::Workers;

const MAX_WAIT: Duration = Duration::from_secs(30);

pub(crate) struct Feed {
    epoch: u64,
    published: ArcSwapOption<Published>,
    changed: Notify,
    workers: Mutex<Workers>,
    traffic: Mutex<Traffic>,
    delays: Mutex<Delays>,
    samples: Mutex<Samples>,
}

pub(crate) enum Answer {
    Update(Bytes),
    Unchanged,
    NotReady,
}

impl Feed {
    pub(crate) fn new() -> Self {
        Self {
            epoch: fastrand::u64(..),
            published: ArcSwapOption::empty(),
            changed: Notify::new(),
            workers: Mutex::default(),
            traffic: Mutex::default(),
            delays: Mutex::default(),
            samples: Mutex::default(),
        }
    }

    /// `None` until the first routes are complete.
    pub(crate) fn published(&self) -> Option<Arc<Published>> {
        self.published.load_full()
    }

    pub(crate) fn publish(&self, routes: Routes) -> Arc<Published> {
        let published = Arc::new(match self.published() {
            Some(previous) => previous.followed_by(routes),
            None => Published::first(self.epoch, routes),
        });
        lock(&self.delays).published(published.id, Instant::now());
        self.published.store(Some(published.clone()));
        self.changed.notify_waiters();
        published
    }

    /// Returns once the routes are other than `seen`.
    pub(crate) async fn moved_on_from(&self, seen: &Weak<Published>) {
        let changed = self.changed.notified();
        if self.published().is_none_or(|published| seen.ptr_eq(&Arc::downgrade(&published))) {
            changed.await;
        }
    }

    /// Answers as soon as there is something that the filter lacks.
    pub(crate) async fn poll(&self, poll: Poll, connection: Weak<Connection>) -> Answer {
        let applied = poll.applied.filter(|_| poll.problem.is_none());
        let wait = Duration::from_millis(poll.wait_millis.into()).min(MAX_WAIT);
        let before = lock(&self.workers).polled(poll, connection, Instant::now());
        if let Some((before, applied)) = before.zip(applied) {
            lock(&self.delays).applied(before, applied, Instant::now());
        }
        let update = async {
            loop {
                let changed = self.changed.notified();
                if let Some(update) =
                    self.published().and_then(|published| published.update_from(applied))
                {
                    return update;
                }
                changed.await;
            }
        };
        match tokio::time::timeout(wait, update).await {
            Ok(update) => Answer::Update(update),
            Err(_) if self.published().is_some() => Answer::Unchanged,
            Err(_) => Answer::NotReady,
        }
    }

    /// Returns whether the report was kept, which takes a map and a worker that has polled.
    pub(crate) fn report(&self, report: Report) -> bool {
        let Some(published) = self.published() else { return false };
        let Some(news) = lock(&self.workers).reported(report, &published.routes) else {
            return false;
        };
        let mut traffic = self.traffic();
        traffic.forget_removed(&published.routes);
        for counts in &news {
            traffic.add(&counts.app, &counts.version, &counts.total, clock::now());
            lock(&self.samples).add(counts, &published.routes);
        }
        true
    }

    pub(crate) fn worker_statuses(&self) -> Vec<WorkerStatus> {
        lock(&self.workers).statuses(self.published().map(|published| published.id), Instant::now())
    }

    /// How many workers are live, and the ids of those that have neither `map` nor a later one.
    pub(crate) fn workers_behind(&self, map: MapId) -> (usize, Vec<String>) {
        let (workers, now) = (lock(&self.workers), Instant::now());
        let has_it =
            |applied: MapId| applied.epoch == map.epoch && applied.sequence >= map.sequence;
        let behind = workers.maps(now).filter(|(_, applied)| !applied.is_some_and(has_it));
        (workers.maps(now).count(), behind.map(|(id, _)| id.clone()).collect())
    }

    /// What has been counted for each app that is in a rollout.
    pub(crate) fn rounds(&self) -> BTreeMap<String, Round> {
        self.published().map(|it| lock(&self.samples).current(&it.routes)).unwrap_or_default()
    }

    pub(crate) fn traffic(&self) -> MutexGuard<'_, Traffic> {
        lock(&self.traffic)
    }

    /// The times from publishing a map until a worker had applied it, as latencies.
    pub(crate) fn delays(&self) -> Counts {
        lock(&self.delays).histogram.clone()
    }
}
