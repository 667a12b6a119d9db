//! Judges a canary against its baseline, from what filters have counted. It has no I/O and no
//! clock.
//!
//! One user's requests are alike, so the test compares buckets of users and not single requests.
//! The verdict stays valid however often it is asked for. `docs/rollouts.md` explains the test.

mod collapse;
mod comparison;
mod outcomes;
mod sample;
mod step;

use serde::{Deserialize, Serialize};

use comparison::Comparison;
pub use outcomes::Outcomes;
pub use sample::{Figures, Sample};
pub use step::{Side, Step};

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
    /// 5xx, failed connections, responses that are cut short, and gRPC's server errors.
    Errors,
    /// The time until a response begins.
    Latency,
    /// Requests whose client gave up, and requests that have had no response for a long time.
    Unanswered,
    /// 4xx, and the gRPC statuses that blame the caller.
    ClientErrors,
    /// 3xx other than 304.
    Redirects,
    /// A 200 with no content.
    Empty,
    /// Responses that are far slower than nearly all of the baseline's.
    Tail,
}

impl Measure {
    const ALL: [Self; 7] = [
        Self::Errors,
        Self::Unanswered,
        Self::ClientErrors,
        Self::Redirects,
        Self::Empty,
        Self::Latency,
        Self::Tail,
    ];

    /// Says what is wrong with a canary that is worse by this measure.
    pub fn complaint(self) -> &'static str {
        match self {
            Self::Errors => "the canary fails more requests than the baseline",
            Self::Unanswered => "the canary leaves more requests unanswered than the baseline",
            Self::ClientErrors => "the canary answers 4xx much more often than the baseline",
            Self::Redirects => "the canary redirects much more often than the baseline",
            Self::Empty => "the canary sends empty responses much more often than the baseline",
            Self::Latency => "the canary is slower than the baseline",
            Self::Tail => "the canary's slowest responses are much slower than the baseline's",
        }
    }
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

/// Like [`assess`], by errors and latency alone.
pub fn judge(periods: &[Period], tolerances: &Tolerances) -> Verdict {
    assess(&Vec::from_iter(periods.iter().cloned().map(Step::from)), tolerances)
}

/// Judges the last step by itself, and all the steps together, by every [`Measure`].
///
/// The first test finds a canary that fails only under load. The second finds one that is slightly
/// worse throughout.
pub fn assess(steps: &[Step], tolerances: &Tolerances) -> Verdict {
    let Some((last, earlier)) = steps.split_last() else { return Verdict::TooLittleTraffic };
    // A baseline from an earlier period gets no more requests, so waiting for more would never end.
    let few =
        if last.borrowed { 0.0 } else { FEW_REQUESTS_FACTOR * tolerances.min_requests as f64 };
    let (mut comparisons, mut is_inconclusive) = (Vec::new(), false);
    for measure in Measure::ALL {
        let mut all =
            Vec::from_iter(earlier.iter().filter_map(|step| step.values(measure, tolerances)));
        let before = all.len();
        all.extend(last.values(measure, tolerances));
        if collapse::has_collapsed(&all, measure) {
            return Verdict::Worse(measure);
        }
        let found = [&all[before..], &all].map(Comparison::of);
        is_inconclusive |=
            found[1].as_ref().is_some_and(|overall| overall.is_inconclusive(2.0 * few));
        comparisons.extend(found.into_iter().flatten().map(|comparison| (measure, comparison)));
    }
    let first = |test: &dyn Fn(&Comparison) -> bool| {
        comparisons.iter().find(|(_, it)| test(it)).map(|(measure, _)| *measure)
    };

    let (canary, baseline) = (&last.canary.sample, &last.baseline.sample);
    let requests = canary.figures().requests.min(baseline.figures().requests);
    // The warm-up takes at most half a step.
    let timed = 2.0 * last.canary.timed().min(last.baseline.timed());
    if let Some(measure) = first(&Comparison::is_significant) {
        Verdict::Worse(measure)
    } else if requests < tolerances.min_requests
        || timed < tolerances.min_requests as f64
        || canary.shared_buckets(baseline) < MIN_BUCKETS
    {
        Verdict::TooLittleTraffic
    } else {
        // `judge` keeps the results that it gave in release 0.1.0.
        let otherwise = if is_inconclusive && last.canary.outcomes.is_some() {
            Verdict::TooLittleTraffic
        } else {
            Verdict::Healthy
        };
        first(&|it| it.is_suspicious(few)).map_or(otherwise, Verdict::InDoubt)
    }
}

#[cfg(test)]
mod tests;
