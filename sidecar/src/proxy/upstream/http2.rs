//! Runs an HTTP/2 connection to an instance, which the calls of many clients share.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};

use hyper::Request;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::task::spawn_local;

use super::pool::Sent;
use super::upload::RequestBody;
use crate::net;
use crate::proxy::settings::{HTTP2_STREAM_WINDOW, MAX_RESPONSE_HEADER_BYTES};
use crate::proxy::worker::LocalExecutor;

/// A connection carries at most this many calls, whatever the instance allows. That limits how many
/// fail when it breaks.
const MAX_STREAMS: usize = 100;

/// This is the largest window that HTTP/2 allows, so streams that nobody reads never use it up. The
/// crate `h2` also derives from it how many small frames may be unread before it closes the
/// connection.
const CONNECTION_WINDOW: u32 = (1 << 31) - 1;

type Driver = http2::Connection<TokioIo<Box<dyn net::Stream>>, RequestBody, LocalExecutor>;

pub(super) struct Connection {
    sender: RefCell<SendRequest<RequestBody>>,
    /// The driver knows how many streams the instance allows. The connection's task owns it.
    driver: Weak<RefCell<Driver>>,
    streams: Cell<usize>,
    /// This counts the streams that wait for the instance to take more of their request's body.
    blocked_streams: Cell<usize>,
}

impl Connection {
    pub(super) async fn handshake(socket: Box<dyn net::Stream>) -> hyper::Result<Rc<Self>> {
        let (sender, driver) = http2::Builder::new(LocalExecutor)
            .initial_stream_window_size(HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            // The instance has yet to say how many it allows.
            .initial_max_send_streams(1)
            .max_header_list_size(MAX_RESPONSE_HEADER_BYTES)
            // A late frame for a cancelled call counts as an error, and 1,024 would end all calls.
            .max_local_error_reset_streams(None)
            .handshake(TokioIo::new(socket))
            .await?;
        let driver = Rc::new(RefCell::new(driver));
        let connection = Self {
            sender: RefCell::new(sender),
            driver: Rc::downgrade(&driver),
            streams: Cell::new(0),
            blocked_streams: Cell::new(0),
        };
        spawn_local(poll_fn(move |context| Pin::new(&mut *driver.borrow_mut()).poll(context)));
        Ok(Rc::new(connection))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.sender.borrow().is_closed()
    }

    /// Returns whether another call would go out at once. A blocked stream may have used up the
    /// instance's window for the whole connection.
    pub(super) fn has_room(&self) -> bool {
        let allowed = self.driver.upgrade().map(|it| it.borrow().current_max_send_streams());
        self.streams.get() < allowed.unwrap_or(0).min(MAX_STREAMS)
            && self.blocked_streams.get() == 0
            && !self.is_closed()
    }

    pub(super) fn open_stream(self: &Rc<Self>) -> Rc<Stream> {
        self.streams.update(|count| count + 1);
        Rc::new(Stream { connection: self.clone(), blocked: Cell::new(false) })
    }
}

/// Represents one call. The request's body and the response both hold it, because either may end
/// last.
pub(super) struct Stream {
    connection: Rc<Connection>,
    blocked: Cell<bool>,
}

impl Stream {
    pub(super) fn send(
        self: &Rc<Self>,
        mut request: Request<RequestBody>,
    ) -> impl Future<Output = Sent> + use<> {
        request.body_mut().stream = Some(self.clone());
        self.connection.sender.borrow_mut().try_send_request(request)
    }

    pub(super) fn set_blocked(&self, blocked: bool) {
        let was_blocked = self.blocked.replace(blocked);
        let streams = &self.connection.blocked_streams;
        streams.update(|count| count + usize::from(blocked) - usize::from(was_blocked));
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.connection.streams.update(|count| count - 1);
    }
}
