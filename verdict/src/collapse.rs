//! Finds a canary that fails nearly every request, however few users it has.

use serin_routemap::USER_BUCKETS;

use crate::Measure;
use crate::comparison::median_count;
use crate::sample::Moments;
use crate::step::Values;

const NEARLY_ALL: f64 = 0.9;

/// A baseline that fails more than this is not well, and the canary's failures prove nothing.
const WELL: f64 = 0.35;

/// One user's requests are alike, so only this many from each bucket count as evidence.
const COUNTED_PER_BUCKET: f64 = 3.0;

/// A lone heavy user may be a broken one. The baseline must have had this many requests, so that
/// other users have had time to reach the canary.
const REQUESTS_BESIDE_A_HEAVY_USER: f64 = 300.0;

/// Returns whether nearly all requests of nearly all the canary's users have gone badly in all
/// these steps, and a canary like the baseline would hardly ever begin so.
pub(crate) fn has_collapsed(steps: &[Values], measure: Measure) -> bool {
    // A single error can be enough, because a version that fails everything must go at once.
    let (chance, least_buckets) = match measure {
        Measure::Errors => (0.004, 1),
        Measure::Unanswered | Measure::ClientErrors | Measure::Redirects => (1e-5, 2),
        _ => return false,
    };
    let summed = |side: fn(&Values) -> &[Moments; USER_BUCKETS]| {
        let bucket = |at: usize| {
            let all = || steps.iter().map(|step| side(step)[at]);
            Moments::of_share(all().map(|it| it.sum).sum(), all().map(|it| it.count).sum())
        };
        Vec::from_iter((0..USER_BUCKETS).map(bucket).filter(|it| it.count > 0.0))
    };
    let (canary, baseline) = (summed(|it| &it.canary), summed(|it| &it.baseline));
    let total = |side: &[Moments]| {
        side.iter().fold((0.0, 0.0), |(bad, all), it| (bad + it.sum, all + it.count))
    };
    let ((bad, all), (baseline_bad, baseline_all)) = (total(&canary), total(&baseline));
    let failing = Vec::from_iter(canary.iter().filter(|it| it.sum >= NEARLY_ALL * it.count));
    let evidence: f64 = failing.iter().map(|it| it.sum.min(COUNTED_PER_BUCKET)).sum();
    let rate = (baseline_bad + 1.0) / (baseline_all + 2.0);
    let is_one_heavy_user = failing.len() == 1 && all > 2.0 * median_count(&baseline);

    failing.len() >= least_buckets
        && failing.len() as f64 >= NEARLY_ALL * canary.len() as f64
        && bad >= NEARLY_ALL * all
        && rate <= WELL
        && rate.powf(evidence) <= chance
        && steps.iter().all(|step| step.absolute < NEARLY_ALL - rate)
        && (!is_one_heavy_user || baseline_all >= REQUESTS_BESIDE_A_HEAVY_USER)
}
