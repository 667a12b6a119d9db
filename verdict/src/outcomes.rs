//! What a [`Sample`](crate::Sample) leaves out: the ways other than an error in which a request can go badly.

use serde::{Deserialize, Serialize};
use serin_routemap::USER_BUCKETS;
use serin_routemap::feed::{BucketCounts, LATENCY_BOUNDS_MICROS};

/// The outcomes of one side's requests, for each bucket of users.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcomes(pub(crate) [Row; USER_BUCKETS]);

/// What a [`Row`] counts. [`BucketCounts`] says what each means.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Abandoned,
    ClientError,
    Redirect,
    Empty,
    Overdue,
    LongOverdue,
}

/// The count of each [`Kind`], and the latency histogram as pairs of a bin and its count. Most
/// bins are empty, and a rollout's record keeps a row for each bucket of each step.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Row([u64; 6], Vec<(usize, u64)>);

impl Outcomes {
    pub(crate) fn record(&mut self, bucket: usize, more: &BucketCounts) {
        let BucketCounts {
            abandoned, client_errors, redirects, empty, overdue, long_overdue, ..
        } = *more;
        let Some(row) = self.0.get_mut(bucket) else { return };
        let bins = more.counts.latency.iter().copied().enumerate();
        row.add([abandoned, client_errors, redirects, empty, overdue, long_overdue], bins);
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, more)| own.add(more.0, more.bins()));
    }

    /// Forgets the latency of the requests that `earlier` had counted.
    pub(crate) fn discard_latency_of(&mut self, earlier: &Self) {
        for (own, earlier) in self.0.iter_mut().zip(&earlier.0) {
            for (bin, count) in &mut own.1 {
                *count = count
                    .saturating_sub(earlier.bins().find(|it| it.0 == *bin).map_or(0, |it| it.1));
            }
            own.1.retain(|(_, count)| *count > 0);
        }
    }

    pub(crate) fn total(&self, of_row: impl Fn(&Row) -> f64) -> f64 {
        self.0.iter().map(of_row).sum()
    }
}

impl Row {
    fn add(&mut self, counts: [u64; 6], bins: impl Iterator<Item = (usize, u64)>) {
        self.0.iter_mut().zip(counts).for_each(|(own, more)| *own = own.saturating_add(more));
        for (bin, count) in
            bins.filter(|(bin, count)| *count > 0 && *bin <= LATENCY_BOUNDS_MICROS.len())
        {
            match self.1.binary_search_by_key(&bin, |it| it.0) {
                Ok(at) => self.1[at].1 = self.1[at].1.saturating_add(count),
                Err(at) => self.1.insert(at, (bin, count)),
            }
        }
    }

    pub(crate) fn count(&self, kind: Kind) -> f64 {
        self.0[kind as usize] as f64
    }

    pub(crate) fn bins(&self) -> impl Iterator<Item = (usize, u64)> {
        self.1.iter().copied()
    }

    /// Returns the number of responses whose latency is known.
    pub(crate) fn timed(&self) -> f64 {
        self.slower_than(0.0)
    }

    pub(crate) fn slower_than(&self, millis: f64) -> f64 {
        self.bins()
            .filter(|(bin, _)| middle_millis(*bin) > millis)
            .map(|(_, count)| count as f64)
            .sum()
    }

    /// Returns the latency that this fraction of the responses does not exceed.
    pub(crate) fn quantile_millis(&self, fraction: f64) -> Option<f64> {
        let mut left = fraction * self.timed();
        let found = self.bins().find(|(_, count)| {
            left -= *count as f64;
            left <= 0.0
        });
        found.map(|(bin, _)| middle_millis(bin))
    }
}

/// Returns the geometric middle of a bin of the latency histogram.
pub(crate) fn middle_millis(bin: usize) -> f64 {
    let bound = |at: usize| LATENCY_BOUNDS_MICROS[at.min(LATENCY_BOUNDS_MICROS.len() - 1)] as f64;
    (bound(bin.saturating_sub(1)) * bound(bin)).sqrt() / 1e3
}
