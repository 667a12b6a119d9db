//! Counts one version's requests, and tracks whether the sidecar has received the counts.

use std::collections::BTreeMap;
use std::time::Duration;

use serin_routemap::USER_BUCKETS;
use serin_routemap::feed::{
    BucketCounts, CopyOutcome, Counts, LONG_OVERDUE_AFTER, OVERDUE_AFTER, VersionCounts,
    VersionOutcomes,
};

use crate::response::{Outcome, Response};
use crate::{TICK, Ticks};

const STATUS_CLASSES: usize = 5;

/// Identifies the counters that one request adds to.
#[derive(Clone, Copy)]
pub(crate) struct CounterKey {
    bucket: Option<usize>,
    /// The step of a rollout in which the request began, or 0.
    step: u64,
    number: u64,
}

#[derive(Default)]
pub(crate) struct Tally {
    counts: VersionCounts,
    outcomes: VersionOutcomes,
    /// The start and the bucket of each of the step's requests that has no response yet, by number.
    waiting: BTreeMap<u64, (Ticks, usize)>,
    begun: u64,
    copies_in_flight: usize,
    /// This fraction of a diverted request has not been counted yet.
    diverted: f32,
    unreported: bool,
}

/// The counters of one request.
pub(crate) struct Counters<'a> {
    tally: &'a mut Tally,
    key: CounterKey,
}

impl CounterKey {
    pub(crate) fn is_in_a_step(self) -> bool {
        self.step != 0
    }
}

impl Tally {
    pub(crate) fn new(app: &str, version: &str) -> Self {
        let counts =
            VersionCounts { app: app.into(), version: version.into(), ..Default::default() };
        Self { counts, ..Self::default() }
    }

    /// Says which step of a rollout new requests belong to, or 0 for none.
    pub(crate) fn enter(&mut self, step: u64, counts_buckets: bool) {
        if self.outcomes.step != step {
            (self.outcomes.step, self.waiting) = (step, BTreeMap::new());
            self.outcomes.buckets =
                vec![BucketCounts::default(); if step == 0 { 0 } else { USER_BUCKETS }];
        }
        // A sidecar of release 0.1.0 names no step, and reads these buckets instead.
        let plain_buckets = if counts_buckets && step == 0 { USER_BUCKETS } else { 0 };
        self.counts.buckets.resize_with(plain_buckets, Counts::default);
    }

    /// Counts a request as in flight. `ejected_share` is the part of the version that is ejected.
    pub(crate) fn begin(
        &mut self,
        bucket: Option<usize>,
        ejected_share: f32,
        now: Ticks,
    ) -> CounterKey {
        self.begun += 1;
        self.outcomes.in_flight += 1;
        self.unreported = true;
        let key = CounterKey { bucket, step: self.outcomes.step, number: self.begun };
        if let Some(bucket) = bucket.filter(|_| key.is_in_a_step()) {
            self.waiting.insert(self.begun, (now, bucket));
            self.diverted += ejected_share;
            let whole = self.diverted as u64;
            self.diverted -= whole as f32;
            Counters { tally: self, key }.of_step(|bucket| bucket.diverted += whole);
        }
        key
    }

    /// Returns how many copies are in flight with this one.
    pub(crate) fn begin_copy(&mut self) -> usize {
        self.copies_in_flight += 1;
        self.copies_in_flight
    }

    pub(crate) fn end_copy(&mut self, outcome: CopyOutcome) {
        self.copies_in_flight -= 1;
        self.outcomes.copies.resize(CopyOutcome::ALL.len(), 0);
        self.outcomes.copies[outcome as usize] += 1;
        self.unreported = true;
    }

    pub(crate) fn counters(&mut self, key: CounterKey) -> Counters<'_> {
        self.unreported = true;
        if key.is_in_a_step() {
            self.waiting.remove(&key.number);
        }
        Counters { tally: self, key }
    }

    pub(crate) fn take_unreported(
        &mut self,
        now: Ticks,
    ) -> Option<(VersionCounts, VersionOutcomes)> {
        // A waiting request grows older with no event.
        if !std::mem::take(&mut self.unreported) && self.waiting.is_empty() {
            return None;
        }
        let mut outcomes = self.outcomes.clone();
        for (began, bucket) in self.waiting.values() {
            let (age, bucket) = (TICK * (now - began) as u32, outcomes.buckets.get_mut(*bucket)?);
            bucket.overdue += u64::from(age > OVERDUE_AFTER);
            bucket.long_overdue += u64::from(age > LONG_OVERDUE_AFTER);
        }
        Some((self.counts.clone(), outcomes))
    }

    pub(crate) fn report_again(&mut self) {
        self.unreported = true;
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
        let classes = &mut self.tally.outcomes.classes;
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
        self.tally.outcomes.abandoned += 1;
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
        self.tally.outcomes.cut += 1;
        self.of_step(|bucket| bucket.counts.errors += 1);
    }

    pub(crate) fn end(self) {
        self.tally.outcomes.in_flight = self.tally.outcomes.in_flight.saturating_sub(1);
    }

    fn plain(&mut self, change: impl Fn(&mut Counts)) {
        let VersionCounts { total, buckets, .. } = &mut self.tally.counts;
        change(total);
        self.key.bucket.and_then(|bucket| buckets.get_mut(bucket)).into_iter().for_each(change);
    }

    /// A request that began in an earlier step counts for no later one.
    fn of_step(&mut self, change: impl FnOnce(&mut BucketCounts)) {
        let VersionOutcomes { step, buckets, .. } = &mut self.tally.outcomes;
        if let Some(bucket) =
            self.key.bucket.filter(|_| *step == self.key.step).and_then(|at| buckets.get_mut(at))
        {
            change(bucket);
        }
    }
}
