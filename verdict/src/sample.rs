//! Sums up one side's requests, by bucket of users.

use serde::{Deserialize, Serialize};
use serin_routemap::USER_BUCKETS;
use serin_routemap::feed::Counts;

use crate::outcomes::middle_millis;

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
    /// The number of requests whose client gave up, or that have been waiting for over 2 s.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unanswered: u64,
    /// The number of responses with a 4xx, or with a gRPC status that blames the caller.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub client_errors: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Moments {
    /// Returns the moments of `count` values, of which `ones` are 1 and the others are 0.
    pub(crate) fn of_share(ones: f64, count: f64) -> Self {
        Self { count, sum: ones.min(count), squares: ones.min(count) }
    }

    /// Returns the moments of the logarithms of a latency histogram's values.
    pub(crate) fn of_latency(bins: impl Iterator<Item = (usize, u64)>) -> Self {
        bins.filter(|(_, count)| *count > 0).fold(Self::default(), |all, (bin, count)| {
            let (log, count) = ((middle_millis(bin) / LATENCY_OFFSET_MILLIS).ln_1p(), count as f64);
            Self {
                count: all.count + count,
                sum: all.sum + count * log,
                squares: all.squares + count * log * log,
            }
        })
    }
}

impl Sample {
    /// Adds what a filter has counted in one bucket since its last report.
    pub fn record(&mut self, bucket: usize, counts: &Counts) {
        // A request that tried three dead instances counts as one failure.
        let failures = counts.errors.max(counts.connect_failures.min(counts.requests));
        let Moments { sum, squares, .. } =
            Moments::of_latency(counts.latency.iter().copied().enumerate());
        let more = Totals(counts.requests, failures, sum, squares);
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
        Figures { requests, failures: failures.min(requests), latency_millis, ..Figures::default() }
    }

    pub(crate) fn shared_buckets(&self, other: &Self) -> usize {
        self.0.iter().zip(&other.0).filter(|(one, other)| one.0.min(other.0) > 0).count()
    }

    pub(crate) fn errors(&self) -> [Moments; USER_BUCKETS] {
        self.0.map(|Totals(requests, failures, ..)| {
            Moments::of_share(failures as f64, requests as f64)
        })
    }

    pub(crate) fn latencies(&self) -> [Moments; USER_BUCKETS] {
        self.0.map(|Totals(requests, _, sum, squares)| Moments {
            count: requests as f64,
            sum,
            squares,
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
