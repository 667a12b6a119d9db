//! Sends a request to the instances that the routing filter chose, and retries as Envoy does.

mod http2;
mod pool;
mod upload;

use std::error::Error as _;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use hyper::body::Incoming;
use hyper::header::{CONTENT_LENGTH, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::http::uri::Scheme;
use hyper::{Method, Request, Response, StatusCode, Uri};
use serin_routemap::MAX_TRIES;
use tokio::time::{Instant, sleep_until};

use super::head::RequestHead;
use super::reply::Refusal;
use super::request_info::RequestInfo;
use super::worker::Worker;
use super::{Limits, forwarding};
use crate::net::Address;
pub(super) use pool::{Destination, Lease, Pool, Protocol};
pub(super) use upload::Upload;
use upload::{Progress, RequestBody};

const NOT_STEERED: Refusal = Refusal::unavailable("the routing filter named no instance");
const BAD_HOST: Refusal = Refusal::bad_request("the request's Host is not valid");
const BAD_BODY: Refusal = Refusal::bad_request("the request's body is broken");
const SLOW_BODY: Refusal = Refusal(StatusCode::REQUEST_TIMEOUT, "the request's body stalled");
const UNREACHABLE: Refusal = Refusal::unavailable("no instance accepted a connection");
const BROKEN: Refusal = Refusal::unavailable("the connection to the instance broke");
const INVALID_RESPONSE: Refusal =
    Refusal(StatusCode::BAD_GATEWAY, "the instance's response is not valid HTTP");
const SLOW: Refusal = Refusal(StatusCode::GATEWAY_TIMEOUT, "the instance did not respond in time");

pub(super) async fn send(
    worker: &Worker,
    info: &RequestInfo,
    head: &RequestHead,
    upload: Option<&Rc<Upload>>,
) -> Result<(Response<Incoming>, Lease), Refusal> {
    let protocol = if forwarding::is_grpc(head) { Protocol::Http2 } else { Protocol::Http1 };
    let is_safe = matches!(head.line.method, Method::GET | Method::HEAD | Method::OPTIONS);
    let tls = worker.shared.upstream_tls.is_some();
    let mut refusal = NOT_STEERED;
    for attempt in 0..MAX_TRIES {
        let (address, destination, host) =
            choose(info, attempt, protocol, tls).ok_or(NOT_STEERED)?;
        info.attempts.update(|attempts| attempts + 1);
        info.upstream.set(Some(address));
        let lease = worker.pool.lease(destination).await;
        info.connect_failed.set(lease.is_err());
        let mut lease = match lease {
            Ok(lease) => lease,
            Err(error) => {
                tracing::debug!(%address, %error, "cannot connect to an instance");
                refusal = UNREACHABLE;
                continue;
            }
        };
        let mut head = head.clone();
        if let Some(host) = host {
            head.fields.insert(HOST, host);
        }
        head.line.scheme = if tls { Scheme::HTTPS } else { Scheme::HTTP };
        let request = request(head, upload, protocol).ok_or(BAD_HOST)?;
        let mut failure =
            match with_timeout(lease.send(request), upload, &worker.shared.limits).await? {
                Ok(response) => {
                    upload.inspect(|upload| upload.discard_kept());
                    return Ok((response, lease));
                }
                Err(failure) => failure,
            };
        let (unsent, error) = (failure.take_message().is_some(), failure.into_error());
        if upload.is_some_and(|upload| upload.progress() == Progress::Failed) {
            return Err(BAD_BODY);
        }
        tracing::debug!(%address, ?error, "a request to an instance failed");
        refusal = if error.is_parse() { INVALID_RESPONSE } else { BROKEN };
        let harmless = is_safe || unsent || was_refused(&error);
        if !(harmless && upload.is_none_or(|upload| upload.can_replay())) {
            break;
        }
    }
    Err(refusal)
}

/// Returns the instance for an attempt, and the `Host` to send if it is rewritten. As in Envoy, the
/// last instance is tried again when no other is left.
fn choose(
    info: &RequestInfo,
    attempt: usize,
    protocol: Protocol,
    tls: bool,
) -> Option<(SocketAddr, Destination, Option<HeaderValue>)> {
    let properties = info.properties.borrow();
    let plan = properties.plan();
    let address = plan.addresses.iter().take(attempt + 1).next_back()?.parse().ok()?;
    let name = plan.hosts.iter().take(attempt + 1).next_back().copied();
    let tls_name = if tls { Some(name?.into()) } else { None };
    let host = if plan.rewrite_host { Some(name?.try_into().ok()?) } else { None };
    Some((address, Destination { address: Address::Tcp(address), protocol, tls_name }, host))
}

pub(super) fn request(
    RequestHead { line, mut fields }: RequestHead,
    upload: Option<&Rc<Upload>>,
    protocol: Protocol,
) -> Option<Request<RequestBody>> {
    let uri = match protocol {
        Protocol::Http1 => {
            // Without this header, hyper assumes that a GET of unknown length has no body.
            if upload.is_some() && !fields.contains_key(CONTENT_LENGTH) {
                fields.try_insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")).ok()?;
            }
            line.target.into()
        }
        Protocol::Http2 => {
            let uri = Uri::builder().scheme(line.scheme).authority(fields.remove(HOST)?.as_bytes());
            uri.path_and_query(line.target).build().ok()?
        }
    };
    let mut request = Request::new(RequestBody::new(upload));
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
        (line.method, uri, fields);
    Some(request)
}

/// Waits for the response. The response timeout runs only while the instance has the whole request
/// or is not reading it. While the client is slow, the idle timeout runs instead.
async fn with_timeout<T>(
    response: impl Future<Output = T>,
    upload: Option<&Rc<Upload>>,
    limits: &Limits,
) -> Result<T, Refusal> {
    let (started, shortest) = (Instant::now(), limits.response_timeout.min(limits.idle_timeout));
    let (mut response, mut check) = (pin!(response), pin!(sleep_until(started + shortest)));
    poll_fn(|context| {
        if let Poll::Ready(response) = response.as_mut().poll(context) {
            return Poll::Ready(Ok(response));
        }
        while check.as_mut().poll(context).is_ready() {
            let since = upload.map_or(started, |upload| upload.last_activity().max(started));
            let (deadline, refusal) = match upload.map(|upload| upload.progress()) {
                Some(Progress::AwaitsClient) => (since + limits.idle_timeout, SLOW_BODY),
                _ => (since + limits.response_timeout, SLOW),
            };
            let now = Instant::now();
            if deadline <= now {
                return Poll::Ready(Err(refusal));
            }
            check.as_mut().reset(deadline.min(now + shortest));
        }
        Poll::Pending
    })
    .await
}

/// Returns whether an HTTP/2 server has said that it did nothing with the request.
fn was_refused(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.is_some_and(|cause| match cause.reason() {
        Some(h2::Reason::REFUSED_STREAM) => true,
        Some(h2::Reason::NO_ERROR) => cause.is_go_away() && cause.is_remote(),
        _ => false,
    })
}
