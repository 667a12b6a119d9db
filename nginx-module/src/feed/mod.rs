//! Makes the filter's calls to the sidecar on nginx's event loop.

mod http;

use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use ngx::ffi::{NGX_LOG_ERR, ngx_addr_t};
use serin_host::{CallId, CallResponse, HttpCall};

use self::http::ResponseError;
use crate::nginx::{self, Connection, Event, Transfer};

/// This is shorter than the sidecar's timeout, so that the sidecar never closes a connection just
/// as a call begins.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// The filter retries four times a second, so the same unreadable response would otherwise flood
/// the log.
const LOG_AGAIN_AFTER: Duration = Duration::from_secs(60);

pub(crate) struct Feed {
    address: ngx_addr_t,
    on_ready: fn(),
    /// There are at most two, one for a poll and one for a report. They stay open, which tells the
    /// sidecar that this worker is running.
    connections: Vec<FeedConnection>,
    /// This is true if the last call failed. Further failures are not logged, as there would be
    /// four a second.
    failing: bool,
    /// This holds the kind of the last unreadable response, and when it was logged.
    logged: Option<(Discriminant<ResponseError>, Instant)>,
}

struct FeedConnection {
    socket: Connection,
    call: Option<Call>,
    deadline: Instant,
    timer: Event,
}

struct Call {
    id: CallId,
    unsent: Vec<u8>,
    received: Vec<u8>,
}

/// Describes a call that has ended. The response is `None` if the call failed.
pub(crate) type Outcome = (CallId, Option<CallResponse>);

enum CallError {
    /// The connection closed or timed out. The filter logs that the sidecar is down.
    Connection,
    Answer(ResponseError),
}

impl Feed {
    /// `on_ready` is called from the event loop whenever [`Self::advance`] is due.
    pub(crate) fn new(address: ngx_addr_t, on_ready: fn()) -> Self {
        Self { address, on_ready, connections: Vec::new(), failing: false, logged: None }
    }

    /// Returns whether the call is under way.
    pub(crate) fn begin(&mut self, call: &HttpCall) -> bool {
        let idle = self.connections.iter().position(|connection| connection.call.is_none());
        let Some(mut connection) =
            idle.map(|at| self.connections.swap_remove(at)).or_else(|| self.connect())
        else {
            self.failing = true;
            return false;
        };
        connection.call =
            Some(Call { id: call.id, unsent: http::request(call), received: Vec::new() });
        connection.deadline = Instant::now() + call.timeout;
        connection.timer.soon();
        self.connections.push(connection);
        true
    }

    /// Sends and receives all that can be, and returns the calls that have ended.
    pub(crate) fn advance(&mut self) -> Vec<Outcome> {
        let (mut outcomes, mut unreadable) = (Vec::new(), None);
        self.connections.retain_mut(|connection| {
            let progress = connection.advance(&mut outcomes);
            outcomes
                .extend(connection.call.take_if(|_| progress.is_err()).map(|call| (call.id, None)));
            let is_open = progress.is_ok();
            if let Err(CallError::Answer(cause)) = progress {
                unreadable = Some(cause);
            }
            is_open
        });
        unreadable.inspect(|cause| self.log(cause));
        self.failing = outcomes.last().map_or(self.failing, |(_, response)| response.is_none());
        outcomes
    }

    /// The filter learns only that its call failed, so the cause is logged here.
    fn log(&mut self, cause: &ResponseError) {
        let kind = discriminant(cause);
        if !self.logged.is_some_and(|(last, at)| last == kind && at.elapsed() < LOG_AGAIN_AFTER) {
            self.logged = Some((kind, Instant::now()));
            nginx::log(NGX_LOG_ERR, &format!("serin: {cause}"));
        }
    }

    fn connect(&mut self) -> Option<FeedConnection> {
        let socket = Connection::open(&mut self.address, self.failing, self.on_ready)?;
        Some(FeedConnection {
            socket,
            call: None,
            deadline: Instant::now(),
            timer: Event::new(false, self.on_ready),
        })
    }
}

impl FeedConnection {
    fn advance(&mut self, outcomes: &mut Vec<Outcome>) -> Result<(), CallError> {
        while let Some(call) = self.call.as_mut().filter(|call| !call.unsent.is_empty()) {
            match self.socket.send(&call.unsent) {
                Transfer::Bytes(count) => drop(call.unsent.drain(..count)),
                Transfer::Later => break,
                Transfer::Closed => return Err(CallError::Connection),
            }
        }
        let mut buffer = [0; 16 << 10];
        loop {
            let count = match self.socket.receive(&mut buffer) {
                Transfer::Bytes(count) => count,
                Transfer::Later => break,
                Transfer::Closed => return Err(CallError::Connection),
            };
            let call = self.call.as_mut().ok_or(CallError::Connection)?;
            call.received.extend_from_slice(&buffer[..count]);
            if let Some(response) = http::response(&call.received).map_err(CallError::Answer)? {
                outcomes.push((call.id, Some(response)));
                (self.call, self.deadline) = (None, Instant::now() + IDLE_TIMEOUT);
            }
        }
        let left =
            self.deadline.checked_duration_since(Instant::now()).ok_or(CallError::Connection)?;
        // nginx's clock is coarser than ours, so the margin keeps its timer from firing before the
        // deadline.
        self.timer.after(left + Duration::from_millis(10));
        Ok(())
    }
}
