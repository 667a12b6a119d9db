//! The traffic of each version, summed over all filters. The caller supplies the time.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serin_routemap::feed::{Counts, VersionOutcomes};
use serin_routing::routes::Routes;

use super::sums::{add, add_outcomes};

pub(crate) const SLOT_SECONDS: u64 = 2;
pub(crate) const KEPT_SECONDS: u64 = 300;

/// A filter reports this often, so a report holds the requests of this much time before it.
const REPORT_EVERY: Duration = Duration::from_millis(500);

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
        // A report that spans two slots is shared between them, or a steady rate would seem to vary.
        let into_slot =
            now.duration_since(UNIX_EPOCH + Duration::from_secs(at)).unwrap_or_default();
        let part = into_slot.div_duration_f64(REPORT_EVERY).min(1.0);
        let counts = [more.requests, more.errors];
        let later = counts.map(|count| ((count as f64 * part) as u64).min(count));
        series
            .add_to_slot(at.saturating_sub(SLOT_SECONDS), [0, 1].map(|it| counts[it] - later[it]));
        series.add_to_slot(at, later);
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
    fn add_to_slot(&mut self, at: u64, [requests, errors]: [u64; 2]) {
        let position = match self.slots.binary_search_by_key(&at, |slot| slot.at) {
            Ok(position) => position,
            Err(_) if requests == 0 && errors == 0 => return,
            Err(position) => {
                self.slots.insert(position, Slot { at, ..Slot::default() });
                position
            }
        };
        let slot = &mut self.slots[position];
        slot.requests = slot.requests.saturating_add(requests);
        slot.errors = slot.errors.saturating_add(errors);
    }

    /// Returns the sum over the last [`WINDOW_SECONDS`] that have been reported whole.
    pub(crate) fn recent_total(&self, now: SystemTime) -> Slot {
        let end = slot_of(now - REPORT_EVERY);
        let at = end.saturating_sub(WINDOW_SECONDS);
        let whole = self.slots.iter().rev().skip_while(|slot| slot.at >= end);
        let recent = whole.take_while(|slot| slot.at >= at);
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
        assert_eq!(series.recent_total(at(411)).requests, 0);
    }

    #[test]
    fn a_steady_rate_reads_the_same_at_every_moment() {
        let (mut traffic, start) = (Traffic::default(), UNIX_EPOCH + Duration::from_secs(1000));
        // A host's timer is always a little late.
        for now in (0..400).map(|report| start + Duration::from_millis(510) * report) {
            let counts = Counts { requests: 51, ..Counts::default() };
            traffic.add("web", "v1", &counts, &VersionOutcomes::default(), now);
            for later in [0, 250, 500].map(|millis| now + Duration::from_millis(millis)) {
                let requests = traffic.of("web", "v1").unwrap().recent_total(later).requests;
                let is_warm = later > start + Duration::from_secs(15);
                assert!(!is_warm || (995..=1005).contains(&requests), "{requests}");
            }
        }
    }
}
