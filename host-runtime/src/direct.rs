//! Makes the [direct call](serin_routemap::host::direct) to serin's own filter.

use std::ops::Range;
use std::time::Instant;

use serin_routemap::host::direct::Event;
use wasmtime::{Store, TypedFunc, format_err};

use crate::state::State;
use crate::{Stream, guest};

/// The input starts with the number of its events.
const COUNT_BYTES: usize = 4;

/// Events wait for the next request or tick, unless there are this many.
const MAX_EVENTS: usize = 1024;

/// Names a request that [`Vm::route`](crate::Vm::route) has routed or refused.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub(crate) number: u32,
    /// The ticket is void once this instance has been replaced.
    pub(crate) instance: u64,
    pub(crate) is_urgent: bool,
}

impl Ticket {
    /// Returns the ticket of one of the request's copies, whose number is in the request's plan.
    pub fn of_copy(self, number: u32) -> Self {
        Self { number, is_urgent: false, ..self }
    }
}

/// Holds an instance's exports for the direct call, and the input that it has not seen yet.
pub(crate) struct Direct {
    reserve: TypedFunc<u32, u32>,
    route: TypedFunc<u32, u64>,
    pub(crate) input: Vec<u8>,
    events: u32,
    /// The guest has reserved this part of its memory for the input.
    reserved: Range<usize>,
    /// Times are counted from here.
    pub(crate) started: Instant,
}

impl Direct {
    pub(crate) fn new(reserve: TypedFunc<u32, u32>, route: TypedFunc<u32, u64>) -> Self {
        let (input, started) = (vec![0; COUNT_BYTES], Instant::now());
        Self { reserve, route, input, events: 0, reserved: 0..0, started }
    }

    pub(crate) fn has_events(&self) -> bool {
        self.events > 0
    }

    /// Keeps an event for the next call, and returns whether that call is due now.
    pub(crate) fn push(&mut self, event: &Event) -> bool {
        self.input.extend(event.encode());
        self.events += 1;
        self.events as usize >= MAX_EVENTS
    }

    /// Hands the input to the guest, and returns where in its memory the reply is.
    pub(crate) fn call<S: Stream>(
        &mut self,
        store: &mut Store<State<S>>,
    ) -> wasmtime::Result<Range<usize>> {
        guest::prepare_direct(store)?;
        let size = u32::try_from(self.input.len())?;
        if self.reserved.len() < self.input.len() {
            let room = size.saturating_mul(2);
            let start = self.reserve.call(&mut *store, room)? as usize;
            self.reserved = start..start + room as usize;
        }
        self.input[..COUNT_BYTES].copy_from_slice(&self.events.to_le_bytes());
        let memory = store.data().memory.ok_or_else(|| format_err!("it has no memory"))?;
        memory.write(&mut *store, self.reserved.start, &self.input)?;
        self.input.truncate(COUNT_BYTES);
        self.events = 0;
        let reply = self.route.call(store, size)?;
        let start = (reply >> 32) as usize;
        Ok(start..start + reply as u32 as usize)
    }
}
