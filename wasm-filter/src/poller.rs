//! The filter's side of the feed, apart from the host calls that carry it.

use serin_routemap::Router;
use serin_routemap::feed::{MAP_WANTED, PROTOCOL, Poll};

use crate::Ticks;
use crate::map::{BadUpdate, Map};

pub(crate) const WAIT_MILLIS: u32 = 20_000;

/// The status given to a call that the host would not make, or that brought no answer.
pub(crate) const NO_ANSWER: u16 = 0;

/// How long a saved map, which may be a moment old, waits for the sidecar to confirm it.
const CONFIRM_WITHIN: Ticks = 2;

/// An update that was refused once is likely to be refused again, and full maps are big.
const PAUSE_AFTER_REFUSAL: Ticks = 4;

#[derive(Debug, thiserror::Error)]
pub(crate) enum FeedError {
    #[error("the sidecar is down or not ready")]
    Unavailable,
    #[error(
        "the feed refused this proxy's token, or it has none; give it the sidecar's feed token"
    )]
    Unauthorized,
    #[error("the feed answered {0}; is that the sidecar's --feed address?")]
    Unexpected(u16),
    #[error(transparent)]
    BadUpdate(#[from] BadUpdate),
}

#[derive(Default)]
pub(crate) struct Poller {
    in_flight: bool,
    not_before: Ticks,
    answered: bool,
    confirmed: bool,
    problem: Option<String>,
    map_wanted: bool,
}

/// What to send to the sidecar next.
#[derive(Debug, PartialEq)]
pub(crate) enum Call {
    Poll(Poll),
    /// The applied map, for a sidecar that has restarted.
    Map,
}

impl Poller {
    /// Whether requests may be decided by the router's map.
    pub(crate) fn trusts(&self, router: &Router, now: Ticks) -> bool {
        router.map().is_some() && (self.answered || now >= CONFIRM_WITHIN)
    }

    /// Whether the sidecar has ever sent this instance a map, or agreed with the one that it has.
    pub(crate) fn is_confirmed(&self) -> bool {
        self.confirmed
    }

    /// The call to make, if one is due. [`Self::finish`] must follow it.
    pub(crate) fn start(&mut self, worker: &str, router: &Router, now: Ticks) -> Option<Call> {
        if self.in_flight || now < self.not_before {
            return None;
        }
        self.in_flight = true;
        if std::mem::take(&mut self.map_wanted) {
            return Some(Call::Map);
        }
        Some(Call::Poll(Poll {
            protocol: PROTOCOL,
            worker: worker.to_owned(),
            applied: router.map(),
            problem: self.problem.clone(),
            wait_millis: if self.answered { WAIT_MILLIS } else { 0 },
        }))
    }

    pub(crate) fn finish(
        &mut self,
        status: u16,
        body: &[u8],
        map: &mut Map,
        now: Ticks,
    ) -> Result<(), FeedError> {
        self.in_flight = false;
        self.answered = true;
        self.confirmed |= matches!(status, 200 | 204);
        match status {
            200 => {
                let outcome = map.apply(body).map_err(FeedError::from);
                self.problem = outcome.as_ref().err().map(FeedError::to_string);
                if outcome.is_err() {
                    self.not_before = now + PAUSE_AFTER_REFUSAL;
                }
                outcome
            }
            204 => Ok(()),
            MAP_WANTED => {
                self.map_wanted = true;
                Ok(())
            }
            401 => {
                self.not_before = now + PAUSE_AFTER_REFUSAL;
                Err(FeedError::Unauthorized)
            }
            status => {
                self.not_before = now + 1;
                let absent = matches!(status, NO_ANSWER | 502..=504);
                Err(if absent { FeedError::Unavailable } else { FeedError::Unexpected(status) })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use serin_routemap::feed::{MapId, Update};

    use super::*;

    const MAP: MapId = MapId { epoch: 1, sequence: 1 };

    fn with_map() -> Map {
        let mut map = Map::default();
        map.apply(&Update::new(None, MAP, vec![]).encode_to_vec()).unwrap();
        map
    }

    fn poll(poller: &mut Poller, map: &Map, now: Ticks) -> Poll {
        match poller.start("w", &map.router, now) {
            Some(Call::Poll(poll)) => poll,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn an_unreadable_map_is_reported_until_a_good_one_comes() {
        let (mut poller, mut map) = (Poller::default(), with_map());
        assert!(matches!(
            poller.finish(200, b"<html>", &mut map, 0),
            Err(FeedError::BadUpdate(BadUpdate::Unreadable(_)))
        ));
        assert_eq!(poller.start("w", &map.router, PAUSE_AFTER_REFUSAL - 1), None);

        let first = poll(&mut poller, &map, PAUSE_AFTER_REFUSAL);
        assert_eq!(first.applied, Some(MAP));
        assert!(first.problem.unwrap().contains("cannot read"));

        poller.finish(200, &with_map().encode().unwrap(), &mut map, 9).unwrap();
        assert_eq!(poll(&mut poller, &map, 9).problem, None);
    }

    #[test]
    fn one_poll_is_out_at_a_time_and_a_failed_one_waits_a_tick() {
        let (mut poller, mut map) = (Poller::default(), Map::default());
        assert!(poller.start("w", &map.router, 0).is_some());
        assert!(poller.start("w", &map.router, 5).is_none());
        assert!(poller.finish(503, b"", &mut map, 5).is_err());
        assert!(poller.start("w", &map.router, 5).is_none());
        assert!(poller.start("w", &map.router, 6).is_some());
        assert!(!poller.trusts(&map.router, 6));
    }

    #[test]
    fn a_saved_map_is_used_once_the_sidecar_has_had_its_chance() {
        let (mut poller, mut map) = (Poller::default(), with_map());
        assert_eq!(poll(&mut poller, &map, 0).wait_millis, 0);
        assert!(!poller.trusts(&map.router, 0) && poller.trusts(&map.router, CONFIRM_WITHIN));
        assert!(poller.finish(503, b"", &mut map, 0).is_err());
        assert!(poller.trusts(&map.router, 0) && !poller.is_confirmed());
        poller.finish(204, b"", &mut map, 1).unwrap();
        assert!(poller.is_confirmed());
    }

    #[test]
    fn a_map_that_is_asked_for_is_sent_once_in_place_of_a_poll() {
        let (mut poller, mut map) = (Poller::default(), with_map());
        poller.finish(MAP_WANTED, b"", &mut map, 0).unwrap();
        assert_eq!(poller.start("w", &map.router, 0), Some(Call::Map));
        poller.finish(204, b"", &mut map, 0).unwrap();
        assert_eq!(poll(&mut poller, &map, 0).applied, Some(MAP));
    }
}
