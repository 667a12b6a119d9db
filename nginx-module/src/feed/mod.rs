//! The filter's calls to the sidecar, on nginx's event loop.

mod http;

use std::time::{Duration, Instant};

use ngx::ffi::ngx_addr_t;
use serin_host::{CallId, CallResponse, HttpCall};

use crate::nginx::{Connection, Event, Transfer};

/// Shorter than the sidecar's own, so that it never closes one just as a call begins.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Feed {
    address: ngx_addr_t,
    on_ready: fn(),
    /// Two at most, for a poll and a report. They are kept open, which tells the sidecar that
    /// this worker lives.
    links: Vec<Link>,
    /// Whether the last call failed. nginx would log each further one, four times a second.
    failing: bool,
}

struct Link {
    connection: Connection,
    call: Option<Call>,
    deadline: Instant,
    timer: Event,
}

struct Call {
    id: CallId,
    unsent: Vec<u8>,
    received: Vec<u8>,
}

/// A call has ended; with `None` it has failed.
pub(crate) type Outcome = (CallId, Option<CallResponse>);

struct Broken;

impl Feed {
    /// `on_ready` is called from the event loop whenever [`Self::advance`] is due.
    pub(crate) fn new(address: ngx_addr_t, on_ready: fn()) -> Self {
        Self { address, on_ready, links: Vec::new(), failing: false }
    }

    /// Returns whether the call is under way.
    pub(crate) fn begin(&mut self, call: &HttpCall) -> bool {
        let idle = self.links.iter().position(|link| link.call.is_none());
        let Some(mut link) = idle.map(|at| self.links.swap_remove(at)).or_else(|| self.connect())
        else {
            self.failing = true;
            return false;
        };
        link.call = Some(Call { id: call.id, unsent: http::request(call), received: Vec::new() });
        link.deadline = Instant::now() + call.timeout;
        link.timer.soon();
        self.links.push(link);
        true
    }

    /// Sends and receives all that can be, and returns the calls that have ended.
    pub(crate) fn advance(&mut self) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        self.links.retain_mut(|link| {
            let progress = link.advance(&mut outcomes);
            outcomes.extend(link.call.take_if(|_| progress.is_err()).map(|call| (call.id, None)));
            progress.is_ok()
        });
        self.failing = outcomes.last().map_or(self.failing, |(_, response)| response.is_none());
        outcomes
    }

    fn connect(&mut self) -> Option<Link> {
        let connection = Connection::open(&mut self.address, self.failing, self.on_ready)?;
        Some(Link {
            connection,
            call: None,
            deadline: Instant::now(),
            timer: Event::new(false, self.on_ready),
        })
    }
}

impl Link {
    fn advance(&mut self, outcomes: &mut Vec<Outcome>) -> Result<(), Broken> {
        while let Some(call) = self.call.as_mut().filter(|call| !call.unsent.is_empty()) {
            match self.connection.send(&call.unsent) {
                Transfer::Bytes(count) => drop(call.unsent.drain(..count)),
                Transfer::Later => break,
                Transfer::Closed => return Err(Broken),
            }
        }
        let mut buffer = [0; 16 << 10];
        loop {
            let count = match self.connection.receive(&mut buffer) {
                Transfer::Bytes(count) => count,
                Transfer::Later => break,
                Transfer::Closed => return Err(Broken),
            };
            let call = self.call.as_mut().ok_or(Broken)?;
            call.received.extend_from_slice(&buffer[..count]);
            if let Some(response) =
                http::response(&call.received).map_err(|http::Unreadable| Broken)?
            {
                outcomes.push((call.id, Some(response)));
                (self.call, self.deadline) = (None, Instant::now() + IDLE_TIMEOUT);
            }
        }
        let left = self.deadline.checked_duration_since(Instant::now()).ok_or(Broken)?;
        // nginx's clock is coarser, and must not fire before ours has run out.
        self.timer.after(left + Duration::from_millis(10));
        Ok(())
    }
}
