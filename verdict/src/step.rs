//! All that is known of both sides in one step, and what each measure takes from it.

use std::array;

use serin_routemap::USER_BUCKETS;
use serin_routemap::feed::{BucketCounts, LONG_OVERDUE_AFTER, OVERDUE_AFTER};

use crate::outcomes::{Kind, Outcomes, Row};
use crate::sample::{Figures, Moments, Sample};
use crate::{Measure, Period, Tolerances};

/// A response is in the tail if it is slower than a multiple of this quantile of the baseline's
/// latency, plus a constant that keeps a few milliseconds from counting.
const TAIL_QUANTILE: f64 = 0.95;
const TAIL_OFFSET_MILLIS: f64 = 20.0;

/// A baseline has slow requests of its own, such as long polls, if they are over this fraction.
const NOTABLE: f64 = 0.01;

/// One side's requests.
#[derive(Clone, Default)]
pub struct Side {
    /// Its requests, errors and latency.
    pub sample: Sample,
    /// The other outcomes. This is `None` if only sidecars of release 0.1.0 have counted.
    pub outcomes: Option<Outcomes>,
}

/// Like a [`Period`], with every outcome that filters count.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Step {
    /// The requests of the version that is being tested.
    pub canary: Side,
    /// The requests of the versions that the canary is to replace.
    pub baseline: Side,
    /// As in [`Period`].
    pub borrowed: bool,
    is_warming_up: bool,
}

/// One measure's values on both sides, and by how much the canary's mean may exceed the baseline's.
pub(crate) struct Values {
    pub(crate) canary: [Moments; USER_BUCKETS],
    pub(crate) baseline: [Moments; USER_BUCKETS],
    pub(crate) absolute: f64,
    /// This fraction of the baseline's own mean is tolerated too.
    pub(crate) relative: f64,
}

impl Side {
    /// Adds what a filter has counted in one bucket.
    pub fn record(&mut self, bucket: usize, counts: &BucketCounts) {
        self.sample.record(bucket, &counts.counts);
        self.outcomes.get_or_insert_default().record(bucket, counts);
    }

    /// Adds the requests of another version or another sidecar.
    pub fn add(&mut self, other: &Self) {
        self.sample.add(&other.sample);
        if let Some(more) = &other.outcomes {
            self.outcomes.get_or_insert_default().add(more);
        }
    }

    /// Returns the totals over all buckets. Its requests include those that are overdue.
    pub fn figures(&self) -> Figures {
        let total = |kind| self.total(|row| row.count(kind)) as u64;
        let mut figures = self.sample.figures();
        figures.requests = figures.requests.saturating_add(total(Kind::Overdue));
        figures.unanswered = total(Kind::Abandoned).saturating_add(total(Kind::Overdue));
        figures.client_errors = total(Kind::ClientError);
        figures
    }

    /// Returns the number of responses whose latency is judged.
    pub(crate) fn timed(&self) -> f64 {
        self.latencies().iter().map(|it| it.count).sum()
    }

    /// Returns the number of responses that came close to being overdue, or were.
    fn slow(&self) -> f64 {
        self.total(|row| row.slower_than(OVERDUE_AFTER.as_millis() as f64 / 2.0))
    }

    fn has_long_requests(&self) -> bool {
        let Figures { requests, unanswered, .. } = self.figures();
        self.slow() + unanswered as f64 > NOTABLE * requests as f64
    }

    fn total(&self, of_row: impl Fn(&Row) -> f64) -> f64 {
        self.outcomes.as_ref().map_or(0.0, |outcomes| outcomes.total(of_row))
    }

    fn latencies(&self) -> [Moments; USER_BUCKETS] {
        match &self.outcomes {
            Some(Outcomes(rows)) => rows.each_ref().map(|row| Moments::of_latency(row.bins())),
            None => self.sample.latencies(),
        }
    }

    /// Calls `of_bucket` with each bucket's row and the number of its requests that have ended.
    fn each(&self, of_bucket: impl Fn(&Row, f64) -> Moments) -> Option<[Moments; USER_BUCKETS]> {
        let (Outcomes(rows), errors) = (self.outcomes.as_ref()?, self.sample.errors());
        Some(array::from_fn(|at| of_bucket(&rows[at], errors[at].count)))
    }
}

impl From<Period> for Step {
    fn from(Period { canary, baseline, borrowed }: Period) -> Self {
        let [canary, baseline] = [canary, baseline].map(|sample| Side { sample, outcomes: None });
        Self { canary, baseline, borrowed, is_warming_up: false }
    }
}

impl Step {
    /// Leaves out the latency of the warm-up. `at_its_end` is the step as it was when the warm-up
    /// ended, or `None` while that goes on.
    pub fn discard_warm_up(&mut self, at_its_end: Option<&Self>) {
        let earlier = at_its_end.unwrap_or(self).clone();
        self.is_warming_up = at_its_end.is_none();
        // A borrowed baseline lost its own warm-up in its own step.
        let sides = [(&mut self.canary, earlier.canary), (&mut self.baseline, earlier.baseline)];
        for (own, earlier) in sides.into_iter().take(if self.borrowed { 1 } else { 2 }) {
            if let Some((own, earlier)) = own.outcomes.as_mut().zip(earlier.outcomes) {
                own.discard_latency_of(&earlier);
            }
        }
    }

    /// Returns `None` if the measure cannot be judged in this step.
    pub(crate) fn values(&self, measure: Measure, tolerances: &Tolerances) -> Option<Values> {
        let both = |of_bucket: &dyn Fn(&Row, f64) -> Moments| {
            Some([self.canary.each(of_bucket)?, self.baseline.each(of_bucket)?])
        };
        let share = |kind| both(&|row, ended| Moments::of_share(row.count(kind), ended));
        let (errors, sides) = (tolerances.errors, [&self.canary, &self.baseline]);
        let ([canary, baseline], absolute, relative) = match measure {
            Measure::Latency | Measure::Tail if self.is_warming_up => return None,
            // How many long polls have ended depends on how long a step has run.
            Measure::Unanswered | Measure::Tail
                if self.borrowed && self.baseline.has_long_requests() =>
            {
                return None;
            }
            Measure::Errors => (sides.map(|side| side.sample.errors()), errors, 0.0),
            Measure::Latency => (sides.map(Side::latencies), tolerances.latency.ln_1p(), 0.0),
            Measure::Unanswered => {
                let (kind, millis) = self.patience();
                let unanswered = |row: &Row, ended: f64| {
                    let late = row.count(Kind::Abandoned) + row.slower_than(millis);
                    Moments::of_share(late + row.count(kind), ended + row.count(kind))
                };
                (both(&unanswered)?, errors, 0.25)
            }
            // A new version may rightly give a few more of these, but not many more.
            Measure::ClientErrors => (share(Kind::ClientError)?, 4.0 * errors, 0.5),
            Measure::Redirects => (share(Kind::Redirect)?, 20.0 * errors, 0.5),
            Measure::Empty => (share(Kind::Empty)?, 20.0 * errors, 0.5),
            Measure::Tail => {
                let millis = self.tail_millis(tolerances)?;
                (
                    both(&|row, _| Moments::of_share(row.slower_than(millis), row.timed()))?,
                    0.01,
                    0.25,
                )
            }
        };
        // Load differs between times.
        let factor = if self.borrowed { 2.0 } else { 1.0 };
        Some(Values { canary, baseline, absolute: factor * absolute, relative: factor * relative })
    }

    /// Returns which waiting requests count as unanswered, and after how many milliseconds.
    fn patience(&self) -> (Kind, f64) {
        if self.is_warming_up || self.baseline.slow() > NOTABLE * self.baseline.timed() {
            (Kind::LongOverdue, LONG_OVERDUE_AFTER.as_millis() as f64)
        } else {
            (Kind::Overdue, OVERDUE_AFTER.as_millis() as f64)
        }
    }

    /// The median over the buckets keeps a few heavy, slow users from hiding the canary's tail.
    fn tail_millis(&self, tolerances: &Tolerances) -> Option<f64> {
        let rows = self.baseline.outcomes.as_ref()?.0.iter();
        let mut quantiles =
            Vec::from_iter(rows.filter_map(|row| row.quantile_millis(TAIL_QUANTILE)));
        quantiles.sort_by(f64::total_cmp);
        let factor = (1.0 + 4.0 * tolerances.latency).max(2.0);
        Some(factor * quantiles.get(quantiles.len() / 2)? + TAIL_OFFSET_MILLIS)
    }
}
