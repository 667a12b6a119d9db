//! By how much the canary is worse than tolerated, in standard errors.

use serin_routemap::USER_BUCKETS;

use crate::sample::Moments;
use crate::{MIN_BUCKETS, Measure, Period};

/// The chance that one contrast is ever taken for proof against a canary that is just at its tolerance.
const FALSE_ALARM: f64 = 0.001;

/// Proof is hardest to come by well below this many pairs of requests, and far above it.
const TUNED_FOR: f64 = 50.0;

/// A bucket counts for at most this many typical ones, however heavy its users are.
const MAX_WEIGHT: f64 = 2.0;

const SUSPICIOUS: f64 = 2.0;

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
    /// Times the weight, as the next is too.
    difference: f64,
    /// Of one request, were the sides alike.
    variance: f64,
}

impl Contrast {
    /// `None` while too few buckets have requests on both sides.
    pub(crate) fn of(periods: &[Period], measure: Measure, tolerance: f64) -> Option<Self> {
        let mut buckets = [Bucket::default(); USER_BUCKETS];
        periods.iter().for_each(|period| add(&mut buckets, period, measure, tolerance));
        let mut buckets = Vec::from_iter(buckets.into_iter().filter(|bucket| bucket.weight > 0.0));
        buckets.sort_by(|one, other| one.weight.total_cmp(&other.weight));
        let cap = MAX_WEIGHT
            * buckets.get(buckets.len() / 2).filter(|_| buckets.len() >= MIN_BUCKETS)?.weight;

        let sum = |term: &dyn Fn(f64, &Bucket) -> f64| {
            buckets.iter().map(|it| term(it.weight.min(cap), it)).sum::<f64>()
        };
        let (pairs, freedom) = (sum(&|weight, _| weight), buckets.len() as f64 - 1.0);
        let mean = sum(&|weight, it| weight * it.difference / it.weight) / pairs;
        let between = sum(&|weight, it| (weight * (it.difference / it.weight - mean)).powi(2))
            * (1.0 + 1.0 / freedom);
        // Buckets may agree by luck, as when a small baseline has had no error yet.
        let least = sum(&|weight, it| (weight / it.weight).powi(2) * it.variance);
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

    pub(crate) fn is_suspicious(&self) -> bool {
        self.score >= SUSPICIOUS
    }
}

/// Sides are compared only within a period, so an outage that hits both cancels out.
fn add(buckets: &mut [Bucket], period: &Period, measure: Measure, tolerance: f64) {
    let tolerated = if period.borrowed { 2.0 * tolerance } else { tolerance };
    let (canary, baseline) = (period.canary.moments(measure), period.baseline.moments(measure));
    let total = |field: fn(&Moments) -> f64| canary.iter().chain(&baseline).map(field).sum::<f64>();
    let count = total(|it| it.count);
    let variance = total(|it| it.squares) / count - (total(|it| it.sum) / count).powi(2);
    for (bucket, (canary, baseline)) in buckets.iter_mut().zip(canary.iter().zip(&baseline)) {
        if canary.count.min(baseline.count) > 0.0 {
            let weight = canary.count * baseline.count / (canary.count + baseline.count);
            bucket.weight += weight;
            bucket.difference +=
                weight * (canary.sum / canary.count - baseline.sum / baseline.count - tolerated);
            bucket.variance += weight * variance;
        }
    }
}
