//! Makes the HTTP calls that a filter asks for.

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH};
use hyper::{Response, StatusCode};
use serin_host::{CallResponse, Headers, HttpCall};

use crate::feed::{self, Feed};
use crate::net::{Address, Connection};
use crate::proxy::body::Body;
use crate::proxy::head::{RequestHead, ResponseHead, Trailers};
use crate::proxy::upstream::{self, Destination, Pool, Protocol, Upload};
use crate::proxy::{BoxError, RemoteFeed};

/// This leaves room for a very large map.
const MAX_RESPONSE_BYTES: usize = 64 << 20;

/// This limit applies to a call with a timeout of zero, which in Envoy means no timeout.
const LONGEST_CALL: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(in crate::proxy) enum CallTarget {
    /// The call goes to this process's own feed.
    Feed(Arc<Feed>),
    /// The call goes to another sidecar's feed. The token is added here, so that it can change
    /// without restarting the filter.
    Remote(Arc<RemoteFeed>),
    Server(Address),
}

pub(super) struct CallClient {
    targets: HashMap<String, CallTarget>,
    pool: Rc<Pool>,
    /// The feed lists a filter for as long as this lives.
    feed_connection: Arc<Connection>,
    /// This is true from a logged TLS failure with the feed until TLS works again.
    tls_failing: Cell<bool>,
}

impl CallClient {
    pub(super) fn new(targets: HashMap<String, CallTarget>, pool: Rc<Pool>) -> Self {
        Self { targets, pool, feed_connection: Arc::default(), tls_failing: Cell::new(false) }
    }

    /// As in Envoy, a call that fails is answered with 503, and one that is too slow with 504.
    pub(super) async fn call(&self, call: HttpCall) -> CallResponse {
        let upstream = call.upstream.clone();
        let limit = if call.timeout.is_zero() { LONGEST_CALL } else { call.timeout };
        let (line, error) = match tokio::time::timeout(limit, self.send(call)).await {
            Ok(Ok(response)) => return response,
            Ok(Err(error)) => (StatusCode::SERVICE_UNAVAILABLE, error),
            Err(elapsed) => (StatusCode::GATEWAY_TIMEOUT, elapsed.into()),
        };
        tracing::debug!(upstream, %error, "a filter's call failed");
        let headers = ResponseHead { line, ..Default::default() }.to_list();
        CallResponse { headers, ..Default::default() }
    }

    async fn send(&self, call: HttpCall) -> Result<CallResponse, BoxError> {
        let mut head = RequestHead::from_list(&call.headers);
        if head.get(b":path") != call.headers.get(b":path") {
            return Err("its path is not valid".into());
        }
        head.fields.remove(CONTENT_LENGTH);
        let upload = (!call.body.is_empty()).then(|| {
            head.add(CONTENT_LENGTH.as_ref(), call.body.len().to_string().as_bytes());
            Upload::new(Body::Whole(call.body.into()))
        });
        let request = upstream::request(head, upload.as_ref(), Protocol::Http1);
        let mut request = request.ok_or("it has too many headers")?;
        let lease = |address: &Address, tls_name| {
            self.pool.lease(Destination {
                address: address.clone(),
                protocol: Protocol::Http1,
                tls_name,
            })
        };
        let mut lease = match self.targets.get(&call.upstream).ok_or("there is no such upstream")? {
            CallTarget::Feed(feed) => {
                return read(
                    feed::handle(feed.clone(), request, self.feed_connection.clone()).await,
                )
                .await;
            }
            CallTarget::Remote(feed) => {
                if let Some(tokens) = &feed.tokens {
                    request.headers_mut().insert(AUTHORIZATION, tokens.get().bearer());
                }
                let name = feed.tls.as_ref().map(|(_, name)| name.as_str().into());
                let lease = lease(&feed.address, name).await;
                self.note_tls_failure(lease.as_ref().err());
                lease?
            }
            CallTarget::Server(address) => lease(address, None).await?,
        };
        read(lease.send(request).await.map_err(|failure| failure.into_error())?).await
    }

    /// Logs a TLS failure, because the filter would say only that the sidecar is down.
    fn note_tls_failure(&self, error: Option<&BoxError>) {
        let error = error.and_then(|error| error.downcast_ref::<io::Error>());
        let error = error.filter(|error| error.kind() == io::ErrorKind::InvalidData);
        if let (false, Some(error)) = (self.tls_failing.replace(error.is_some()), error) {
            tracing::warn!(%error, "TLS with the feed failed; check --proxy-feed-ca and --proxy-feed-server-name");
        }
    }
}

async fn read(
    response: Response<impl hyper::body::Body<Data = Bytes, Error: Into<BoxError>>>,
) -> Result<CallResponse, BoxError> {
    let (parts, body) = response.into_parts();
    let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await?;
    Ok(CallResponse {
        headers: ResponseHead { line: parts.status, fields: parts.headers }.to_list(),
        trailers: Trailers::from(body.trailers().cloned().unwrap_or_default()).to_list(),
        body: body.to_bytes().into(),
    })
}
