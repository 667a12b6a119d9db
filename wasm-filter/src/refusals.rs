//! Counts the requests that the filter has answered itself.

use std::collections::BTreeMap;

use serin_routemap::Router;
use serin_routemap::feed::{Reason, RefusalCount, Refusals};

/// Describes one refused request.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Refused {
    /// This is an app in the map, or empty. A client therefore cannot add names to the counts.
    pub(crate) app: String,
    pub(crate) reason: Reason,
}

#[derive(Default)]
pub(crate) struct RefusalTally {
    totals: BTreeMap<Refused, u64>,
    unreported: bool,
}

impl RefusalTally {
    pub(crate) fn count(&mut self, refused: Refused) {
        *self.totals.entry(refused).or_default() += 1;
        self.unreported = true;
    }

    /// Returns all the totals if any has grown since the last call, and none otherwise.
    pub(crate) fn take_unreported(&mut self, router: &Router) -> Refusals {
        let mut refusals = Refusals::default();
        if std::mem::take(&mut self.unreported) {
            self.totals.retain(|refused, _| refused.app.is_empty() || router.has_app(&refused.app));
            refusals.totals.extend(self.totals.iter().map(|(refused, requests)| {
                RefusalCount::new(refused.app.clone(), refused.reason, *requests)
            }));
        }
        refusals
    }

    pub(crate) fn report_all_again(&mut self) {
        self.unreported = true;
    }
}
