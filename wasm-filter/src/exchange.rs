//! Takes one request through the callbacks of the proxy-wasm ABI.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, MapType};
use serin_routemap::feed::Reason;
use serin_routemap::host::direct::{Event, grpc_status, is_grpc};
use serin_routemap::host::property;

use crate::config::Steer;
use crate::envoy::{self, Envoy, Steered};
use crate::flight::Flight;
use crate::host::{self, HostRequest};
use crate::raw;
use crate::refusals::Refused;
use crate::response::{Outcome, Response};
use crate::waiting::WaitQueue;
use crate::worker::Worker;

/// Holds what the contexts of one root share.
pub(crate) struct Shared {
    pub(crate) worker: Rc<RefCell<Worker>>,
    pub(crate) envoy: Envoy,
    pub(crate) waiting: WaitQueue,
    /// The root context has routed or refused these requests after their wait. Each stays here
    /// until its own context takes it.
    pub(crate) released: BTreeMap<u32, Stage>,
}

pub(crate) enum Stage {
    /// The request has not begun.
    Idle,
    Waiting,
    Sent(Flight, Steered),
    Refused(Refused),
}

impl Shared {
    pub(crate) fn new(worker: Rc<RefCell<Worker>>) -> Self {
        let (envoy, waiting, released) = Default::default();
        Self { worker, envoy, waiting, released }
    }

    /// Steers the effective request, or else answers it.
    pub(crate) fn route(&mut self, context: u32, has_body: bool) -> Stage {
        let worker = &mut *self.worker.borrow_mut();
        let app = match worker.config.steer {
            Steer::Properties => host::text_property(property::ROUTE_APP),
            _ if worker.config.route_apps => host::text_property(property::envoy::ROUTE_APP),
            _ => None,
        };
        let is_envoy = worker.config.steer != Steer::Properties;
        let request = if is_envoy { HostRequest::default() } else { HostRequest::with_choice() };
        let outcome = worker.decide(&request, app.as_deref()).and_then(|mut decided| {
            if is_envoy {
                return self.envoy.steer(worker, &mut decided, context, has_body);
            }
            let tries = worker.pick(&decided);
            worker.plan_writer.write(&decided, &tries);
            Ok((worker.launch(&decided, tries, host::now()), Steered::default()))
        });
        outcome.map_or_else(Stage::refuse, |(flight, steered)| Stage::Sent(flight, steered))
    }
}

impl Stage {
    /// Answers the effective request.
    fn refuse(refused: Refused) -> Self {
        host::refuse(refused.status, &refused.cause);
        Self::Refused(refused)
    }

    /// Answers the effective request while there is no map to route it by.
    pub(crate) fn refuse_without_map(cause: &str) -> Self {
        Self::refuse(Refused::new("", Reason::NoMap, cause))
    }
}

pub(crate) struct Exchange {
    id: u32,
    shared: Rc<RefCell<Shared>>,
    stage: Stage,
    /// The response's trailers had this status.
    grpc_status: Option<u8>,
}

impl Exchange {
    pub(crate) fn new(id: u32, shared: Rc<RefCell<Shared>>) -> Self {
        Self { id, shared, stage: Stage::Idle, grpc_status: None }
    }

    /// Learns what the root context has done with a request that waited.
    fn catch_up(&mut self) {
        if matches!(self.stage, Stage::Waiting) {
            let mut shared = self.shared.borrow_mut();
            shared.waiting.forget(self.id);
            self.stage = shared.released.remove(&self.id).unwrap_or(Stage::Idle);
        }
    }
}

/// Begins the event with which a request stops waiting for its response.
fn settle(envoy: &mut Envoy, steered: &mut Steered, context: u32) -> Event {
    let attempts =
        steered.attempts().or_else(|| host::number_property(property::UPSTREAM_ATTEMPTS));
    envoy.settle(std::mem::take(steered), context);
    let attempts = attempts.unwrap_or(1).try_into().unwrap_or(u8::MAX);
    Event { at: host::now(), attempts, ..Event::default() }
}

fn response_flags() -> u32 {
    host::number_property(property::RESPONSE_FLAGS).unwrap_or(0) as u32
}

impl Context for Exchange {}

impl HttpContext for Exchange {
    fn on_http_request_headers(&mut self, _: usize, end_of_stream: bool) -> Action {
        let shared = &mut *self.shared.borrow_mut();
        let Worker { ready, now, .. } = *shared.worker.borrow();
        self.stage = if ready {
            shared.route(self.id, !end_of_stream)
        } else if shared.waiting.admit(self.id, now) {
            Stage::Waiting
        } else {
            Stage::refuse_without_map("no routes yet, and too many requests wait for them")
        };
        if matches!(self.stage, Stage::Sent(..)) { Action::Continue } else { Action::Pause }
    }

    fn on_http_request_body(&mut self, size: usize, has_ended: bool) -> Action {
        if let Stage::Sent(_, steered) = &mut self.stage
            && steered.awaits_body()
        {
            let Shared { worker, envoy, .. } = &mut *self.shared.borrow_mut();
            envoy.copy_body(&mut worker.borrow_mut(), steered, size, has_ended);
        }
        Action::Continue
    }

    fn on_http_response_headers(&mut self, _: usize, has_ended: bool) -> Action {
        self.catch_up();
        let Stage::Sent(flight, steered) = &mut self.stage else { return Action::Continue };
        steered.edit_response();
        let Shared { worker, envoy, .. } = &mut *self.shared.borrow_mut();
        let (headers, in_detail) = (MapType::HttpResponseHeaders, flight.is_in_a_step());
        let header_if = |is_needed: bool, name| is_needed.then(|| host::header(headers, name))?;
        let mut event = Event {
            status: host::number_header(headers, ":status").unwrap_or(0),
            has_ended,
            grpc_status: header_if(has_ended, "grpc-status").and_then(|it| grpc_status(&it)),
            is_empty: header_if(in_detail, "content-length").map(|length| length == b"0"),
            is_grpc: header_if(in_detail, "content-type").is_some_and(|kind| is_grpc(&kind)),
            ..settle(envoy, steered, self.id)
        };
        let (response, worker) = (Response::of(&event, in_detail), &mut *worker.borrow_mut());
        let has_failed = response.outcome == Outcome::ServerError;
        event.flags = if has_failed { response_flags() } else { 0 };
        flight.respond(&event, &response, worker.now);
        envoy::watch_response(worker, flight, event.attempts, has_failed);
        Action::Continue
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        let status = host::header(MapType::HttpResponseTrailers, "grpc-status");
        self.grpc_status = status.and_then(|status| grpc_status(&status));
        Action::Continue
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.catch_up();
        let Shared { worker, envoy, .. } = &mut *self.shared.borrow_mut();
        let worker = &mut *worker.borrow_mut();
        match &mut self.stage {
            Stage::Sent(flight, steered) => {
                let mut event = Event { grpc_status: self.grpc_status, ..Event::default() };
                if !flight.has_response() {
                    event = settle(envoy, steered, self.id);
                } else if flight.awaits_more() && self.grpc_status.is_none() {
                    event.flags = response_flags();
                }
                worker.land(flight, &event);
            }
            // nginx may ask for a decision only to log it, and then the client is not refused.
            Stage::Refused(_)
                if worker.config.steer == Steer::Properties
                    && raw::property(property::ONLY_LOGGED).is_some() => {}
            Stage::Refused(refused) => worker.refusals.count(refused),
            Stage::Idle | Stage::Waiting => {}
        }
    }
}
