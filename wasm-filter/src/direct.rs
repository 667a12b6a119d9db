//! Answers the [direct call](serin_routemap::host::direct) of serin's own hosts.

#![allow(unsafe_code, reason = "the host finds these functions by their names")]

use std::cell::RefCell;
use std::rc::Rc;

use serin_routemap::feed::CopyOutcome;
use serin_routemap::host::Extras;
use serin_routemap::host::direct::{Event, Moment, Reply, Request};

use crate::copy::RequestCopy;
use crate::flight::Flight;
use crate::plan;
use crate::refusals::Refused;
use crate::response::Response;
use crate::worker::Worker;

thread_local! {
    static STATE: RefCell<State> = RefCell::default();
}

#[derive(Default)]
struct State {
    worker: Option<Rc<RefCell<Worker>>>,
    input: Vec<u8>,
    output: Vec<u8>,
    tickets: Tickets,
}

/// Holds the requests that have not ended. A ticket is an index.
#[derive(Default)]
struct Tickets {
    all: Vec<Option<Holder>>,
    free: Vec<u32>,
}

enum Holder {
    Routed(Flight),
    Refused(Refused),
    Copy(RequestCopy),
}

/// Has this worker answer the direct calls.
pub(crate) fn serve(worker: Rc<RefCell<Worker>>) {
    STATE.with_borrow_mut(|state| state.worker = Some(worker));
}

#[unsafe(no_mangle)]
extern "C" fn serin_reserve_1(size: usize) -> *mut u8 {
    STATE.with_borrow_mut(|state| {
        state.input.resize(size, 0);
        state.input.as_mut_ptr()
    })
}

#[unsafe(no_mangle)]
extern "C" fn serin_route_1(size: usize) -> u64 {
    STATE.with_borrow_mut(|state| match state.route(size) {
        Some(()) => (state.output.as_ptr() as u64) << 32 | state.output.len() as u64,
        None => 0,
    })
}

impl State {
    fn route(&mut self, size: usize) -> Option<()> {
        let worker = &mut *self.worker.as_ref()?.borrow_mut();
        let (count, mut rest) = self.input.get(..size)?.split_first_chunk()?;
        for _ in 0..u32::from_le_bytes(*count) {
            self.tickets.hear(&Event::take(&mut rest)?, worker);
        }
        let request = Request::decode(rest).filter(|_| worker.ready)?;
        let app = str::from_utf8(request.app).ok().filter(|app| !app.is_empty());
        let ticket = self.tickets.take_free();
        let reply = Reply { ticket, is_urgent: false, status: 0, target: &[], body: &[] };
        self.output.clear();
        self.tickets.all[ticket as usize] = Some(match worker.decide(&request, app) {
            Ok(mut decided) => {
                for copy in decided.copies.drain(..) {
                    let ticket = self.tickets.take_free();
                    Extras::append_copy(&mut decided.extras, ticket, &copy.plan);
                    self.tickets.all[ticket as usize] = Some(Holder::Copy(copy));
                }
                let tries = worker.pick(&decided);
                let flight = worker.launch(&decided, tries, request.at);
                let target = decided.target.as_deref().unwrap_or_default();
                Reply { is_urgent: flight.is_limited, target, ..reply }.encode(&mut self.output);
                plan::encode(&decided, &flight.tries, &mut self.output);
                Holder::Routed(flight)
            }
            Err(refused) => {
                let (status, body) = (refused.status, refused.cause.as_bytes());
                Reply { status, body, ..reply }.encode(&mut self.output);
                Holder::Refused(refused)
            }
        });
        Some(())
    }
}

impl Tickets {
    fn take_free(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            self.all.push(None);
            self.all.len() as u32 - 1
        })
    }

    fn hear(&mut self, event: &Event, worker: &mut Worker) {
        let Some(slot) = self.all.get_mut(event.ticket as usize) else { return };
        match (event.moment, &mut *slot) {
            (Moment::Response, Some(Holder::Routed(flight))) => {
                return flight.respond(
                    event,
                    &Response::of(event, flight.is_in_a_step()),
                    worker.now,
                );
            }
            (Moment::End, Some(Holder::Routed(flight))) => worker.land(flight, event),
            (Moment::End, Some(Holder::Refused(refused))) if !event.only_logged => {
                worker.refusals.count(refused)
            }
            (Moment::End, Some(Holder::Copy(copy))) if event.attempts > 0 => {
                copy.outcome = CopyOutcome::of_status(event.status)
            }
            (Moment::End, Some(_)) => {}
            _ => return,
        }
        *slot = None;
        self.free.push(event.ticket);
    }
}
