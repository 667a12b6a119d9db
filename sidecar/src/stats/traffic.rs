//! The traffic of each version, summed over all filters. The caller supplies the time.

use std::collections::{BTreeMap, VecDeque};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serin_routemap::feed::{Counts, VersionOutcomes};
use serin_routing::routes::Routes;

use super::sums::{add, add_outcomes};

pub(crate) const SLOT_SECONDS: u64 = 2;
const KEPT_SECONDS: u64 = 300;

/// The window for recent traffic. It is short, so that the measured split soon follows a change.
pub(crate) const WINDOW_SECONDS: u64 = 10;

#[derive(Default)]
pub(crate) struct Traffic(BTreeMap<String, BTreeMap<String, Series>>);

#[derive(Default)]
pub(crate) struct Series {
    /// The total since the sidecar started. It never falls, even as filters come and go.
    pub(crate) total: Counts,
    pub(crate) outcomes: VersionOutcomes,
    /// The time slots that had traffic, oldest first.
    slots: VecDeque<Slot>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Slot {
    /// The slot's start, in seconds since 1970.
    at: u64,
    pub(crate) requests: u64,
    pub(crate) errors: u64,
}

impl Traffic {
    pub(super) fn add(
        &mut self,
        app: &str,
        version: &str,
        more: &Counts,
        outcomes: &VersionOutcomes,
        now: SystemTime,
    ) {
        let series =
            self.0.entry(app.to_owned()).or_default().entry(version.to_owned()).or_default();
        add(&mut series.total, more);
        add_outcomes(&mut series.outcomes, outcomes);
        let at = slot_of(now);
        series.slots.retain(|slot| slot.at + KEPT_SECONDS > at);
        if series.slots.back().is_none_or(|last| last.at != at) {
            series.slots.push_back(Slot { at, ..Slot::default() });
        }
        if let Some(slot) = series.slots.back_mut() {
            slot.requests = slot.requests.saturating_add(more.requests);
            slot.errors = slot.errors.saturating_add(more.errors);
        }
    }

    pub(super) fn forget_removed(&mut self, routes: &Routes) {
        self.0.retain(|app, versions| {
            versions.retain(|version, _| routes.has_version(app, version));
            !versions.is_empty()
        });
    }

    pub(crate) fn of(&self, app: &str, version: &str) -> Option<&Series> {
        self.0.get(app)?.get(version)
    }
}

impl Series {
    /// Returns the sum over the last [`WINDOW_SECONDS`].
    pub(crate) fn recent_total(&self, now: SystemTime) -> Slot {
        let at = slot_of(now).saturating_sub(WINDOW_SECONDS);
        let recent = self.slots.iter().rev().take_while(|slot| slot.at > at);
        recent.fold(Slot { at, ..Slot::default() }, |sum, slot| Slot {
            requests: sum.requests.saturating_add(slot.requests),
            errors: sum.errors.saturating_add(slot.errors),
            ..sum
        })
    }

    pub(crate) fn slots(&self) -> Vec<Slot> {
        self.slots.iter().copied().collect()
    }
}

pub(crate) fn slot_of(time: SystemTime) -> u64 {
    let seconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    seconds - seconds % SLOT_SECONDS
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_window_forgets_and_the_total_does_not() {
        let (mut traffic, at) =
            (Traffic::default(), |s: u64| UNIX_EPOCH + Duration::from_secs(1000 + s));
        for second in 0..400 {
            traffic.add(
                "web",
                "v1",
                &Counts { requests: 3, errors: 1, ..Counts::default() },
                &VersionOutcomes::default(),
                at(second),
            );
        }
        let series = traffic.of("web", "v1").unwrap();
        assert_eq!((series.total.requests, series.slots().len()), (1200, 150));
        assert_eq!(
            (series.recent_total(at(399)).requests, series.recent_total(at(399)).errors),
            (30, 10)
        );
        assert_eq!(series.recent_total(at(410)).requests, 0);
    }
}
