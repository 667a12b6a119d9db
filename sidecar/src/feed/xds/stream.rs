//! One xDS stream, as a gRPC call.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, BytesMut};
use http_body_util::{BodyExt, StreamBody};
use hyper::HeaderMap;
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use prost::Message;
use serin_routemap::feed::PROXY_HEADER;

use super::ProxyId;
use super::messages::{DeltaRequest, DeltaResponse};
use super::session::Session;
use crate::feed::Feed;
use crate::net::{Connection, Request, StreamedResponse};
use crate::util::lock;

pub(in crate::feed) const PATH: &str =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/DeltaAggregatedResources";

/// A gRPC message follows one byte that says whether it is compressed, and four for its length.
const PREFIX_BYTES: usize = 5;
const MAX_REQUEST_BYTES: usize = 16 << 20;
const MAX_NAMES: usize = 200_000;

/// How often a stream looks for clusters to remove.
const TIDY_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum End {
    #[error("the stream was closed")]
    Closed,
    #[error("the stream lacks the metadata {PROXY_HEADER}")]
    Unnamed,
    #[error("a request is compressed, or has more than 16 MiB")]
    TooLarge,
    #[error("the stream names more than 200,000 resources")]
    TooManyNames,
    #[error("a request does not decode")]
    Undecodable(#[from] prost::DecodeError),
}

struct Stream {
    feed: Arc<Feed>,
    proxy: ProxyId,
    id: u64,
    session: Session,
    requests: Incoming,
    unread: BytesMut,
}

pub(in crate::feed) fn serve(
    feed: Arc<Feed>,
    request: Request,
    connection: &Connection,
) -> StreamedResponse {
    let name = request.headers().get(PROXY_HEADER).and_then(|name| name.to_str().ok());
    let stream = name.map(str::to_owned).ok_or(End::Unnamed).map(|name| {
        let proxy = ProxyId { peer: connection.peer, name };
        let id = lock(&feed.envoys).open(&proxy, Instant::now());
        let (session, unread) = Default::default();
        Stream { feed, proxy, id, session, requests: request.into_body(), unread }
    });
    let frames = futures_util::stream::unfold(Some(stream), async |stream| {
        let end = match stream? {
            Ok(mut stream) => match stream.next_response().await {
                Ok(response) => return Some((Ok(framed(&response)), Some(Ok(stream)))),
                Err(end) => end,
            },
            Err(end) => end,
        };
        Some((Ok::<_, Infallible>(Frame::trailers(end.trailers())), None))
    });
    let mut response = StreamedResponse::new(StreamBody::new(frames).boxed_unsync());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

fn framed(response: &DeltaResponse) -> Frame<bytes::Bytes> {
    let message = response.encode_to_vec();
    let mut frame = BytesMut::with_capacity(PREFIX_BYTES + message.len());
    frame.put_u8(0);
    frame.put_u32(message.len() as u32);
    frame.put_slice(&message);
    Frame::data(frame.freeze())
}

impl Stream {
    async fn next_response(&mut self) -> Result<DeltaResponse, End> {
        let feed = self.feed.clone();
        loop {
            let (published, news) = (feed.changed.notified(), feed.for_streams.notified());
            if let Some(response) = self.advance(Instant::now()) {
                return Ok(response);
            }
            tokio::select! {
                frame = self.requests.frame() => {
                    let frame = frame.and_then(Result::ok).ok_or(End::Closed)?;
                    self.unread.extend_from_slice(&frame.into_data().unwrap_or_default());
                    self.read_requests()?;
                }
                () = published => {}
                () = news => {}
                () = tokio::time::sleep(TIDY_EVERY) => {}
            }
        }
    }

    fn read_requests(&mut self) -> Result<(), End> {
        while let Some(&[is_compressed, ref length @ ..]) =
            self.unread.first_chunk::<PREFIX_BYTES>()
        {
            let length = u32::from_be_bytes(*length) as usize;
            if is_compressed != 0 || length > MAX_REQUEST_BYTES {
                return Err(End::TooLarge);
            }
            if self.unread.len() < PREFIX_BYTES + length {
                break;
            }
            self.unread.advance(PREFIX_BYTES);
            let request = DeltaRequest::decode(self.unread.split_to(length))?;
            if let Some(status) = &request.error_detail {
                let (proxy, cause) = (&self.proxy.name, format!("{:.1000}", status.message));
                tracing::error!(proxy, cause, "Envoy refused a cluster");
            }
            self.session.receive(request);
        }
        if self.session.names() > MAX_NAMES { Err(End::TooManyNames) } else { Ok(()) }
    }

    /// Gives the session what is new, and returns its next response.
    fn advance(&mut self, now: Instant) -> Option<DeltaResponse> {
        let mut response = self.session.respond(now);
        if response.is_none() && (self.announce_if_ready() || self.may_begin()) {
            let (map, workers) = (self.feed.published()?, lock(&self.feed.workers));
            self.session.follow(&map, workers.stalled(&self.proxy, now), now);
            self.session.tidy(now, |name, map| workers.have_left(&self.proxy, name, map, now));
            drop(workers);
            response = self.session.respond(now);
        }
        if !self.announce_if_ready() {
            lock(&self.feed.envoys).set_busy(&self.proxy, self.id, now);
        }
        response
    }

    /// Envoy keeps the clusters of an earlier run for as long as its filters keep that run's map.
    fn may_begin(&self) -> bool {
        self.session.starts_empty()
            || (!self.session.has_begun() && lock(&self.feed.envoys).wants_map(&self.proxy))
    }

    fn announce_if_ready(&self) -> bool {
        let Some(map) = self.session.settled() else { return false };
        let refusals = self.session.refusals().cloned().collect();
        if lock(&self.feed.envoys).set_ready((&self.proxy, self.id), map, refusals) {
            self.feed.clusters_ready.notify_waiters();
        }
        true
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        lock(&self.feed.envoys).close(&self.proxy, self.id);
        self.feed.clusters_ready.notify_waiters();
    }
}

impl End {
    fn trailers(&self) -> HeaderMap {
        const OK: u16 = 0;
        const INVALID_ARGUMENT: u16 = 3;
        let status = if matches!(self, Self::Closed) { OK } else { INVALID_ARGUMENT };
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", status.into());
        if let Ok(message) = self.to_string().try_into() {
            trailers.insert("grpc-message", message);
        }
        trailers
    }
}
