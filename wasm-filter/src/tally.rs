//! Counts requests for each version, and tracks which counts the sidecar has not received yet.

use std::collections::BTreeMap;

use serin_routemap::feed::{Counts, VersionCounts};
use serin_routemap::{Decision, Router, USER_BUCKETS};

/// Identifies the counters that one request adds to.
#[derive(Clone, Copy)]
pub(crate) struct CounterKey {
    fingerprint: u64,
    bucket: Option<usize>,
}

struct Entry {
    counts: VersionCounts,
    unreported: bool,
}

#[derive(Default)]
pub(crate) struct Tally {
    entries: BTreeMap<u64, Entry>,
}

impl Tally {
    pub(crate) fn counter_key(&mut self, decision: &Decision) -> CounterKey {
        let fingerprint = decision.fingerprint();
        let entry = self.entries.entry(fingerprint).or_insert_with(|| {
            let (app, version) = (decision.app().into(), decision.version().into());
            Entry {
                counts: VersionCounts { app, version, ..Default::default() },
                unreported: false,
            }
        });
        let bucket = decision.settings().count_buckets.then(|| decision.bucket());
        entry.counts.buckets.resize_with(bucket.map_or(0, |_| USER_BUCKETS), Counts::default);
        CounterKey { fingerprint, bucket }
    }

    pub(crate) fn count(&mut self, counter_key: CounterKey, change: impl Fn(&mut Counts)) {
        let Some(entry) = self.entries.get_mut(&counter_key.fingerprint) else {
            return;
        };
        entry.unreported = true;
        change(&mut entry.counts.total);
        if let Some(bucket) =
            counter_key.bucket.and_then(|bucket| entry.counts.buckets.get_mut(bucket))
        {
            change(bucket);
        }
    }

    pub(crate) fn take_unreported(&mut self) -> Vec<VersionCounts> {
        let unreported =
            |entry: &mut Entry| std::mem::take(&mut entry.unreported).then(|| entry.counts.clone());
        self.entries.values_mut().filter_map(unreported).collect()
    }

    pub(crate) fn report_all_again(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.unreported = true);
    }

    pub(crate) fn forget_removed(&mut self, router: &Router) {
        self.entries
            .retain(|_, entry| router.has_version(&entry.counts.app, &entry.counts.version));
    }
}
