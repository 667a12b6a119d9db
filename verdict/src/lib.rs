//! Judges a canary against its baseline, from what filters have counted. No I/O and no clock.
//!
//! One user's requests are alike, so the units of the test are buckets of users, not requests.
//! The verdict may be asked for as often as one likes. `docs/rollouts.md` explains the test.

mod contrast;
mod sample;

use serde::{Deserialize, Serialize};

use contrast::Contrast;
pub use sample::{Figures, Sample};

/// A step needs users in this many buckets on both sides, or their spread says nothing.
const MIN_BUCKETS: usize = 8;

/// Requests count as few below this many times the least that a step needs.
const FEW: f64 = 5.0;

/// Both sides over one time, in which their shares of the traffic did not change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Period {
    /// The version on trial.
    pub canary: Sample,
    /// Those that it is to replace.
    pub baseline: Sample,
    /// Whether the baseline is that of an earlier time, as when the canary has all traffic.
    /// Load differs between times, so twice as much is tolerated.
    #[serde(skip)]
    pub borrowed: bool,
}

/// How much worse a canary may be, and how much traffic it takes to tell.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tolerances {
    /// The part of its requests, from 0 to 1, that may fail beyond the baseline's.
    pub errors: f64,
    /// By what part it may be slower.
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
    /// It is worse than tolerated, beyond reasonable doubt.
    Worse(Measure),
    /// It looks worse, but that may be chance.
    InDoubt(Measure),
    /// There are too few requests or users to call it healthy.
    TooLittleTraffic,
    /// There is enough traffic, and no sign that it is worse.
    Healthy,
}

/// Judges the last period by itself, and all of them together.
///
/// The first finds a canary that fails only under load; the second, one that is a little worse.
pub fn judge(periods: &[Period], tolerances: &Tolerances) -> Verdict {
    let Some(last) = periods.last() else { return Verdict::TooLittleTraffic };
    let tests =
        [(Measure::Errors, tolerances.errors), (Measure::Latency, tolerances.latency.ln_1p())];
    let contrasts = tests.into_iter().flat_map(|(measure, tolerance)| {
        [std::slice::from_ref(last), periods]
            .map(|periods| (measure, Contrast::of(periods, measure, tolerance)))
    });
    let contrasts =
        Vec::from_iter(contrasts.filter_map(|(measure, contrast)| Some((measure, contrast?))));
    let first = |test: &dyn Fn(&Contrast) -> bool| {
        contrasts.iter().find(|(_, it)| test(it)).map(|(measure, _)| *measure)
    };

    let requests = last.canary.figures().requests.min(last.baseline.figures().requests);
    // A borrowed baseline gets no more requests, so waiting for them would have no end.
    let few = if last.borrowed { 0.0 } else { FEW * tolerances.min_requests as f64 };
    if let Some(measure) = first(&Contrast::is_proof) {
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
