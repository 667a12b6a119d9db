//! Sums up one side's requests, by bucket of users.

use serde::{Deserialize, Serialize};
use serin_routemap::USER_BUCKETS;
use serin_routemap::feed::{Counts, LATENCY_BOUNDS_MICROS};

use crate::Measure;

/// This is added to each latency before its logarithm is taken, so that going from 1 ms to 2 ms
/// does not count as twice as slow.
const LATENCY_OFFSET_MILLIS: f64 = 5.0;

/// The totals of one side's requests, for each bucket of users.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample([Totals; USER_BUCKETS]);

/// Requests, failures, and the sums of the logarithms of latency and of their squares.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Totals(u64, u64, f64, f64);

/// The count of some values, their sum, and the sum of their squares.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moments {
    pub(crate) count: f64,
    pub(crate) sum: f64,
    pub(crate) squares: f64,
}

/// A summary of a sample, for display.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// The number of requests.
    pub requests: u64,
    /// The number of requests that failed or had a failed connection.
    pub failures: u64,
    /// The typical latency, which is close to the geometric mean.
    pub latency_millis: f64,
}

impl Sample {
    /// Adds what a filter has counted in one bucket since its last report.
    pub fn record(&mut self, bucket: usize, counts: &Counts) {
        // A request that tried three dead instances counts as one failure.
        let failures = counts.errors.max(counts.connect_failures.min(counts.requests));
        let mut more = Totals(counts.requests, failures, 0.0, 0.0);
        for (at, count) in counts.latency.iter().enumerate().filter(|(_, count)| **count > 0) {
            let bound =
                |at: usize| LATENCY_BOUNDS_MICROS[at.min(LATENCY_BOUNDS_MICROS.len() - 1)] as f64;
            let millis = (bound(at.saturating_sub(1)) * bound(at)).sqrt() / 1e3;
            let (log, count) = ((millis / LATENCY_OFFSET_MILLIS).ln_1p(), *count as f64);
            (more.2, more.3) = (more.2 + count * log, more.3 + count * log * log);
        }
        if let Some(totals) = self.0.get_mut(bucket) {
            *totals = totals.plus(&more);
        }
    }

    /// Adds the sample of another version or another sidecar.
    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, more)| *own = own.plus(more));
    }

    /// Returns the totals over all buckets.
    pub fn figures(&self) -> Figures {
        let Totals(requests, failures, logs, _) =
            self.0.iter().fold(Totals::default(), |sum, totals| sum.plus(totals));
        let latency_millis = (logs / requests.max(1) as f64).exp_m1() * LATENCY_OFFSET_MILLIS;
        Figures { requests, failures: failures.min(requests), latency_millis }
    }

    pub(crate) fn shared_buckets(&self, other: &Self) -> usize {
        self.0.iter().zip(&other.0).filter(|(one, other)| one.0.min(other.0) > 0).count()
    }

    pub(crate) fn moments(&self, measure: Measure) -> [Moments; USER_BUCKETS] {
        self.0.map(|Totals(requests, failures, logs, squares)| {
            let (count, failures) = (requests as f64, failures.min(requests) as f64);
            match measure {
                Measure::Errors => Moments { count, sum: failures, squares: failures },
                Measure::Latency => Moments { count, sum: logs, squares },
            }
        })
    }
}

impl Totals {
    fn plus(&self, more: &Self) -> Self {
        Self(
            self.0.saturating_add(more.0),
            self.1.saturating_add(more.1),
            self.2 + more.2,
            self.3 + more.3,
        )
    }
}
