//! The sidecar's own HTTP: the servers of the feed and the admin API, and single requests.

mod address;
mod auth;
mod endpoint;
mod exchange;
mod limiter;
mod listener;
mod reloading;
mod server;
pub(crate) mod tls;
mod token;

use std::convert::Infallible;
use std::net::IpAddr;

use bytes::Bytes;
use http_body_util::Full;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};

pub(crate) use address::Address;
pub(crate) use auth::{ListenerAuth, Role};
pub(crate) use endpoint::Endpoint;
pub(crate) use exchange::exchange;
#[cfg(feature = "proxy")]
pub(crate) use listener::PAUSE_AFTER_ERROR;
pub(crate) use listener::{Listener, Stream};
pub(crate) use reloading::Reloading;
pub(crate) use server::serve;
pub(crate) use token::{TokenSource, Tokens};

pub(crate) type Request = hyper::Request<Incoming>;
pub(crate) type Response = hyper::Response<Full<Bytes>>;
pub(crate) type StreamedResponse = hyper::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// This lives as long as the connection that a request came on.
#[derive(Default)]
pub(crate) struct Connection {
    /// The client's address, if it came over TCP.
    pub(crate) peer: Option<IpAddr>,
}

pub(crate) fn respond(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(crate) fn text(status: StatusCode, line: &str) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("{line}\n"))
}
