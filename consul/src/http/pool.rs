//! Keep-alive HTTP/1.1 connections to one address.
//!
//! hyper-util's client is not used here, because its callers cannot demand a new connection, learn
//! that a failed one was reused, or close the idle ones. Retries and transactions need all three.

use std::io;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Instant, timeout};

use super::address::Address;
use super::tls;
use crate::error::Error;
use crate::mutex::lock;
use crate::query::MAX_REPLY_BYTES;

/// This covers the name lookup, the TCP handshake and the TLS handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Idle connections count against Consul's limit of 200 per address.
const MAX_IDLE: usize = 32;

/// A firewall may silently drop an idle connection, and using it would then cost a timeout.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);

type Connection = http1::SendRequest<Full<Bytes>>;

pub(super) struct ConnectionPool {
    address: Address,
    tls: Option<tls::Connector>,
    idle: Mutex<Vec<(Connection, Instant)>>,
}

pub(super) enum Failure {
    /// The connection broke before a response began, so another connection may work.
    Unanswered(hyper::Error),
    /// No response began within this time.
    TimedOut(Duration),
    Body(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unanswered(error) => disconnected(error),
            Failure::TimedOut(head_timeout) => Error::Timeout(head_timeout),
            Failure::Body(error) => error,
        }
    }
}

impl ConnectionPool {
    pub(super) fn new(address: Address, tls: Option<tls::Connector>) -> Self {
        Self { address, tls, idle: Mutex::default() }
    }

    pub(super) fn take_idle(&self) -> Option<Connection> {
        self.idle().pop().map(|(connection, _)| connection)
    }

    pub(super) fn close_idle(&self) {
        self.idle().clear();
    }

    pub(super) async fn connect(&self) -> Result<Connection, Error> {
        let unreachable = |cause| Error::Connect { address: self.address.to_string(), cause };
        let open = async {
            match &self.address {
                Address::Tcp { host, port, .. } => {
                    let stream =
                        TcpStream::connect((host.as_str(), *port)).await.map_err(unreachable)?;
                    stream.set_nodelay(true).map_err(unreachable)?;
                    self.secure(stream).await
                }
                Address::Unix { path, .. } => {
                    self.secure(UnixStream::connect(path).await.map_err(unreachable)?).await
                }
            }
        };
        // The future is boxed, or every watch would hold the memory that a TLS handshake needs.
        timeout(CONNECT_TIMEOUT, Box::pin(open))
            .await
            .map_err(|_| unreachable(io::ErrorKind::TimedOut.into()))?
    }

    pub(super) async fn send(
        &self,
        connection: Connection,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Vec<u8>>, Failure> {
        self.send_within(Duration::MAX, connection, request).await
    }

    /// Sends a request, and waits at most `head_timeout` for the response to begin.
    ///
    /// The connection returns to the pool only after the whole response. Cancelling the call closes
    /// it.
    pub(super) async fn send_within(
        &self,
        head_timeout: Duration,
        mut connection: Connection,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Vec<u8>>, Failure> {
        let head = async {
            connection.ready().await?;
            connection.send_request(request).await
        };
        let response =
            timeout(head_timeout, head).await.map_err(|_| Failure::TimedOut(head_timeout))?;
        let response = response.map_err(Failure::Unanswered)?;
        let (head, body) = response.into_parts();
        let body = collect(body).await.map_err(Failure::Body)?;
        let mut idle = self.idle();
        if idle.len() < MAX_IDLE {
            idle.push((connection, Instant::now()));
        }
        Ok(Response::from_parts(head, body))
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Connection, Instant)>> {
        let mut idle = lock(&self.idle);
        idle.retain(|(connection, since)| {
            !connection.is_closed() && since.elapsed() < MAX_IDLE_TIME
        });
        idle
    }

    async fn secure(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Connection, Error> {
        match &self.tls {
            Some(tls) => handshake(tls.connect(stream).await.map_err(Error::Tls)?).await,
            None => handshake(stream).await,
        }
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Connection, Error> {
    let (connection, driver) =
        http1::handshake(TokioIo::new(stream)).await.map_err(disconnected)?;
    // The task ends with the connection. Its errors reach the caller that is sending a request.
    tokio::spawn(driver);
    Ok(connection)
}

async fn collect(mut body: Incoming) -> Result<Vec<u8>, Error> {
    if body.size_hint().lower() > MAX_REPLY_BYTES as u64 {
        return Err(Error::TooLarge(MAX_REPLY_BYTES));
    }
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        if let Some(data) = frame.map_err(disconnected)?.data_ref() {
            if bytes.len() + data.len() > MAX_REPLY_BYTES {
                return Err(Error::TooLarge(MAX_REPLY_BYTES));
            }
            bytes.extend_from_slice(data);
        }
    }
    Ok(bytes)
}

/// Converts hyper's error, and adds the cause that its message leaves out, such as a TLS alert.
fn disconnected(error: hyper::Error) -> Error {
    Error::Disconnected(match std::error::Error::source(&error) {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    })
}
