//! Counts requests for each version, and tracks which counts the sidecar has not received yet.

use std::collections::BTreeMap;
use std::time::Duration;

use serin_routemap::feed::{
    BucketCounts, Counts, LONG_OVERDUE_AFTER, OVERDUE_AFTER, StepIds, VersionCounts,
    VersionOutcomes,
};
use serin_routemap::{Decision, Router, USER_BUCKETS};

use crate::response::{Outcome, Response};
use crate::{TICK, Ticks};

const STATUS_CLASSES: usize = 5;

/// Identifies the counters that one request adds to.
#[derive(Clone, Copy)]
pub(crate) struct CounterKey {
    fingerprint: u64,
    bucket: Option<usize>,
    /// The step of a rollout in which the request began, or 0.
    step: u64,
    number: u64,
}

#[derive(Default)]
struct Entry {
    counts: VersionCounts,
    outcomes: VersionOutcomes,
    /// The start and the bucket of each of the step's requests that has no response yet, by number.
    waiting: BTreeMap<u64, (Ticks, usize)>,
    unreported: bool,
}

#[derive(Default)]
pub(crate) struct Tally {
    entries: BTreeMap<u64, Entry>,
    begun: u64,
}

/// The counters of one request.
pub(crate) struct Counters<'a> {
    entry: &'a mut Entry,
    key: CounterKey,
}

impl CounterKey {
    pub(crate) fn is_in_a_step(self) -> bool {
        self.step != 0
    }
}

impl Tally {
    /// Counts a request as in flight.
    pub(crate) fn begin(&mut self, decision: &Decision, steps: &StepIds, now: Ticks) -> CounterKey {
        let fingerprint = decision.fingerprint();
        let entry = self.entries.entry(fingerprint).or_insert_with(|| {
            let (app, version) = (decision.app().into(), decision.version().into());
            Entry {
                counts: VersionCounts { app, version, ..Default::default() },
                ..Entry::default()
            }
        });
        let bucket = decision.settings().count_buckets.then(|| decision.bucket());
        let step = bucket.and_then(|_| steps.by_app.get(decision.app())).copied().unwrap_or(0);
        if entry.outcomes.step != step {
            (entry.outcomes.step, entry.waiting) = (step, BTreeMap::new());
            entry.outcomes.buckets =
                vec![BucketCounts::default(); if step == 0 { 0 } else { USER_BUCKETS }];
        }
        // A sidecar of release 0.1.0 names no step, and reads these buckets instead.
        let plain_buckets = if bucket.is_some() && step == 0 { USER_BUCKETS } else { 0 };
        entry.counts.buckets.resize_with(plain_buckets, Counts::default);
        self.begun += 1;
        if let Some(bucket) = bucket.filter(|_| step != 0) {
            entry.waiting.insert(self.begun, (now, bucket));
        }
        entry.outcomes.in_flight += 1;
        entry.unreported = true;
        CounterKey { fingerprint, bucket, step, number: self.begun }
    }

    /// Returns `None` if the version has been removed since the request began.
    pub(crate) fn counters(&mut self, key: CounterKey) -> Option<Counters<'_>> {
        let entry = self.entries.get_mut(&key.fingerprint)?;
        entry.unreported = true;
        entry.waiting.remove(&key.number);
        Some(Counters { entry, key })
    }

    pub(crate) fn take_unreported(
        &mut self,
        now: Ticks,
    ) -> (Vec<VersionCounts>, Vec<VersionOutcomes>) {
        let report = |entry: &mut Entry| {
            // A waiting request grows older with no event.
            if !std::mem::take(&mut entry.unreported) && entry.waiting.is_empty() {
                return None;
            }
            let mut outcomes = entry.outcomes.clone();
            for (began, bucket) in entry.waiting.values() {
                let (age, bucket) =
                    (TICK * (now - began) as u32, outcomes.buckets.get_mut(*bucket)?);
                bucket.overdue += u64::from(age > OVERDUE_AFTER);
                bucket.long_overdue += u64::from(age > LONG_OVERDUE_AFTER);
            }
            Some((entry.counts.clone(), outcomes))
        };
        self.entries.values_mut().filter_map(report).unzip()
    }

    pub(crate) fn report_all_again(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.unreported = true);
    }

    pub(crate) fn forget_removed(&mut self, router: &Router) {
        self.entries
            .retain(|_, entry| router.has_version(&entry.counts.app, &entry.counts.version));
    }
}

impl Counters<'_> {
    pub(crate) fn response(
        &mut self,
        response: &Response,
        latency: Duration,
        connect_failures: u64,
    ) {
        let is_error = response.outcome == Outcome::ServerError;
        self.plain(|counts| counts.record(latency, is_error, connect_failures));
        let classes = &mut self.entry.outcomes.classes;
        classes.resize(STATUS_CLASSES, 0);
        classes[usize::from(response.status / 100).clamp(1, STATUS_CLASSES) - 1] += 1;
        self.of_step(|bucket| {
            bucket.counts.record(latency, is_error, connect_failures);
            bucket.client_errors += u64::from(response.outcome == Outcome::ClientError);
            bucket.redirects += u64::from(response.outcome == Outcome::Redirect);
            bucket.empty += u64::from(response.outcome == Outcome::Empty);
        });
    }

    /// Counts the status in the trailers of a gRPC response.
    pub(crate) fn trailers(&mut self, outcome: Outcome) {
        let errors = u64::from(outcome == Outcome::ServerError);
        self.plain(|counts| counts.errors += errors);
        self.of_step(|bucket| {
            bucket.counts.errors += errors;
            bucket.client_errors += u64::from(outcome == Outcome::ClientError);
        });
    }

    /// Counts a client that left before a response began.
    pub(crate) fn abandoned(&mut self, waited: Duration, connect_failures: u64) {
        self.plain(|counts| counts.record(waited, false, connect_failures));
        self.entry.outcomes.abandoned += 1;
        self.of_step(|bucket| {
            bucket.counts.requests += 1;
            bucket.counts.connect_failures += connect_failures;
            bucket.abandoned += 1;
        });
    }

    /// Counts a client that left during a body of a declared length, which may have stalled.
    pub(crate) fn left_early(&mut self) {
        self.of_step(|bucket| bucket.abandoned += 1);
    }

    pub(crate) fn cut(&mut self) {
        self.entry.outcomes.cut += 1;
        self.of_step(|bucket| bucket.counts.errors += 1);
    }

    pub(crate) fn end(self) {
        self.entry.outcomes.in_flight = self.entry.outcomes.in_flight.saturating_sub(1);
    }

    fn plain(&mut self, change: impl Fn(&mut Counts)) {
        let VersionCounts { total, buckets, .. } = &mut self.entry.counts;
        change(total);
        self.key.bucket.and_then(|bucket| buckets.get_mut(bucket)).into_iter().for_each(change);
    }

    /// A request that began in an earlier step counts for no later one.
    fn of_step(&mut self, change: impl FnOnce(&mut BucketCounts)) {
        let VersionOutcomes { step, buckets, .. } = &mut self.entry.outcomes;
        if let Some(bucket) =
            self.key.bucket.filter(|_| *step == self.key.step).and_then(|at| buckets.get_mut(at))
        {
            change(bucket);
        }
    }
}
