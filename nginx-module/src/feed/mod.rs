//! The filter's calls to the sidecar, on nginx's event loop.

mod http;

use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use ngx::ffi::{NGX_LOG_ERR, ngx_addr_t};
use serin_host::{CallId, CallResponse, HttpCall};

use self::http::Unreadable;
use crate::nginx::{self, Connection, Event, Transfer};

/// Shorter than the sidecar's own, so that it never closes one just as a call begins.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// The filter tries again four times a second, and an answer that is unreadable stays so.
const LOG_AGAIN_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct Feed {
    address: ngx_addr_t,
    on_ready: fn(),
    /// Two at most, for a poll and a report. They are kept open, which tells the sidecar that
    /// this worker lives.
    links: Vec<Link>,
    /// Whether the last call failed. nginx would log each further one, four times a second.
    failing: bool,
    /// The last kind of unreadable answer, and when it was logged.
    logged: Option<(Discriminant<Unreadable>, Instant)>,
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

enum Broken {
    /// It closed or timed out, which the filter logs as a sidecar that is down.
    Connection,
    Answer(Unreadable),
}

impl Feed {
    /// `on_ready` is called from the event loop whenever [`Self::advance`] is due.
    pub(crate) fn new(address: ngx_addr_t, on_ready: fn()) -> Self {
        Self { address, on_ready, links: Vec::new(), failing: false, logged: None }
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
        let (mut outcomes, mut unreadable) = (Vec::new(), None);
        self.links.retain_mut(|link| {
            let progress = link.advance(&mut outcomes);
            outcomes.extend(link.call.take_if(|_| progress.is_err()).map(|call| (call.id, None)));
            let is_open = progress.is_ok();
            if let Err(Broken::Answer(cause)) = progress {
                unreadable = Some(cause);
            }
            is_open
        });
        unreadable.inspect(|cause| self.log(cause));
        self.failing = outcomes.last().map_or(self.failing, |(_, response)| response.is_none());
        outcomes
    }

    /// The filter learns only that its call failed, so the cause is logged here.
    fn log(&mut self, cause: &Unreadable) {
        let kind = discriminant(cause);
        if !self.logged.is_some_and(|(last, at)| last == kind && at.elapsed() < LOG_AGAIN_AFTER) {
            self.logged = Some((kind, Instant::now()));
            nginx::log(NGX_LOG_ERR, &format!("serin: {cause}"));
        }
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
                Transfer::Closed => return Err(Broken::Connection),
            }
        }
        let mut buffer = [0; 16 << 10];
        loop {
            let count = match self.connection.receive(&mut buffer) {
                Transfer::Bytes(count) => count,
                Transfer::Later => break,
                Transfer::Closed => return Err(Broken::Connection),
            };
            let call = self.call.as_mut().ok_or(Broken::Connection)?;
            call.received.extend_from_slice(&buffer[..count]);
            if let Some(response) = http::response(&call.received).map_err(Broken::Answer)? {
                outcomes.push((call.id, Some(response)));
                (self.call, self.deadline) = (None, Instant::now() + IDLE_TIMEOUT);
            }
        }
        let left =
            self.deadline.checked_duration_since(Instant::now()).ok_or(Broken::Connection)?;
        // nginx's clock is coarser, and must not fire before ours has run out.
        self.timer.after(left + Duration::from_millis(10));
        Ok(())
    }
}
