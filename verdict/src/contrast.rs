//! By how much the canary is worse than tolerated, in standard errors.

use serin_routemap::USER_BUCKETS;

use crate::sample::Moments;
use crate::{MIN_BUCKETS, Measure, Period};

/// The chance that one contrast is ever taken for proof against a canary that is just at its tolerance.
const FALSE_ALARM: f64 = 0.001;

/// Proof is hardest to come by well below this many pairs of requests, and far above it.
const TUNED_FOR: f64 = 50.0;

/// A bucket with more than this many times the usual requests is taken to hold a heavy user.
const CROWDED: f64 = 2.0;

/// The score that holds a step back, and the one that does while there are few requests. So few
/// say little either way, and waiting for more costs only time.
const SUSPICIOUS: f64 = 2.0;
const SUSPICIOUS_IF_FEW: f64 = 1.0;

pub(crate) struct Contrast {
    /// As a standard normal score.
    score: f64,
    /// How much it rests on: the requests of the smaller side, roughly.
    pairs: f64,
}

/// One bucket's difference between the sides beyond what is tolerated, over all periods.
#[derive(Clone, Copy, Default)]
struct Bucket {
    weight: f64,
    /// Times the weight.
    difference: f64,
    /// Of `difference`, were the sides alike and the requests independent.
    variance: f64,
}

impl Contrast {
    /// `None` while too few buckets have requests on both sides.
    pub(crate) fn of(periods: &[Period], measure: Measure, tolerance: f64) -> Option<Self> {
        let mut buckets = [Bucket::default(); USER_BUCKETS];
        periods.iter().for_each(|period| add(&mut buckets, period, measure, tolerance));
        let buckets = Vec::from_iter(buckets.into_iter().filter(|bucket| bucket.weight > 0.0));
        if buckets.len() < MIN_BUCKETS {
            return None;
        }

        let sum = |term: &dyn Fn(&Bucket) -> f64| buckets.iter().map(term).sum::<f64>();
        let (pairs, freedom) = (sum(&|it| it.weight), buckets.len() as f64 - 1.0);
        let mean = sum(&|it| it.difference) / pairs;
        let between = sum(&|it| (it.difference - it.weight * mean).powi(2)) * (1.0 + 1.0 / freedom);
        // Buckets may agree by luck, as when a small baseline has had no error yet.
        let least = sum(&|it| it.variance);
        let t = mean.max(0.0) * pairs / between.max(least).max(f64::MIN_POSITIVE).sqrt();
        // Student's t has longer tails, since the spread is estimated from few buckets.
        Some(Self { score: ((freedom - 0.5) * (t * t / freedom).ln_1p()).sqrt(), pairs })
    }

    /// Robbins's normal-mixture boundary, which chance is unlikely ever to cross however long one watches.
    pub(crate) fn is_proof(&self) -> bool {
        let growth = self.pairs / TUNED_FOR;
        self.score.powi(2)
            >= (1.0 + 1.0 / growth) * (growth.ln_1p() - 2.0 * (2.0 * FALSE_ALARM).ln())
    }

    pub(crate) fn is_suspicious(&self, few_pairs: f64) -> bool {
        self.score >= if self.pairs < few_pairs { SUSPICIOUS_IF_FEW } else { SUSPICIOUS }
    }
}

/// Sides are compared only within a period, so an outage that hits both cancels out.
fn add(buckets: &mut [Bucket], period: &Period, measure: Measure, tolerance: f64) {
    let tolerated = if period.borrowed { 2.0 * tolerance } else { tolerance };
    let (canary, baseline) = (period.canary.moments(measure), period.baseline.moments(measure));
    let usual = [&canary, &baseline].map(|side| usual_count(side));
    // The more of a bucket one user is, the less it says about the version.
    let cells = canary.iter().zip(&baseline).map(|(canary, baseline)| {
        let crowding = (canary.count / usual[0]).max(baseline.count / usual[1]) / CROWDED;
        (canary, baseline, crowding.max(1.0).powi(-4))
    });
    let total = |field: fn(&Moments) -> f64| {
        cells.clone().map(|(one, other, trust)| trust * (field(one) + field(other))).sum::<f64>()
    };
    let count = total(|it| it.count);
    let variance = total(|it| it.squares) / count - (total(|it| it.sum) / count).powi(2);
    for (bucket, (canary, baseline, trust)) in buckets.iter_mut().zip(cells) {
        if canary.count.min(baseline.count) > 0.0 {
            let weight = trust * canary.count * baseline.count / (canary.count + baseline.count);
            bucket.weight += weight;
            bucket.difference +=
                weight * (canary.sum / canary.count - baseline.sum / baseline.count - tolerated);
            bucket.variance += trust * weight * variance;
        }
    }
}

/// The median among the buckets that have requests.
fn usual_count(side: &[Moments]) -> f64 {
    let mut counts = Vec::from_iter(side.iter().map(|it| it.count).filter(|count| *count > 0.0));
    counts.sort_by(f64::total_cmp);
    counts.get(counts.len() / 2).copied().unwrap_or(1.0)
}
