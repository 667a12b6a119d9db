//! Pools one worker's connections to instances.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::Either;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, UnixStream};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout};

use super::http2;
use super::upload::RequestBody;
use crate::net::{Address, Stream};
use crate::proxy::settings::MAX_HEADERS;
use crate::proxy::{BoxError, tls};

const KEEP_UNUSED_FOR: Duration = Duration::from_secs(60);
const SWEEP_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::proxy) enum Protocol {
    Http1,
    Http2,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::proxy) struct Destination {
    pub(in crate::proxy) address: Address,
    pub(in crate::proxy) protocol: Protocol,
    /// TLS asks for this name and verifies it. It is `None` for a plaintext connection.
    pub(in crate::proxy) tls_name: Option<Box<str>>,
}

enum Connection {
    /// An HTTP/1 connection is in the pool only between requests.
    Http1(http1::SendRequest<RequestBody>),
    /// An HTTP/2 connection stays in the pool while requests use it.
    Http2(Rc<http2::Connection>),
}

/// One request is sent on this.
enum Sender {
    Http1(http1::SendRequest<RequestBody>),
    Http2(Rc<http2::Stream>),
}

/// Lists the connections to one destination, each with the time of its last use. The newest entry
/// is last.
type ConnectionList = RefCell<Vec<(Connection, Instant)>>;

pub(in crate::proxy) struct Pool {
    connect_timeout: Duration,
    tls: Option<tls::Connector>,
    lists: RefCell<HashMap<Destination, Rc<ConnectionList>>>,
}

/// Reserves a connection for one request. Dropping the lease returns the connection to the pool.
pub(in crate::proxy) struct Lease {
    sender: Option<Sender>,
    list: Rc<ConnectionList>,
}

impl Pool {
    pub(in crate::proxy) fn start(
        connect_timeout: Duration,
        tls: Option<tls::Connector>,
    ) -> Rc<Self> {
        let pool = Rc::new(Self { connect_timeout, tls, lists: RefCell::default() });
        let swept = pool.clone();
        spawn_local(async move {
            loop {
                tokio::time::sleep(SWEEP_EVERY).await;
                swept.sweep(Instant::now());
            }
        });
        pool
    }

    pub(in crate::proxy) async fn lease(
        &self,
        destination: Destination,
    ) -> Result<Lease, BoxError> {
        let list = self.lists.borrow_mut().entry(destination.clone()).or_default().clone();
        if let Some(sender) = take(&mut list.borrow_mut(), destination.protocol) {
            return Ok(Lease { sender: Some(sender), list: list.clone() });
        }
        // The future is boxed, or every request's future would need room for a TLS handshake.
        let connecting = Box::pin(timeout(self.connect_timeout, self.connect(&destination)));
        let sender = match connecting.await?? {
            Connection::Http1(sender) => Sender::Http1(sender),
            Connection::Http2(shared) => {
                list.borrow_mut().push((Connection::Http2(shared.clone()), Instant::now()));
                Sender::Http2(shared.open_stream())
            }
        };
        Ok(Lease { sender: Some(sender), list })
    }

    async fn connect(&self, destination: &Destination) -> Result<Connection, BoxError> {
        let mut stream = open(&destination.address).await?;
        if let (Some(tls), Some(name)) = (&self.tls, &destination.tls_name) {
            stream = tls.connect(name, destination.protocol, stream).await?;
        }
        Ok(match destination.protocol {
            Protocol::Http1 => {
                let (sender, connection) = http1::Builder::new()
                    .max_headers(MAX_HEADERS)
                    .handshake(TokioIo::new(stream))
                    .await?;
                spawn_local(connection.with_upgrades());
                Connection::Http1(sender)
            }
            Protocol::Http2 => Connection::Http2(http2::Connection::handshake(stream).await?),
        })
    }

    fn sweep(&self, now: Instant) {
        self.lists.borrow_mut().retain(|_, list| {
            list.borrow_mut().retain(|(connection, used)| {
                let closed = match connection {
                    Connection::Http1(sender) => sender.is_closed(),
                    Connection::Http2(shared) => shared.is_closed(),
                };
                !closed && now - *used < KEEP_UNUSED_FOR
            });
            Rc::strong_count(list) > 1 || !list.borrow().is_empty()
        });
    }
}

async fn open(address: &Address) -> io::Result<Box<dyn Stream>> {
    Ok(match address {
        Address::Tcp(address) => {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Box::new(stream)
        }
        Address::Unix(path) => Box::new(UnixStream::connect(path).await?),
    })
}

/// Takes a usable connection. It prefers the same few, so that the others become idle and are
/// closed.
fn take(list: &mut Vec<(Connection, Instant)>, protocol: Protocol) -> Option<Sender> {
    match protocol {
        Protocol::Http1 => {
            std::iter::from_fn(|| list.pop()).find_map(|(connection, _)| match connection {
                Connection::Http1(sender) if sender.is_ready() => Some(Sender::Http1(sender)),
                _ => None,
            })
        }
        Protocol::Http2 => list.iter_mut().find_map(|(connection, used)| match connection {
            Connection::Http2(shared) if shared.has_room() => {
                *used = Instant::now();
                Some(Sender::Http2(shared.open_stream()))
            }
            _ => None,
        }),
    }
}

pub(super) type Sent = Result<Response<Incoming>, TrySendError<Request<RequestBody>>>;

impl Lease {
    pub(in crate::proxy) fn send(
        &mut self,
        request: Request<RequestBody>,
    ) -> impl Future<Output = Sent> {
        match self.sender.as_mut().expect("it is taken only in drop") {
            Sender::Http1(sender) => Either::Left(sender.try_send_request(request)),
            Sender::Http2(stream) => Either::Right(stream.send(request)),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(Sender::Http1(mut sender)) = self.sender.take() else { return };
        let list = self.list.clone();
        let put_back =
            move |sender| list.borrow_mut().push((Connection::Http1(sender), Instant::now()));
        if sender.is_ready() {
            put_back(sender);
        } else if !sender.is_closed() {
            // hyper has yet to finish the exchange, or to find that it was abandoned.
            spawn_local(async move { sender.ready().await.map(|()| put_back(sender)) });
        }
    }
}
