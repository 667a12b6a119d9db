//! One client's connection, from its first byte to its close.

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
use super::alarm::Alarm;
use super::exchange::Tunnel;
use super::forwarding::Peer;
use super::reply::Refusal;
use super::worker::Worker;
pub(super) use serve::serve;

/// How long a connection that is to end has for what it is in the middle of.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// What a connection's socket, its requests and its task know together.
pub(super) struct Client {
    pub(super) worker: Rc<Worker>,
    pub(super) peer: Peer,
    pub(super) local: SocketAddr,
    pub(super) over_limit: bool,
    pub(super) tunnel: Cell<Option<Box<Tunnel>>>,
    accepted: Instant,
    /// Whether any request has arrived.
    used: Cell<bool>,
    /// Requests that have not ended, and those among them whose response has not begun.
    open: Cell<usize>,
    awaited: Cell<usize>,
    /// When a request or response last moved. HTTP/2's pings alone keep nothing open.
    moved: Cell<Instant>,
    /// When the HTTP/1 head that is arriving began.
    head_since: Cell<Option<Instant>>,
    write_blocked: Cell<bool>,
    /// For the next HTTP/1 request.
    refusal: Cell<Option<Refusal>>,
}

/// Held while a request awaits its response, for which it keeps its own time.
pub(super) struct Awaited<'a>(&'a Client);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.0.awaited.update(|count| count - 1);
        self.0.moved.set(Instant::now());
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Overdue {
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
            moved: Cell::new(now),
            head_since: Cell::new(None),
            write_blocked: Cell::new(false),
            refusal: Cell::new(None),
        }
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.worker.shared.limits
    }

    pub(super) fn begin_request(&self) -> Awaited<'_> {
        self.used.set(true);
        self.open.update(|count| count + 1);
        self.awaited.update(|count| count + 1);
        Awaited(self)
    }

    pub(super) fn end_request(&self) {
        let now = Instant::now();
        self.open.update(|count| count - 1);
        self.moved.set(now);
        // The time that a pipelined head spent behind this request was not the client's doing.
        self.head_since.update(|since| since.and(Some(now)));
    }

    fn is_answering(&self) -> bool {
        self.open.get() > 0 || self.write_blocked.get()
    }

    /// Whether the connection should take no more requests than it has to.
    fn is_unwelcome(&self) -> bool {
        self.over_limit || self.worker.draining.get()
    }

    fn deadline(&self) -> (Instant, Overdue) {
        let Limits { header_timeout, idle_timeout, .. } = *self.limits();
        match self.head_since.get() {
            _ if !self.used.get() && self.is_unwelcome() => {
                (self.accepted + header_timeout.min(GRACE), Overdue::Head)
            }
            _ if !self.used.get() => (self.accepted + header_timeout, Overdue::Head),
            Some(since) if !self.is_answering() => (since + header_timeout, Overdue::Head),
            _ => (self.moved.get() + idle_timeout, Overdue::Idle),
        }
    }

    fn poll_overdue(&self, alarm: &mut Alarm, context: &mut Context<'_>) -> Poll<Overdue> {
        if self.awaited.get() > 0 {
            return Poll::Pending;
        }
        let (deadline, overdue) = self.deadline();
        alarm.poll(deadline, context).map(|()| overdue)
    }

    /// Runs `work` until it ends or the connection is overdue.
    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Overdue> {
        let (mut work, mut alarm) = (pin!(work), Alarm::default());
        poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Ready(outcome) => Poll::Ready(Ok(outcome)),
            Poll::Pending => self.poll_overdue(&mut alarm, context).map(Err),
        })
        .await
    }
}
