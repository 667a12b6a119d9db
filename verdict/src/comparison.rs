//! Measures how much worse the canary is than tolerated, in standard errors.

use serin_routemap::USER_BUCKETS;

use crate::MIN_BUCKETS;
use crate::sample::Moments;
use crate::step::Values;

/// The chance that one comparison ever finds a canary worse when it is exactly at its tolerance.
const FALSE_POSITIVE_RATE: f64 = 0.001;

/// The test is most sensitive near this many pairs of requests, and needs a higher score well below
/// or far above it.
const TUNED_FOR: f64 = 50.0;

/// A bucket with more than this many times the median requests is assumed to hold a heavy user.
const HEAVY_BUCKET_FACTOR: f64 = 2.0;

/// The score that delays a step, and the lower score that does so while there are few requests. A
/// few requests show little either way, and waiting for more costs only time.
const SUSPICIOUS: f64 = 2.0;
const SUSPICIOUS_IF_FEW: f64 = 1.0;

/// While requests are few, a step also waits until they rule out a canary that is worse than
/// tolerated in this fraction of its requests. A short step can hide that much by chance.
const CLEARLY_WORSE: f64 = 0.015;
const RULED_OUT_AT: f64 = 3.0;

pub(crate) struct Comparison {
    /// The difference, as a standard normal score.
    score: f64,
    /// The amount of evidence, which is roughly the requests of the smaller side.
    pairs: f64,
    could_be_clearly_worse: bool,
}

/// One bucket's difference between the sides beyond what is tolerated, summed over all steps.
#[derive(Clone, Copy, Default)]
struct Bucket {
    weight: f64,
    /// The difference, multiplied by the weight.
    difference: f64,
    /// The variance that `difference` would have if the sides were alike and the requests
    /// independent.
    variance: f64,
}

impl Comparison {
    /// Returns `None` while too few buckets have requests on both sides.
    pub(crate) fn of(steps: &[Values]) -> Option<Self> {
        let mut buckets = [Bucket::default(); USER_BUCKETS];
        steps.iter().for_each(|values| add(&mut buckets, values));
        let buckets = Vec::from_iter(buckets.into_iter().filter(|bucket| bucket.weight > 0.0));
        if buckets.len() < MIN_BUCKETS {
            return None;
        }

        let sum = |term: &dyn Fn(&Bucket) -> f64| buckets.iter().map(term).sum::<f64>();
        let (pairs, degrees_of_freedom) = (sum(&|it| it.weight), buckets.len() as f64 - 1.0);
        let mean = sum(&|it| it.difference) / pairs;
        let between = sum(&|it| (it.difference - it.weight * mean).powi(2))
            * (1.0 + 1.0 / degrees_of_freedom);
        // The variance has a lower limit, because buckets may agree by luck, for example when a
        // small baseline has had no error yet.
        let least = sum(&|it| it.variance);
        let t = mean.max(0.0) * pairs / between.max(least).max(f64::MIN_POSITIVE).sqrt();
        // A canary that is clearly worse would have at least this variance, even if none is seen.
        let error = between.max(least).max(CLEARLY_WORSE * pairs).sqrt() / pairs;
        // The spread is estimated from few buckets, so this converts Student's t to a normal score.
        Some(Self {
            score: ((degrees_of_freedom - 0.5) * (t * t / degrees_of_freedom).ln_1p()).sqrt(),
            pairs,
            could_be_clearly_worse: mean + RULED_OUT_AT * error > CLEARLY_WORSE,
        })
    }

    /// Returns whether the score has crossed Robbins's normal-mixture boundary. Chance alone is
    /// unlikely to cross it, however often the test is repeated.
    pub(crate) fn is_significant(&self) -> bool {
        let growth = self.pairs / TUNED_FOR;
        self.score.powi(2)
            >= (1.0 + 1.0 / growth) * (growth.ln_1p() - 2.0 * (2.0 * FALSE_POSITIVE_RATE).ln())
    }

    pub(crate) fn is_suspicious(&self, few_pairs: f64) -> bool {
        self.score >= if self.pairs < few_pairs { SUSPICIOUS_IF_FEW } else { SUSPICIOUS }
    }

    pub(crate) fn is_inconclusive(&self, few_pairs: f64) -> bool {
        self.pairs < few_pairs && self.could_be_clearly_worse
    }
}

/// Adds a step to the buckets. The sides are compared only within a step, so an outage that
/// hits both cancels out.
fn add(buckets: &mut [Bucket], Values { canary, baseline, absolute, relative }: &Values) {
    let medians = [canary, baseline].map(|side| median_count(side));
    // A bucket that one user dominates says little about the version, so it gets less weight.
    let cells = canary.iter().zip(baseline).map(|(canary, baseline)| {
        let excess =
            (canary.count / medians[0]).max(baseline.count / medians[1]) / HEAVY_BUCKET_FACTOR;
        (canary, baseline, excess.max(1.0).powi(-4))
    });
    let total = |field: fn(&Moments) -> f64| {
        cells.clone().map(|(one, other, scale)| scale * (field(one) + field(other))).sum::<f64>()
    };
    let count = total(|it| it.count);
    let variance = total(|it| it.squares) / count - (total(|it| it.sum) / count).powi(2);
    let of_baseline = |field: fn(&Moments) -> f64| {
        cells.clone().map(|(_, it, scale)| scale * field(it)).sum::<f64>()
    };
    let tolerated = absolute + relative * of_baseline(|it| it.sum) / of_baseline(|it| it.count);
    for (bucket, (canary, baseline, scale)) in buckets.iter_mut().zip(cells) {
        if canary.count.min(baseline.count) > 0.0 {
            let weight = scale * canary.count * baseline.count / (canary.count + baseline.count);
            bucket.weight += weight;
            bucket.difference +=
                weight * (canary.sum / canary.count - baseline.sum / baseline.count - tolerated);
            bucket.variance += scale * weight * variance;
        }
    }
}

/// Returns the median count among the buckets that have requests.
pub(crate) fn median_count(side: &[Moments]) -> f64 {
    let mut counts = Vec::from_iter(side.iter().map(|it| it.count).filter(|count| *count > 0.0));
    counts.sort_by(f64::total_cmp);
    counts.get(counts.len() / 2).copied().unwrap_or(1.0)
}
