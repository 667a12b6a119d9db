//! Adds counts up, and finds what a filter has counted between two of its reports.

use serin_routemap::feed::{BucketCounts, CopyOutcome, Counts, VersionOutcomes};

/// The classes of status, from 1xx to 5xx.
pub(crate) const STATUS_CLASSES: usize = 5;

pub(crate) fn add(sum: &mut Counts, more: &Counts) {
    *sum = combine(sum, more, u64::saturating_add);
}

/// Returns what a filter has counted between two of its reports.
pub(crate) fn growth(old: &Counts, new: &Counts) -> Counts {
    // The counts restart for a version that was removed and added again.
    if new.requests < old.requests { new.clone() } else { combine(new, old, u64::saturating_sub) }
}

fn combine(one: &Counts, other: &Counts, by: fn(u64, u64) -> u64) -> Counts {
    let buckets = one.latency.len().max(other.latency.len());
    let buckets = buckets.min(serin_routemap::feed::LATENCY_BOUNDS_MICROS.len() + 1);
    let bucket = |counts: &Counts, at: usize| counts.latency.get(at).copied().unwrap_or(0);
    Counts {
        requests: by(one.requests, other.requests),
        errors: by(one.errors, other.errors),
        connect_failures: by(one.connect_failures, other.connect_failures),
        latency: (0..buckets).map(|at| by(bucket(one, at), bucket(other, at))).collect(),
        latency_sum_micros: by(one.latency_sum_micros, other.latency_sum_micros),
    }
}

pub(super) fn add_outcomes(sum: &mut VersionOutcomes, more: &VersionOutcomes) {
    *sum = combine_outcomes(sum, more, u64::saturating_add);
}

/// Like [`growth`]. The requests that are in flight or overdue are no totals, and are left out.
pub(crate) fn growth_of_outcomes(old: &VersionOutcomes, new: &VersionOutcomes) -> VersionOutcomes {
    // The counts restart for a version that was removed and added again.
    let since = |new: u64, old| new.checked_sub(old).unwrap_or(new);
    let (mut more, nothing) = (combine_outcomes(new, old, since), BucketCounts::default());
    let earlier =
        old.buckets.iter().filter(|_| old.step == new.step).chain(std::iter::repeat(&nothing));
    more.step = new.step;
    more.buckets.extend(new.buckets.iter().zip(earlier).map(|(new, old)| {
        let mut bucket = BucketCounts::from(growth(&old.counts, &new.counts));
        bucket.abandoned = since(new.abandoned, old.abandoned);
        bucket.client_errors = since(new.client_errors, old.client_errors);
        bucket.redirects = since(new.redirects, old.redirects);
        bucket.empty = since(new.empty, old.empty);
        bucket.diverted = since(new.diverted, old.diverted);
        bucket
    }));
    more
}

fn combine_outcomes(
    one: &VersionOutcomes,
    other: &VersionOutcomes,
    by: fn(u64, u64) -> u64,
) -> VersionOutcomes {
    let lists = |length: usize, one: &[u64], other: &[u64]| {
        let item = |list: &[u64], at: usize| list.get(at).copied().unwrap_or(0);
        (0..length).map(|at| by(item(one, at), item(other, at))).collect()
    };
    let mut combined = VersionOutcomes::default();
    combined.classes = lists(STATUS_CLASSES, &one.classes, &other.classes);
    let has_copies = !one.copies.is_empty() || !other.copies.is_empty();
    let outcomes = if has_copies { CopyOutcome::ALL.len() } else { 0 };
    combined.copies = lists(outcomes, &one.copies, &other.copies);
    (combined.cut, combined.abandoned) =
        (by(one.cut, other.cut), by(one.abandoned, other.abandoned));
    combined
}
