//! HTTP/1.1 clients. They never retry, which would hide a failed request.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::HeaderMap;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HeaderName, HeaderValue};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::wait::{WAIT_LIMIT, block_on};

#[derive(Clone, Debug)]
pub struct Request(pub(crate) hyper::Request<Full<Bytes>>);

impl Request {
    /// Makes a `GET /` for a host.
    pub fn to(host: &str) -> Self {
        Self(hyper::Request::default()).header("host", host)
    }

    pub fn path(mut self, path: &str) -> Self {
        *self.0.uri_mut() = path.parse().unwrap();
        self
    }

    /// Adds a header, keeping any of the same name.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let name: HeaderName = name.parse().unwrap();
        self.0.headers_mut().append(name, HeaderValue::from_bytes(value.as_ref()).unwrap());
        self
    }

    /// Sets the default grouping key.
    pub fn user(self, key: impl AsRef<[u8]>) -> Self {
        self.header("x-correlation-id", key)
    }

    pub fn body(mut self, method: &str, body: impl Into<Bytes>) -> Self {
        *self.0.method_mut() = method.parse().unwrap();
        *self.0.body_mut() = Full::new(body.into());
        self
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        match self.headers.get(name) {
            Some(value) => value.to_str().unwrap(),
            None => panic!("no {name} in {self:?}"),
        }
    }

    /// Returns the name of the backend that answered 200.
    #[track_caller]
    pub fn backend(&self) -> &str {
        assert_eq!(self.status, 200, "{self:?}");
        self.header("x-backend")
    }

    /// Asserts that serin itself answered with `status`, and said why.
    #[track_caller]
    pub fn assert_refused(&self, status: u16) {
        assert_eq!(self.status, status, "{self:?}");
        assert!(!self.header("x-serin-reason").is_empty());
    }

    /// Returns the JSON body, or an error unless the status is 200.
    pub fn json(&self) -> Result<Value> {
        ensure!(self.status == 200, "{}: {}", self.status, String::from_utf8_lossy(&self.body));
        Ok(serde_json::from_slice(&self.body)?)
    }
}

/// A client keeps one connection alive.
pub struct Client {
    address: SocketAddr,
    connection: Option<SendRequest<Full<Bytes>>>,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, connection: None }
    }

    #[track_caller]
    pub fn send(&mut self, request: Request) -> Reply {
        self.try_send(request).unwrap()
    }

    /// Returns the name of the backend that serves a request.
    #[track_caller]
    pub fn backend(&mut self, request: Request) -> String {
        self.send(request).backend().to_owned()
    }

    pub fn try_send(&mut self, request: Request) -> Result<Reply> {
        block_on(async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => connect(self.address).await?,
            };
            connection.ready().await?;
            let (head, body) = connection.send_request(request.0).await?.into_parts();
            let body = body.collect().await?.to_bytes();
            if head.headers.get("connection").is_none_or(|value| value != "close") {
                self.connection = Some(connection);
            }
            Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
        })
    }
}

pub(crate) async fn connect(address: SocketAddr) -> Result<SendRequest<Full<Bytes>>> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Bytes that have been sent as they are, and whose answer can be read later.
pub struct RawRequest(std::net::TcpStream);

impl RawRequest {
    pub fn send(address: SocketAddr, bytes: &[u8]) -> Self {
        let mut stream = std::net::TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        stream.write_all(bytes).unwrap();
        Self(stream)
    }

    pub fn status(self) -> u16 {
        let mut line = String::new();
        BufReader::new(self.0).read_line(&mut line).unwrap();
        let status = line.split(' ').nth(1).and_then(|status| status.parse().ok());
        status.unwrap_or_else(|| panic!("not a status line: {line:?}"))
    }
}
