//! One side's requests, by bucket of users.

use serde::{Deserialize, Serialize};
use serin_routemap::USER_BUCKETS;
use serin_routemap::feed::{Counts, LATENCY_BOUNDS_MICROS};

use crate::Measure;

/// Added to each latency before its logarithm is taken, so that a millisecond more is no failure.
const CUSHION_MILLIS: f64 = 5.0;

/// Requests, summed up as far as the test allows.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample([Cell; USER_BUCKETS]);

/// Requests, failures, and the sums of the logarithms of latency and of their squares.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Cell(u64, u64, f64, f64);

/// The count of some values, their sum, and the sum of their squares.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moments {
    pub(crate) count: f64,
    pub(crate) sum: f64,
    pub(crate) squares: f64,
}

/// A sample, for people.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figures {
    /// All of them.
    pub requests: u64,
    /// Those that failed, or met a failed connection.
    pub failures: u64,
    /// The typical latency: near the geometric mean.
    pub latency_millis: f64,
}

impl Sample {
    /// Adds what a filter has counted in one bucket since its last report.
    pub fn record(&mut self, bucket: usize, counts: &Counts) {
        // A request that met three dead instances failed once.
        let failures = counts.errors.max(counts.connect_failures.min(counts.requests));
        let mut more = Cell(counts.requests, failures, 0.0, 0.0);
        for (at, count) in counts.latency.iter().enumerate().filter(|(_, count)| **count > 0) {
            let bound =
                |at: usize| LATENCY_BOUNDS_MICROS[at.min(LATENCY_BOUNDS_MICROS.len() - 1)] as f64;
            let millis = (bound(at.saturating_sub(1)) * bound(at)).sqrt() / 1e3;
            let (log, count) = ((millis / CUSHION_MILLIS).ln_1p(), *count as f64);
            (more.2, more.3) = (more.2 + count * log, more.3 + count * log * log);
        }
        if let Some(cell) = self.0.get_mut(bucket) {
            *cell = cell.plus(&more);
        }
    }

    /// Adds another version's, or another sidecar's.
    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, more)| *own = own.plus(more));
    }

    /// Over all buckets.
    pub fn figures(&self) -> Figures {
        let Cell(requests, failures, logs, _) =
            self.0.iter().fold(Cell::default(), |sum, cell| sum.plus(cell));
        let latency_millis = (logs / requests.max(1) as f64).exp_m1() * CUSHION_MILLIS;
        Figures { requests, failures: failures.min(requests), latency_millis }
    }

    pub(crate) fn shared_buckets(&self, other: &Self) -> usize {
        self.0.iter().zip(&other.0).filter(|(one, other)| one.0.min(other.0) > 0).count()
    }

    pub(crate) fn moments(&self, measure: Measure) -> [Moments; USER_BUCKETS] {
        self.0.map(|Cell(requests, failures, logs, squares)| {
            let (count, failures) = (requests as f64, failures.min(requests) as f64);
            match measure {
                Measure::Errors => Moments { count, sum: failures, squares: failures },
                Measure::Latency => Moments { count, sum: logs, squares },
            }
        })
    }
}

impl Cell {
    fn plus(&self, more: &Self) -> Self {
        Self(
            self.0.saturating_add(more.0),
            self.1.saturating_add(more.1),
            self.2 + more.2,
            self.3 + more.3,
        )
    }
}
