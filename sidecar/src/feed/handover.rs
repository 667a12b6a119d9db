//! Decides what to do when a filter's map is from an earlier run. It does no I/O, and the caller
//! supplies the time.
//!
//! That map may be newer than anything on disk, and may be the only record of a hold. The sidecar
//! therefore restores from it before replacing it.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serin_routemap::feed::MapId;
use serin_routing::routes::Routes;

/// How long after the source first answers the sidecar still asks for a filter's map. A map seen
/// after that comes from a proxy that was cut off, and this run has better data by then.
const OPEN_FOR: Duration = Duration::from_secs(60);

/// How long a filter has to send its map before another is asked. Maps are large, so only one
/// filter is asked at a time.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// The limit on unanswered requests, so that a map that never arrives cannot delay updates for
/// long.
const MAX_UNANSWERED: usize = 3;

/// An epoch below this is its run's start time in microseconds. The first release chose epochs at
/// random, and almost all of those are above it.
const LATEST_TIMED_EPOCH: u64 = 1 << 53;

#[derive(Default)]
pub(super) struct Handover {
    /// The latest map of an earlier run that the pipeline has been given.
    received: Option<MapId>,
    asked_at: Option<Instant>,
    unanswered: usize,
    source_answered_at: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Send the filter this run's map.
    Replace,
    AskForMap,
    /// Wait, because the pipeline already has this map or another filter has been asked for one.
    Wait,
    /// Leave the filter's map in place: it cannot be handed over, and this run's may be worse.
    Keep,
}

impl Handover {
    /// Returns an epoch for this run that follows the received map's, even if the clock went back.
    pub(super) fn epoch(&self, now: SystemTime) -> u64 {
        let micros = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let earlier =
            self.received.map(|map| map.epoch).filter(|epoch| *epoch < LATEST_TIMED_EPOCH);
        micros.max(earlier.map_or(0, |epoch| epoch + 1))
    }

    pub(super) fn published(&mut self, routes: &Routes, now: Instant) {
        if routes.saved_as.is_none() && !routes.doubtfully_empty {
            self.source_answered_at.get_or_insert(now);
        }
    }

    /// Records a received map, and returns whether it is newer than any received before.
    pub(super) fn receive(&mut self, map: MapId) -> bool {
        (self.asked_at, self.unanswered) = (None, 0);
        let is_news = is_later(map, self.received);
        self.received = if is_news { Some(map) } else { self.received };
        is_news
    }

    /// Decides what to do about a filter whose map, `applied`, is from an earlier run. `routes` are
    /// this run's routes, if it has any yet.
    pub(super) fn step(
        &mut self,
        applied: MapId,
        returns_map: bool,
        routes: Option<&Routes>,
        now: Instant,
    ) -> Step {
        let is_closed = self.source_answered_at.is_some_and(|at| now > at + OPEN_FOR);
        if is_closed || routes.is_some_and(|routes| !is_later(applied, routes.earlier)) {
            return Step::Replace;
        }
        let is_asking = self.asked_at.is_some_and(|at| now < at + ANSWER_WITHIN);
        if !is_later(applied, self.received) || (returns_map && is_asking) {
            return Step::Wait;
        }
        if returns_map && self.unanswered < MAX_UNANSWERED {
            (self.asked_at, self.unanswered) = (Some(now), self.unanswered + 1);
            return Step::AskForMap;
        }
        match routes {
            Some(routes) if routes.saved_as.is_some() || routes.doubtfully_empty => Step::Keep,
            _ => Step::Replace,
        }
    }
}

/// Whether `map` is newer than `than`. If their epochs cannot be compared, it counts as newer.
fn is_later(map: MapId, than: Option<MapId>) -> bool {
    than.is_none_or(|than| {
        let are_timed = map.epoch.max(than.epoch) < LATEST_TIMED_EPOCH;
        let are_comparable = are_timed || map.epoch == than.epoch;
        !are_comparable || (map.epoch, map.sequence) > (than.epoch, than.sequence)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAVED: MapId = MapId { epoch: 20, sequence: 5 };

    fn serving_saved() -> (Handover, Routes) {
        let mut handover = Handover::default();
        handover.receive(SAVED);
        (handover, Routes { saved_as: Some(SAVED), earlier: Some(SAVED), ..Routes::default() })
    }

    #[test]
    fn saved_routes_replace_only_a_map_that_is_known_to_be_no_later() {
        for ((epoch, sequence), step) in [
            ((20, 5), Step::Replace),
            ((20, 4), Step::Replace),
            ((19, 9), Step::Replace),
            ((20, 6), Step::Keep),
            ((21, 1), Step::Keep),
            ((u64::MAX, 1), Step::Keep),
        ] {
            let (mut handover, routes) = serving_saved();
            let applied = MapId { epoch, sequence };
            assert_eq!(handover.step(applied, false, Some(&routes), Instant::now()), step);
        }
    }

    #[test]
    fn a_later_map_is_asked_for_once_and_replaced_when_the_routes_follow_it() {
        let ((mut handover, routes), now) = (serving_saved(), Instant::now());
        let later = MapId { epoch: 21, sequence: 1 };
        assert_eq!(handover.step(later, true, Some(&routes), now), Step::AskForMap);
        assert_eq!(handover.step(later, true, Some(&routes), now), Step::Wait);
        assert!(handover.receive(later) && !handover.receive(later));
        assert_eq!(handover.step(later, true, Some(&routes), now + OPEN_FOR), Step::Wait);
        let routes = Routes { earlier: Some(later), ..routes };
        assert_eq!(handover.step(later, true, Some(&routes), now), Step::Replace);
        assert_eq!(handover.epoch(UNIX_EPOCH), 22);
    }

    #[test]
    fn a_map_that_never_arrives_or_comes_late_delays_no_change_for_long() {
        let (mut handover, routes, start) =
            (Handover::default(), Routes::default(), Instant::now());
        handover.published(&routes, start);
        let steps = [0, 1, 2, 3]
            .map(|n| handover.step(SAVED, true, Some(&routes), start + ANSWER_WITHIN * n));
        assert_eq!(steps, [Step::AskForMap, Step::AskForMap, Step::AskForMap, Step::Replace]);

        handover.unanswered = 0;
        assert_eq!(handover.step(SAVED, true, Some(&routes), start + OPEN_FOR * 2), Step::Replace);
    }
}
