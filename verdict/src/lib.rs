//! Judges a canary against its baseline, from what filters have counted. It has no I/O and no
//! clock.
//!
//! One user's requests are alike, so the test compares buckets of users and not single requests.
//! The verdict stays valid however often it is asked for. `docs/rollouts.md` explains the test.

mod comparison;
mod sample;

use serde::{Deserialize, Serialize};

use comparison::Comparison;
pub use sample::{Figures, Sample};

/// A step needs users in this many buckets on both sides, or the variance cannot be estimated.
const MIN_BUCKETS: usize = 8;

/// A step has few requests while it has less than this many times `min_requests`.
const FEW_REQUESTS_FACTOR: f64 = 5.0;

/// The requests of both sides during a time in which their shares of the traffic did not change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Period {
    /// The requests of the version that is being tested.
    pub canary: Sample,
    /// The requests of the versions that the canary is to replace.
    pub baseline: Sample,
    /// Whether the baseline comes from an earlier period, as it does when the canary has all the
    /// traffic. Load differs between periods, so the tolerances are doubled.
    #[serde(skip)]
    pub borrowed: bool,
}

/// How much worse a canary may be, and how much traffic it takes to tell.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tolerances {
    /// The fraction of the canary's requests, from 0 to 1, that may fail in addition to the
    /// baseline's.
    pub errors: f64,
    /// The fraction by which the canary may be slower. For example, 0.25 allows 25 % more latency.
    pub latency: f64,
    /// The requests that each side needs in a period.
    pub min_requests: u64,
}

impl Default for Tolerances {
    fn default() -> Self {
        Self { errors: 0.005, latency: 0.25, min_requests: 100 }
    }
}

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Measure {
    /// 5xx, failed connections and gRPC's server errors.
    Errors,
    /// The time until a response begins.
    Latency,
}

/// What the traffic so far says of the canary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The canary is worse than tolerated, and the difference is statistically significant.
    Worse(Measure),
    /// The canary looks worse, but that may be chance.
    InDoubt(Measure),
    /// There are too few requests or users to call the canary healthy.
    TooLittleTraffic,
    /// There is enough traffic, and no sign that the canary is worse.
    Healthy,
}

/// Judges the last period by itself, and all the periods together.
///
/// The first test finds a canary that fails only under load. The second finds one that is slightly
/// worse throughout.
pub fn judge(periods: &[Period], tolerances: &Tolerances) -> Verdict {
    let Some(last) = periods.last() else { return Verdict::TooLittleTraffic };
    let tests =
        [(Measure::Errors, tolerances.errors), (Measure::Latency, tolerances.latency.ln_1p())];
    let comparisons = tests.into_iter().flat_map(|(measure, tolerance)| {
        [std::slice::from_ref(last), periods]
            .map(|periods| (measure, Comparison::of(periods, measure, tolerance)))
    });
    let comparisons = Vec::from_iter(
        comparisons.filter_map(|(measure, comparison)| Some((measure, comparison?))),
    );
    let first = |test: &dyn Fn(&Comparison) -> bool| {
        comparisons.iter().find(|(_, it)| test(it)).map(|(measure, _)| *measure)
    };

    let requests = last.canary.figures().requests.min(last.baseline.figures().requests);
    // A baseline from an earlier period gets no more requests, so waiting for more would never end.
    let few =
        if last.borrowed { 0.0 } else { FEW_REQUESTS_FACTOR * tolerances.min_requests as f64 };
    if let Some(measure) = first(&Comparison::is_significant) {
        Verdict::Worse(measure)
    } else if requests < tolerances.min_requests
        || last.canary.shared_buckets(&last.baseline) < MIN_BUCKETS
    {
        Verdict::TooLittleTraffic
    } else {
        first(&|it| it.is_suspicious(few)).map_or(Verdict::Healthy, Verdict::InDoubt)
    }
}

#[cfg(test)]
mod tests;
