//! Counts per version, and which of them the sidecar has yet to hear of.

use std::collections::BTreeMap;

use serin_routemap::feed::{Counts, VersionCounts};
use serin_routemap::{Decision, Router, USER_BUCKETS};

/// Where one request is counted.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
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
    pub(crate) fn slot(&mut self, decision: &Decision) -> Slot {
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
        Slot { fingerprint, bucket }
    }

    pub(crate) fn count(&mut self, slot: Slot, change: impl Fn(&mut Counts)) {
        let Some(entry) = self.entries.get_mut(&slot.fingerprint) else {
            return;
        };
        entry.unreported = true;
        change(&mut entry.counts.total);
        if let Some(bucket) = slot.bucket.and_then(|bucket| entry.counts.buckets.get_mut(bucket)) {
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
