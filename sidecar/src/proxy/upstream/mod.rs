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
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{CONTENT_LENGTH, HOST, HeaderValue, TRANSFER_ENCODING};
use hyper::http::uri::Scheme;
use hyper::{Method, Request, Response, StatusCode, Uri};
use serin_routemap::host::Statuses;
use serin_util::host_port;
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
const NO_TLS: Refusal =
    Refusal::unavailable("the app needs TLS, and the proxy trusts no authority");
const BAD_HOST: Refusal = Refusal::bad_request("the request's Host is not valid");
const BAD_BODY: Refusal = Refusal::bad_request("the request's body is broken");
const SLOW_BODY: Refusal = Refusal(StatusCode::REQUEST_TIMEOUT, "the request's body stalled");
const UNREACHABLE: Refusal = Refusal::unavailable("no instance accepted a connection");
const BROKEN: Refusal = Refusal::unavailable("the connection to the instance broke");
const INVALID_RESPONSE: Refusal =
    Refusal(StatusCode::BAD_GATEWAY, "the instance's response is not valid HTTP");
const SLOW: Refusal = Refusal(StatusCode::GATEWAY_TIMEOUT, "the instance did not respond in time");

/// Describes one attempt, as the routing filter's plan has it.
struct Attempt {
    address: SocketAddr,
    destination: Destination,
    /// This replaces the client's `Host`.
    host: Option<HeaderValue>,
    timeout: Option<Duration>,
    /// These statuses lead to another attempt.
    retry_on: Statuses,
    is_last: bool,
}

pub(super) async fn send(
    worker: &Worker,
    info: &RequestInfo,
    head: &RequestHead,
    upload: Option<&Rc<Upload>>,
) -> Result<(Response<Incoming>, Lease), Refusal> {
    let is_safe = matches!(head.line.method, Method::GET | Method::HEAD | Method::OPTIONS);
    let can_replay = || upload.is_none_or(|upload| upload.can_replay());
    loop {
        let Attempt { address, destination, host, timeout, retry_on, is_last } =
            Attempt::next(info, head, worker.shared.always_tls).ok_or(NOT_STEERED)?;
        let (protocol, tls) = (destination.protocol, destination.tls_name.is_some());
        if tls && worker.shared.upstream_tls.is_none() {
            return Err(NO_TLS);
        }
        info.attempts.update(|attempts| attempts + 1);
        info.upstream.set(Some(address));
        let lease = worker.pool.lease(destination).await;
        info.connect_failed.set(lease.is_err());
        let lease = lease.inspect_err(|error| {
            tracing::debug!(%address, %error, "cannot connect to an instance");
        });
        let mut lease = match lease {
            Ok(lease) => lease,
            Err(_) if is_last => return Err(UNREACHABLE),
            Err(_) => continue,
        };
        let mut head = head.clone();
        if let Some(host) = host {
            head.fields.insert(HOST, host);
        }
        head.line.scheme = if tls { Scheme::HTTPS } else { Scheme::HTTP };
        let request = request(head, upload, protocol).ok_or(BAD_HOST)?;
        let mut limits = worker.shared.limits;
        limits.response_timeout = timeout.unwrap_or(limits.response_timeout);
        let mut failure = match with_timeout(lease.send(request), upload, &limits).await? {
            Ok(response) if retry_on.contains(response.status().as_u16()) && can_replay() => {
                continue;
            }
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
        let harmless = is_safe || unsent || was_refused(&error);
        if is_last || !harmless || !can_replay() {
            return Err(if error.is_parse() { INVALID_RESPONSE } else { BROKEN });
        }
    }
}

impl Attempt {
    /// As in Envoy, the last instance is tried again when no other is left.
    fn next(info: &RequestInfo, head: &RequestHead, always_tls: bool) -> Option<Self> {
        let (properties, number) = (info.properties.borrow(), usize::from(info.attempts.get()) + 1);
        let plan = properties.plan();
        let instance = plan.instances.iter().take(number).next_back()?;
        let is_http2 =
            forwarding::is_grpc(head) || (plan.http2 && !forwarding::is_websocket(&head.fields));
        let is_last = number >= plan.max_attempts();
        let name = Some(instance.host).filter(|name| !name.is_empty());
        Some(Self {
            address: instance.socket,
            destination: Destination {
                address: Address::Tcp(instance.socket),
                protocol: if is_http2 { Protocol::Http2 } else { Protocol::Http1 },
                tls_name: match plan.tls_name {
                    None if always_tls => Some(host_port::split(name?).0.into()),
                    name => name.map(Into::into),
                },
            },
            host: if plan.rewrite_host { Some(name?.try_into().ok()?) } else { None },
            timeout: plan.timeout,
            retry_on: if is_last { Statuses::default() } else { plan.retry_on },
            is_last,
        })
    }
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
