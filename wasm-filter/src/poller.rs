//! The filter's side of the feed, apart from the host calls that carry it.

use prost::Message;
use serin_routemap::feed::{PROTOCOL, Poll, Update};
use serin_routemap::{ApplyError, Router};

use crate::Ticks;

pub(crate) const WAIT_MILLIS: u32 = 20_000;

/// The status given to a call that the host would not make, or that brought no answer.
pub(crate) const NO_ANSWER: u16 = 0;

/// How long a saved map, which may be a moment old, waits for the sidecar to confirm it.
const CONFIRM_WITHIN: Ticks = 2;

/// An update that was refused once is likely to be refused again, and full maps are big.
const PAUSE_AFTER_REFUSAL: Ticks = 4;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
    #[error("the sidecar is down or not ready")]
    Unavailable,
    #[error(
        "the feed refused this proxy's token, or it has none; give it the sidecar's feed token"
    )]
    Unauthorized,
    #[error("the feed answered {0}; is that the sidecar's --feed address?")]
    Unexpected(u16),
    #[error("cannot read the sidecar's map: {0}")]
    Unreadable(#[from] prost::DecodeError),
    #[error("cannot apply the sidecar's map: {0}")]
    Refused(#[from] ApplyError),
}

#[derive(Default)]
pub(crate) struct Poller {
    in_flight: bool,
    not_before: Ticks,
    answered: bool,
    confirmed: bool,
    problem: Option<String>,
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

    /// The poll to send, if one is due. [`Self::finish`] must follow it.
    pub(crate) fn start(&mut self, worker: &str, router: &Router, now: Ticks) -> Option<Poll> {
        if self.in_flight || now < self.not_before {
            return None;
        }
        self.in_flight = true;
        Some(Poll {
            protocol: PROTOCOL,
            worker: worker.to_owned(),
            applied: router.map(),
            problem: self.problem.clone(),
            wait_millis: if self.answered { WAIT_MILLIS } else { 0 },
        })
    }

    pub(crate) fn finish(
        &mut self,
        status: u16,
        body: &[u8],
        router: &mut Router,
        now: Ticks,
    ) -> Result<(), Trouble> {
        self.in_flight = false;
        self.answered = true;
        self.confirmed |= matches!(status, 200 | 204);
        match status {
            200 => {
                let outcome = apply(body, router);
                self.problem = outcome.as_ref().err().map(Trouble::to_string);
                if outcome.is_err() {
                    self.not_before = now + PAUSE_AFTER_REFUSAL;
                }
                outcome
            }
            204 => Ok(()),
            401 => {
                self.not_before = now + PAUSE_AFTER_REFUSAL;
                Err(Trouble::Unauthorized)
            }
            status => {
                self.not_before = now + 1;
                let absent = matches!(status, NO_ANSWER | 502..=504);
                Err(if absent { Trouble::Unavailable } else { Trouble::Unexpected(status) })
            }
        }
    }
}

fn apply(body: &[u8], router: &mut Router) -> Result<(), Trouble> {
    Ok(router.apply(Update::decode(body)?)?)
}

#[cfg(test)]
mod tests {
    use serin_routemap::feed::MapId;

    use super::*;

    const MAP: MapId = MapId { epoch: 1, sequence: 1 };

    fn with_map() -> Router {
        let mut router = Router::default();
        router.apply(Update::new(None, MAP, vec![])).unwrap();
        router
    }

    #[test]
    fn an_unreadable_map_is_told_of_until_a_good_one_comes() {
        let (mut poller, mut router) = (Poller::default(), with_map());
        assert!(matches!(
            poller.finish(200, b"<html>", &mut router, 0),
            Err(Trouble::Unreadable(_))
        ));
        assert_eq!(poller.start("w", &router, PAUSE_AFTER_REFUSAL - 1), None);

        let poll = poller.start("w", &router, PAUSE_AFTER_REFUSAL).unwrap();
        assert_eq!(poll.applied, Some(MAP));
        assert!(poll.problem.unwrap().contains("cannot read"));

        poller
            .finish(200, &with_map().to_update().unwrap().encode_to_vec(), &mut router, 9)
            .unwrap();
        assert_eq!(poller.start("w", &router, 9).unwrap().problem, None);
    }

    #[test]
    fn one_poll_is_out_at_a_time_and_a_failed_one_waits_a_tick() {
        let (mut poller, mut router) = (Poller::default(), Router::default());
        assert!(poller.start("w", &router, 0).is_some());
        assert!(poller.start("w", &router, 5).is_none());
        assert!(poller.finish(503, b"", &mut router, 5).is_err());
        assert!(poller.start("w", &router, 5).is_none());
        assert!(poller.start("w", &router, 6).is_some());
        assert!(!poller.trusts(&router, 6));
    }

    #[test]
    fn a_saved_map_is_used_once_the_sidecar_has_had_its_chance() {
        let (mut poller, mut router) = (Poller::default(), with_map());
        assert_eq!(poller.start("w", &router, 0).unwrap().wait_millis, 0);
        assert!(!poller.trusts(&router, 0) && poller.trusts(&router, CONFIRM_WITHIN));
        assert!(poller.finish(503, b"", &mut router, 0).is_err());
        assert!(poller.trusts(&router, 0) && !poller.is_confirmed());
        poller.finish(204, b"", &mut router, 1).unwrap();
        assert!(poller.is_confirmed());
    }
}
