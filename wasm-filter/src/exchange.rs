//! Follows one request from its headers to its response, and counts it.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, MapType};
use serin_routemap::host::property;

use crate::config::Steer;
use crate::envoy::AttemptCounter;
use crate::refusals::Refused;
use crate::response::{Outcome, Response, Rest, grpc_outcome};
use crate::tally::CounterKey;
use crate::worker::{InFlight, Worker, refuse_without_map};
use crate::{host, raw};

enum Stage {
    /// The request has not begun, or there is nothing more to count.
    Idle,
    Waiting,
    Sent(InFlight),
    Refused(Refused),
    /// The response has begun and is counted, but it may still break off or end in an error.
    Answered(CounterKey, Rest),
}

pub(crate) struct Exchange {
    id: u32,
    worker: Rc<RefCell<Worker>>,
    stage: Stage,
}

impl Exchange {
    pub(crate) fn new(id: u32, worker: Rc<RefCell<Worker>>) -> Self {
        Self { id, worker, stage: Stage::Idle }
    }

    /// Returns the request if it was sent upstream. If it was refused, this counts the refusal.
    fn take_in_flight(&mut self) -> Option<InFlight> {
        let outcome = match std::mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Sent(in_flight) => Ok(in_flight),
            Stage::Refused(refused) => Err(refused),
            Stage::Waiting => {
                let mut worker = self.worker.borrow_mut();
                worker.waiting.forget(self.id);
                worker.released.remove(&self.id)?
            }
            stage @ (Stage::Idle | Stage::Answered(..)) => {
                self.stage = stage;
                return None;
            }
        };
        outcome.map_err(|refused| self.count_refusal(refused)).ok()
    }

    fn count_refusal(&self, refused: Refused) {
        let worker = &mut *self.worker.borrow_mut();
        // nginx may ask for a decision only to log it, and then the client is not refused.
        let only_logged = worker.config.steer == Steer::Properties
            && raw::property(property::ONLY_LOGGED).is_some();
        if !only_logged {
            worker.refusals.count(refused);
        }
    }

    /// Counts the response, or with `None` a client that left. Returns whether there was anything
    /// to count.
    fn count(&self, in_flight: &InFlight, response: Option<&Response>) -> bool {
        let latency = host::now().saturating_sub(in_flight.started);
        let attempts = in_flight.attempt_counter.as_ref().and_then(AttemptCounter::attempts);
        let attempts =
            attempts.or_else(|| host::number_property(property::UPSTREAM_ATTEMPTS)).unwrap_or(1);
        // The request went to no instance: it was only logged, or answered from a cache.
        if attempts == 0 {
            return false;
        }
        let last_failed = response.is_some_and(|it| it.outcome == Outcome::ServerError)
            && host::number_property(property::RESPONSE_FLAGS)
                .is_some_and(|flags| flags & property::CONNECT_FAILURE_FLAG != 0);
        let failures = attempts.saturating_sub(1) + u64::from(last_failed);

        let worker = &mut *self.worker.borrow_mut();
        for (endpoint, _) in in_flight.tries.iter().flatten().zip(0..failures) {
            worker.failing.note(&endpoint.address, worker.now);
        }
        match (worker.tally.counters(in_flight.counter_key), response) {
            (Some(mut counters), Some(response)) => counters.response(response, latency, failures),
            (Some(mut counters), None) => counters.abandoned(latency, failures),
            (None, _) => {}
        }
        true
    }
}

impl Context for Exchange {}

impl HttpContext for Exchange {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        let worker = &mut *self.worker.borrow_mut();
        self.stage = if worker.ready {
            worker.route().map_or_else(Stage::Refused, Stage::Sent)
        } else if worker.waiting.admit(self.id, worker.now) {
            Stage::Waiting
        } else {
            Stage::Refused(refuse_without_map("no routes yet, and too many requests wait for them"))
        };
        if matches!(self.stage, Stage::Sent(_)) { Action::Continue } else { Action::Pause }
    }

    // The response is counted here and not at its end, so that a long stream does not count as a
    // slow response.
    fn on_http_response_headers(&mut self, _: usize, end_of_stream: bool) -> Action {
        if let Some(in_flight) = self.take_in_flight() {
            let response = Response::read(end_of_stream, in_flight.counter_key.is_in_a_step());
            let rest =
                if self.count(&in_flight, Some(&response)) { response.rest } else { Rest::Nothing };
            self.stage = Stage::Answered(in_flight.counter_key, rest);
        }
        Action::Continue
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        if let Stage::Answered(counter_key, rest) = &mut self.stage
            && *rest != Rest::Nothing
            && let Some(outcome) = grpc_outcome(MapType::HttpResponseTrailers)
            && let Some(mut counters) = self.worker.borrow_mut().tally.counters(*counter_key)
        {
            counters.trailers(outcome);
            *rest = Rest::Nothing;
        }
        Action::Continue
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        // A client that gave up still counts, or a version that hangs would look idle.
        if let Some(in_flight) = self.take_in_flight() {
            self.count(&in_flight, None);
            self.stage = Stage::Answered(in_flight.counter_key, Rest::Nothing);
        }
        let Stage::Answered(counter_key, rest) = self.stage else { return };
        let flags =
            (rest != Rest::Nothing).then(|| host::number_property(property::RESPONSE_FLAGS));
        let has = |wanted: u64| flags.flatten().is_some_and(|flags| flags & wanted != 0);
        let mut worker = self.worker.borrow_mut();
        let Some(mut counters) = worker.tally.counters(counter_key) else { return };
        match rest {
            _ if has(property::CUT_FLAGS) => counters.cut(),
            Rest::KnownBody if has(property::CLIENT_LEFT_FLAGS) => counters.left_early(),
            Rest::GrpcStatus if !has(property::CLIENT_LEFT_FLAGS) => counters.cut(),
            _ => {}
        }
        counters.end();
    }
}
