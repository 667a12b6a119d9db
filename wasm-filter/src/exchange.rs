//! Follows one request from its headers to its response, and counts it.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, MapType};
use serin_routemap::host::property;

use crate::config::Steer;
use crate::envoy::AttemptCounter;
use crate::refusals::Refused;
use crate::tally::CounterKey;
use crate::worker::{InFlight, Worker, refuse_without_map};
use crate::{host, raw};

enum Stage {
    /// The request has not begun, or there is nothing more to count.
    Idle,
    Waiting,
    Sent(InFlight),
    Refused(Refused),
    /// The response was counted as a success, but its trailers may still report an error.
    Answered(CounterKey),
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
            Stage::Idle | Stage::Answered(_) => return None,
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

    /// Returns whether there was anything to count.
    fn count(&self, in_flight: &InFlight, error: bool) -> bool {
        let latency = host::now().saturating_sub(in_flight.started);
        let attempts = in_flight.attempt_counter.as_ref().and_then(AttemptCounter::attempts);
        let attempts =
            attempts.or_else(|| host::number_property(property::UPSTREAM_ATTEMPTS)).unwrap_or(1);
        // The request went to no instance: it was only logged, or answered from a cache.
        if attempts == 0 {
            return false;
        }
        let last_failed = error
            && host::number_property(property::RESPONSE_FLAGS)
                .is_some_and(|flags| flags & property::CONNECT_FAILURE_FLAG != 0);
        let failures = attempts.saturating_sub(1) + u64::from(last_failed);

        let worker = &mut *self.worker.borrow_mut();
        for (endpoint, _) in in_flight.tries.iter().flatten().zip(0..failures) {
            worker.failing.note(&endpoint.address, worker.now);
        }
        worker.tally.count(in_flight.counter_key, |counts| counts.record(latency, error, failures));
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
            let headers = MapType::HttpResponseHeaders;
            let error = host::number_header(headers, ":status").is_some_and(|status| status >= 500)
                || (end_of_stream && is_grpc_server_error(headers));
            if self.count(&in_flight, error) && !error {
                self.stage = Stage::Answered(in_flight.counter_key);
            }
        }
        Action::Continue
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        if let Stage::Answered(counter_key) = self.stage
            && is_grpc_server_error(MapType::HttpResponseTrailers)
        {
            self.worker.borrow_mut().tally.count(counter_key, |counts| counts.errors += 1);
        }
        Action::Continue
    }
}

// A client that gave up still counts, or a version that hangs would look idle and not slow.
impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(in_flight) = self.take_in_flight() {
            self.count(&in_flight, false);
        }
    }
}

/// These gRPC codes correspond to a 5xx: 2 (unknown), 4 (deadline exceeded), and 12 (unimplemented)
/// to 15 (data loss).
fn is_grpc_server_error(map: MapType) -> bool {
    matches!(host::number_header(map, "grpc-status"), Some(2 | 4 | 12..=15))
}
