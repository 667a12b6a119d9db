//! Follows one routed request to its end, for its version's counts and its instances' health.

use std::time::Duration;

use serin_routemap::host::direct::Event;
use serin_routemap::host::property::{CLIENT_LEFT_FLAGS, CONNECT_FAILURE_FLAG, CUT_FLAGS};

use crate::Ticks;
use crate::balance::{Balancer, Tries};
use crate::response::{Outcome, Response, Rest};
use crate::tally::CounterKey;
use crate::versions::{SharedVersion, Version};

pub(crate) struct Flight {
    pub(crate) version: SharedVersion,
    /// This is empty if Envoy chooses the instance.
    pub(crate) tries: Tries,
    /// If true, the request counts towards its app's `maxRequests`.
    pub(crate) is_limited: bool,
    key: CounterKey,
    started: Duration,
    attempts: u8,
    /// This is `None` until the response begins.
    rest: Option<Rest>,
}

impl Flight {
    pub(crate) fn new(
        version: SharedVersion,
        tries: Tries,
        key: CounterKey,
        started: Duration,
        is_limited: bool,
    ) -> Self {
        Self { version, tries, is_limited, key, started, attempts: 0, rest: None }
    }

    pub(crate) fn is_in_a_step(&self) -> bool {
        self.key.is_in_a_step()
    }

    pub(crate) fn has_response(&self) -> bool {
        self.rest.is_some()
    }

    /// Returns whether the response has begun, and may still break off or end in an error.
    pub(crate) fn awaits_more(&self) -> bool {
        self.rest.is_some_and(|rest| rest != Rest::Nothing)
    }

    /// Counts the response now and not at its end, so that a long stream does not count as slow.
    pub(crate) fn respond(&mut self, event: &Event, response: &Response, now: Ticks) {
        if self.has_response() {
            return;
        }
        let Version { balancer, tally, .. } = &mut *self.version.borrow_mut();
        (self.attempts, self.rest) = (event.attempts, Some(Rest::Nothing));
        // The request went to no instance: it was only logged, or answered from a cache.
        if event.attempts == 0 {
            return balancer.abandoned(&self.tries, 0, now);
        }
        let has_failed = response.outcome == Outcome::ServerError;
        let last_failed = has_failed && u64::from(event.flags) & CONNECT_FAILURE_FLAG != 0;
        let failures = u64::from(event.attempts - 1) + u64::from(last_failed);
        tally.counters(self.key).response(
            response,
            event.at.saturating_sub(self.started),
            failures,
        );
        balancer.answered(&self.tries, event.attempts, has_failed, now);
        if response.rest == Rest::Nothing {
            balancer.concluded(&self.tries, event.attempts, has_failed, now);
        }
        self.rest = Some(response.rest);
    }

    pub(crate) fn end(&mut self, event: &Event, now: Ticks) {
        let Version { balancer, tally, .. } = &mut *self.version.borrow_mut();
        let mut counters = tally.counters(self.key);
        let has = |flags: u64| u64::from(event.flags) & flags != 0;
        match (self.rest, event.grpc_status.map(Outcome::of_grpc)) {
            (None, _) => {
                self.attempts = event.attempts;
                balancer.abandoned(&self.tries, event.attempts, now);
                // A client that gave up still counts, or a version that hangs would look idle.
                if let Some(failures) = event.attempts.checked_sub(1) {
                    counters.abandoned(event.at.saturating_sub(self.started), failures.into());
                }
            }
            (Some(Rest::Nothing), _) => {}
            (Some(_), Some(outcome)) => {
                counters.trailers(outcome);
                balancer.concluded(
                    &self.tries,
                    self.attempts,
                    outcome == Outcome::ServerError,
                    now,
                );
            }
            (Some(rest), None) => {
                let is_cut =
                    has(CUT_FLAGS) || (rest == Rest::GrpcStatus && !has(CLIENT_LEFT_FLAGS));
                if is_cut {
                    counters.cut();
                } else if rest == Rest::KnownBody && has(CLIENT_LEFT_FLAGS) {
                    counters.left_early();
                }
                balancer.concluded(&self.tries, self.attempts, is_cut, now);
            }
        }
        counters.end();
        Balancer::ended(&self.tries, self.attempts);
    }
}
