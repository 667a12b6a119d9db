//! Takes one request through the user's filter and the routing filter to an instance, and brings
//! the response back.

use std::cell::{Cell, OnceCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll};

use bytes::Bytes;
use hyper::body::{Body as _, Incoming, SizeHint};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Version};
use serin_host::Direction;
use serin_routemap::feed::Reason;
use serin_routemap::host::property::{CLIENT_LEFT_FLAG, CUT_FLAG};
use tokio::time::Instant;

use super::BoxError;
use super::access_log::OriginalRequest;
use super::body::{Body, Polled};
use super::client::Client;
use super::deadline_timer::DeadlineTimer;
use super::filter::{FilterContext, Filtered, Routing, Stop};
use super::head::{RequestHead, ResponseHead};
use super::reply::{Refusal, Reply};
use super::request_info::RequestInfo;
use super::upstream::{self, Lease, Upload};
use super::{edits, forwarding, mirror};

const OVER_LIMIT: Refusal = Refusal::unavailable("the proxy has too many connections");
const FILTER_FAILED: Refusal = Refusal::unavailable("a filter failed");
const BAD_UPGRADE: Refusal =
    Refusal(StatusCode::BAD_GATEWAY, "the instance switched to a protocol that was not asked for");

/// An exchange lives until the response has been sent, or the client has gone.
pub(super) struct Exchange {
    client: Rc<Client>,
    info: Rc<RequestInfo>,
    original: Option<OriginalRequest>,
    grpc: bool,
    user: Option<Rc<FilterContext>>,
    routing: OnceCell<Routing>,
    upload: OnceCell<Rc<Upload>>,
    lease: Cell<Option<Lease>>,
}

/// The client's connection relays this WebSocket once the response has been sent.
pub(super) struct Tunnel {
    pub(super) upstream: OnUpgrade,
    pub(super) exchange: Exchange,
}

struct PreparedResponse {
    head: ResponseHead,
    body: Body,
    upgrade: Option<OnUpgrade>,
}

/// Handles one request. Returning an error resets the stream.
pub(super) async fn handle(
    client: Rc<Client>,
    request: Request<Incoming>,
) -> Result<Response<ResponseBody>, BoxError> {
    let (parts, body) = request.into_parts();
    let (version, is_head) = (parts.version, parts.method == Method::HEAD);
    let shared = &client.worker.shared;
    let source = client.peer.client(&parts.headers, &shared.trusted_proxies);
    let info = Rc::new(RequestInfo::new(source, client.local, version));
    let (head, validity) = forwarding::inbound(parts, &client.peer);
    let validity = if client.over_limit { Err(OVER_LIMIT) } else { validity };
    let user_filter = client.worker.user_filter.as_ref().filter(|_| validity.is_ok());
    let exchange = Exchange {
        original: shared.access_log.as_ref().map(|_| OriginalRequest::from(&head)),
        grpc: forwarding::is_grpc(&head),
        user: user_filter.map(|filter| Rc::new(filter.open(info.clone()))),
        routing: OnceCell::new(),
        upload: OnceCell::new(),
        lease: Cell::new(None),
        client: client.clone(),
        info,
    };
    let awaited = client.begin_request();

    let PreparedResponse { mut head, body, upgrade } = match validity {
        Ok(()) => exchange.run(head, Body::Streamed(body)).await?,
        Err(refusal) => exchange.local(refusal.into()),
    };
    drop(awaited);
    exchange.info.status.set(Some(head.line));
    if validity.is_err() && version != Version::HTTP_2 {
        head.fields.insert(CONNECTION, HeaderValue::from_static("close"));
    }
    let exchange = match upgrade.filter(|_| head.line == StatusCode::SWITCHING_PROTOCOLS) {
        Some(upstream) => {
            client.tunnel.set(Some(Box::new(Tunnel { upstream, exchange })));
            None
        }
        None => Some(exchange),
    };
    let body = if is_head { Body::Whole(Bytes::new()) } else { body };
    if let Some(exchange) = exchange.as_ref().filter(|_| !body.is_end_stream()) {
        // This stands unless the body is read to its end or to an error.
        exchange.info.ending.set(CLIENT_LEFT_FLAG);
    }
    let mut response = Response::new(ResponseBody {
        body,
        exchange,
        waiting_since: None,
        timer: DeadlineTimer::default(),
    });
    (*response.status_mut(), *response.headers_mut()) = (head.line, head.fields);
    Ok(response)
}

impl Exchange {
    async fn run(&self, head: RequestHead, body: Body) -> Result<PreparedResponse, BoxError> {
        let Some(user) = &self.user else { return self.route(head, body).await };
        // The future is boxed, so that a proxy without a user's filter has smaller futures.
        Box::pin(self.run_filtered(user, head, body)).await
    }

    async fn run_filtered(
        &self,
        user: &Rc<FilterContext>,
        head: RequestHead,
        body: Body,
    ) -> Result<PreparedResponse, BoxError> {
        let onward = async {
            let head = self.unless_idle(user.request_headers(head, body.is_end_stream())).await?;
            let body = Filtered::wrap(body, user, Direction::Request);
            let stopped = |context: &mut task::Context<'_>| user.poll_stop(context);
            let outcome = tokio::select! {
                biased;
                stop = poll_fn(stopped) => return Err(stop),
                outcome = self.route(head, body) => outcome,
            };
            outcome.map_err(|_| Stop::Reset)
        };
        // As in Envoy, a filter sees the reply that it made to a request, unless it has trapped.
        let PreparedResponse { head, body, upgrade } = match onward.await {
            Ok(response) => response,
            Err(Stop::Failed) => return self.stopped(Stop::Failed),
            Err(stop) => self.stopped(stop)?,
        };
        self.info.status.set(Some(head.line));
        match self.unless_idle(user.response_headers(head, body.is_end_stream())).await {
            Ok(head) => Ok(PreparedResponse {
                head,
                body: Filtered::wrap(body, user, Direction::Response),
                upgrade,
            }),
            Err(stop) => self.stopped(stop),
        }
    }

    async fn route(&self, head: RequestHead, body: Body) -> Result<PreparedResponse, BoxError> {
        let worker = &self.client.worker;
        let decided =
            Routing::decide(&worker.routing_filter, &self.info, head, body.is_end_stream());
        let (routing, mut head) = match decided.await {
            Ok((routing, head)) => (self.routing.get_or_init(|| routing), head),
            Err(stop) => return self.stopped(stop),
        };
        let (has_extras, body) = match self.info.properties.borrow().extras() {
            extras if extras.is_empty() => (false, body),
            extras => {
                edits::of_request(extras, &mut head);
                (true, mirror::copy(worker, routing.copies(extras), &head, body))
            }
        };
        let upload = (!body.is_end_stream()).then(|| self.upload.get_or_init(|| Upload::new(body)));
        let outcome = upstream::send(worker, &self.info, &head, upload).await;
        let outcome = outcome.and_then(|(response, lease)| self.accept(&head, response, lease));
        let mut answer = outcome.unwrap_or_else(|refusal| self.local(refusal.into()));
        routing.show_response(&mut answer.head, answer.body.is_end_stream());
        if has_extras {
            edits::of_response(self.info.properties.borrow().extras(), &mut answer.head);
        }
        Ok(answer)
    }

    fn accept(
        &self,
        request: &RequestHead,
        mut response: Response<Incoming>,
        lease: Lease,
    ) -> Result<PreparedResponse, Refusal> {
        let switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if switched
            && ![&request.fields, response.headers()].into_iter().all(forwarding::is_websocket)
        {
            return Err(BAD_UPGRADE);
        }
        let upgrade = switched.then(|| hyper::upgrade::on(&mut response));
        let (parts, body) = response.into_parts();
        let mut head = ResponseHead { line: parts.status, fields: parts.headers };
        forwarding::strip_hop_by_hop(&mut head.fields);
        if switched {
            forwarding::mark_websocket(&mut head.fields);
        }
        self.lease.set(Some(lease));
        Ok(PreparedResponse { head, body: Body::Streamed(body), upgrade })
    }

    /// Limits the wait, so that a filter which pauses and never resumes cannot hold a request for
    /// ever.
    async fn unless_idle<T>(&self, step: impl Future<Output = Result<T, Stop>>) -> Result<T, Stop> {
        let timed_out =
            Refusal(StatusCode::GATEWAY_TIMEOUT, "the filter held the request too long");
        let outcome = tokio::time::timeout(self.client.limits().idle_timeout, step).await;
        outcome.unwrap_or_else(|_| Err(timed_out.into()))
    }

    fn stopped(&self, stop: Stop) -> Result<PreparedResponse, BoxError> {
        match stop {
            Stop::Reply(reply) => Ok(self.local(*reply)),
            Stop::Reset => Err("a filter reset the stream".into()),
            Stop::Failed => {
                self.client.worker.shared.stats.count_refusals("", Reason::FilterFailed, 1);
                Ok(self.local(FILTER_FAILED.into()))
            }
        }
    }

    fn local(&self, reply: Reply) -> PreparedResponse {
        let (head, body) = reply.into_parts(self.grpc);
        PreparedResponse { head, body: Body::Whole(body), upgrade: None }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.client.end_request();
        if let (Some(log), Some(original)) = (&self.client.worker.shared.access_log, &self.original)
        {
            log.record(original, &self.info);
        }
    }
}

pub(super) struct ResponseBody {
    body: Body,
    exchange: Option<Exchange>,
    waiting_since: Option<Instant>,
    timer: DeadlineTimer,
}

impl hyper::body::Body for ResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Polled {
        let Self { body, exchange, waiting_since, timer } = self.get_mut();
        let Some(exchange) = exchange else { return Poll::Ready(None) };
        let Poll::Ready(mut frame) = Pin::new(&mut *body).poll_frame(context) else {
            // The stream is not idle while the request's body is still being sent.
            let since = *waiting_since.get_or_insert_with(Instant::now);
            let since =
                exchange.upload.get().map_or(since, |upload| since.max(upload.last_activity()));
            let stalled = timer.poll(since + exchange.client.limits().idle_timeout, context);
            return stalled.map(|()| {
                exchange.info.ending.set(CUT_FLAG);
                Some(Err("the response stalled".into()))
            });
        };
        *waiting_since = None;
        match &frame {
            Some(Ok(frame)) if frame.is_data() && !body.is_end_stream() => {}
            Some(Err(_)) => exchange.info.ending.set(CUT_FLAG),
            _ => exchange.info.ending.set(0),
        }
        if let Some(Ok(frame)) = &mut frame
            && let (Some(trailers), Some(routing)) = (frame.trailers_mut(), exchange.routing.get())
        {
            routing.show_response_trailers(trailers);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
