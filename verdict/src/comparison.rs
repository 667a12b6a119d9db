//! Measures how much worse the canary is than tolerated, in standard errors.

use serin_routemap::USER_BUCKETS;

use crate::sample::Moments;
use crate::{MIN_BUCKETS, Measure, Period};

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

pub(crate) struct Comparison {
    /// The difference, as a standard normal score.
    score: f64,
    /// The amount of evidence, which is roughly the requests of the smaller side.
    pairs: f64,
}

/// One bucket's difference between the sides beyond what is tolerated, summed over all periods.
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
    pub(crate) fn of(periods: &[Period], measure: Measure, tolerance: f64) -> Option<Self> {
        let mut buckets = [Bucket::default(); USER_BUCKETS];
        periods.iter().for_each(|period| add(&mut buckets, period, measure, tolerance));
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
        // The spread is estimated from few buckets, so this converts Student's t to a normal score.
        Some(Self {
            score: ((degrees_of_freedom - 0.5) * (t * t / degrees_of_freedom).ln_1p()).sqrt(),
            pairs,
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
}

/// Adds a period to the buckets. The sides are compared only within a period, so an outage that
/// hits both cancels out.
fn add(buckets: &mut [Bucket], period: &Period, measure: Measure, tolerance: f64) {
    let tolerated = if period.borrowed { 2.0 * tolerance } else { tolerance };
    let (canary, baseline) = (period.canary.moments(measure), period.baseline.moments(measure));
    let medians = [&canary, &baseline].map(|side| median_count(side));
    // A bucket that one user dominates says little about the version, so it gets less weight.
    let cells = canary.iter().zip(&baseline).map(|(canary, baseline)| {
        let excess =
            (canary.count / medians[0]).max(baseline.count / medians[1]) / HEAVY_BUCKET_FACTOR;
        (canary, baseline, excess.max(1.0).powi(-4))
    });
    let total = |field: fn(&Moments) -> f64| {
        cells.clone().map(|(one, other, scale)| scale * (field(one) + field(other))).sum::<f64>()
    };
    let count = total(|it| it.count);
    let variance = total(|it| it.squares) / count - (total(|it| it.sum) / count).powi(2);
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
fn median_count(side: &[Moments]) -> f64 {
    let mut counts = Vec::from_iter(side.iter().map(|it| it.count).filter(|count| *count > 0.0));
    counts.sort_by(f64::total_cmp);
    counts.get(counts.len() / 2).copied().unwrap_or(1.0)
}
