//! Counts the requests that the filter has answered itself.

use std::collections::BTreeMap;

use serin_routemap::feed::{Reason, RefusalCount, Refusals};
use serin_routemap::{Refusal, Router};

/// Describes one refused request.
pub(crate) struct Refused {
    /// This is an app in the map, or empty. A client therefore cannot add names to the counts.
    app: String,
    reason: Reason,
    pub(crate) status: u16,
    /// This is the value of `X-Serin-Reason`.
    pub(crate) cause: String,
}

impl Refused {
    /// Describes a 503.
    #[cold]
    pub(crate) fn new(app: &str, reason: Reason, cause: &str) -> Self {
        Self { app: app.to_owned(), reason, status: 503, cause: cause.to_owned() }
    }

    #[cold]
    pub(crate) fn by_map(app: &str, why: Refusal) -> Self {
        Self { status: why.status(), ..Self::new(app, why.into(), &why.to_string()) }
    }
}

#[derive(Default)]
pub(crate) struct RefusalTally {
    totals: BTreeMap<(String, Reason), u64>,
    unreported: bool,
}

impl RefusalTally {
    pub(crate) fn count(&mut self, refused: &Refused) {
        *self.totals.entry((refused.app.clone(), refused.reason)).or_default() += 1;
        self.unreported = true;
    }

    /// Returns all the totals if any has grown since the last call, and none otherwise.
    pub(crate) fn take_unreported(&mut self, router: &Router) -> Refusals {
        let mut refusals = Refusals::default();
        if std::mem::take(&mut self.unreported) {
            self.totals.retain(|(app, _), _| app.is_empty() || router.has_app(app));
            refusals.totals.extend(self.totals.iter().map(|((app, reason), requests)| {
                RefusalCount::new(app.clone(), *reason, *requests)
            }));
        }
        refusals
    }

    pub(crate) fn report_all_again(&mut self) {
        self.unreported = true;
    }
}
