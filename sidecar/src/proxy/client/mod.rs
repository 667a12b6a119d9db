//! Serves one client's connection, from its first byte until it closes.

mod framing;
mod serve;
mod socket;
mod target;

use std::cell::Cell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use super::Limits;
use super::deadline_timer::DeadlineTimer;
use super::exchange::Tunnel;
use super::forwarding::Peer;
use super::reply::Refusal;
use super::worker::Worker;
pub(super) use serve::serve;

/// A connection that is being closed has this long to finish what it is doing.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// Holds the state that a connection's socket, requests and task share.
pub(super) struct Client {
    pub(super) worker: Rc<Worker>,
    pub(super) peer: Peer,
    pub(super) local: SocketAddr,
    pub(super) over_limit: bool,
    pub(super) tunnel: Cell<Option<Box<Tunnel>>>,
    accepted: Instant,
    /// This is true once a request has arrived.
    used: Cell<bool>,
    /// `open` counts the requests that have not ended. `awaited` counts those whose response has
    /// not begun.
    open: Cell<usize>,
    awaited: Cell<usize>,
    /// A request or response last made progress at this time. HTTP/2 pings do not count.
    last_activity: Cell<Instant>,
    /// The HTTP/1 head that is arriving began at this time.
    head_since: Cell<Option<Instant>>,
    write_blocked: Cell<bool>,
    /// The next HTTP/1 request is answered with this refusal.
    refusal: Cell<Option<Refusal>>,
}

/// A request holds this while it waits for its response. The connection's timeouts pause, because
/// the request has its own.
pub(super) struct PendingResponse<'a>(&'a Client);

impl Drop for PendingResponse<'_> {
    fn drop(&mut self) {
        self.0.awaited.update(|count| count - 1);
        self.0.last_activity.set(Instant::now());
    }
}

#[derive(Clone, Copy, PartialEq)]
enum TimeoutKind {
    Head,
    Idle,
}

impl Client {
    fn new(worker: Rc<Worker>, peer: SocketAddr, local: SocketAddr, over_limit: bool) -> Self {
        let (shared, now) = (&worker.shared, Instant::now());
        Self {
            peer: Peer::new(peer, shared.tls.is_some(), &shared.trusted_proxies),
            worker,
            local,
            over_limit,
            tunnel: Cell::new(None),
            accepted: now,
            used: Cell::new(false),
            open: Cell::new(0),
            awaited: Cell::new(0),
            last_activity: Cell::new(now),
            head_since: Cell::new(None),
            write_blocked: Cell::new(false),
            refusal: Cell::new(None),
        }
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.worker.shared.limits
    }

    pub(super) fn begin_request(&self) -> PendingResponse<'_> {
        self.used.set(true);
        self.open.update(|count| count + 1);
        self.awaited.update(|count| count + 1);
        PendingResponse(self)
    }

    pub(super) fn end_request(&self) {
        let now = Instant::now();
        self.open.update(|count| count - 1);
        self.last_activity.set(now);
        // The time that a pipelined head waited behind this request does not count against the
        // client.
        self.head_since.update(|since| since.and(Some(now)));
    }

    fn is_answering(&self) -> bool {
        self.open.get() > 0 || self.write_blocked.get()
    }

    /// Returns whether the connection should take no more requests than it has to.
    fn should_close(&self) -> bool {
        self.over_limit || self.worker.draining.get()
    }

    fn deadline(&self) -> (Instant, TimeoutKind) {
        let Limits { header_timeout, idle_timeout, .. } = *self.limits();
        match self.head_since.get() {
            _ if !self.used.get() && self.should_close() => {
                (self.accepted + header_timeout.min(GRACE), TimeoutKind::Head)
            }
            _ if !self.used.get() => (self.accepted + header_timeout, TimeoutKind::Head),
            Some(since) if !self.is_answering() => (since + header_timeout, TimeoutKind::Head),
            _ => (self.last_activity.get() + idle_timeout, TimeoutKind::Idle),
        }
    }

    fn poll_timeout(
        &self,
        timer: &mut DeadlineTimer,
        context: &mut Context<'_>,
    ) -> Poll<TimeoutKind> {
        if self.awaited.get() > 0 {
            return Poll::Pending;
        }
        let (deadline, timed_out) = self.deadline();
        timer.poll(deadline, context).map(|()| timed_out)
    }

    /// Runs `work` until it ends or the connection times out.
    async fn with_timeout<T>(&self, work: impl Future<Output = T>) -> Result<T, TimeoutKind> {
        let (mut work, mut timer) = (pin!(work), DeadlineTimer::default());
        poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Ready(outcome) => Poll::Ready(Ok(outcome)),
            Poll::Pending => self.poll_timeout(&mut timer, context).map(Err),
        })
        .await
    }
}
