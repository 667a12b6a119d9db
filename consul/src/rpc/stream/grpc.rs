//! One gRPC connection to a server, which carries a stream of events for each service.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper::{HeaderMap, Request};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use prost::Message;

use super::StreamError;
use crate::query::MAX_REPLY_BYTES;
use crate::rpc::dial::Socket;
use crate::wire::events::{Event, SubscribeRequest};

const METHOD: &str = "http://consul/subscribe.StateChangeSubscription/Subscribe";
const ABORTED: &str = "10";
const UNIMPLEMENTED: &str = "12";

/// A message starts with a byte that says whether it is compressed, and four for its length.
const PREFIX_BYTES: usize = 5;

/// Consul closes a connection that pings more often than every 15 s.
const PING_EVERY: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// The connection's window is far larger than a stream's, so an unread stream delays no other.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 1 << 30;

/// The connection closes when the last clone and the last stream are dropped.
#[derive(Clone)]
pub(in crate::rpc) struct Channel(http2::SendRequest<Full<Bytes>>);

pub(super) struct Events {
    body: Incoming,
    unread: BytesMut,
}

impl Channel {
    pub(in crate::rpc) async fn open(socket: Socket) -> Result<Self, StreamError> {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(TokioIo::new(socket))
            .await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Returns once the server has sent its first event. After a resumption, that is the next change.
    pub(super) async fn subscribe(
        mut self,
        request: SubscribeRequest,
    ) -> Result<Events, StreamError> {
        let length = u32::try_from(request.encoded_len()).unwrap_or(u32::MAX).to_be_bytes();
        let body = [&[0], &length[..], &request.encode_to_vec()].concat();
        let request = Request::post(METHOD)
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(body.into())
            .map_err(|_| StreamError::Malformed)?;
        let (head, body) = self.0.send_request(request).await?.into_parts();
        if head.headers.contains_key("grpc-status") || !head.status.is_success() {
            return Err(ending(&head.headers));
        }
        Ok(Events { body, unread: BytesMut::new() })
    }
}

impl Events {
    /// Cancelling this loses no event.
    pub(super) async fn next(&mut self) -> Result<Event, StreamError> {
        loop {
            if let Some([_, length @ ..]) = self.unread.first_chunk::<PREFIX_BYTES>() {
                let length = u32::from_be_bytes(*length) as usize;
                if length > MAX_REPLY_BYTES {
                    return Err(StreamError::Malformed);
                }
                if self.unread.len() >= PREFIX_BYTES + length {
                    self.unread.advance(PREFIX_BYTES);
                    let message = self.unread.split_to(length);
                    return Event::decode(message).map_err(|_| StreamError::Malformed);
                }
            }
            let frame = self.body.frame().await.ok_or_else(|| ending(&HeaderMap::new()))??;
            match frame.into_data() {
                Ok(data) => self.unread.extend_from_slice(&data),
                Err(frame) => return Err(ending(&frame.into_trailers().unwrap_or_default())),
            }
        }
    }
}

fn ending(headers: &HeaderMap) -> StreamError {
    match headers.get("grpc-status").and_then(|status| status.to_str().ok()) {
        Some(ABORTED) => StreamError::Aborted,
        Some(UNIMPLEMENTED) => StreamError::NotOffered,
        status => StreamError::Ended(format!("{:.10}", status.unwrap_or("none"))),
    }
}
