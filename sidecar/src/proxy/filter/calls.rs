//! The HTTP calls that a filter makes.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::CONTENT_LENGTH;
use hyper::{Response, StatusCode};
use serin_host::{CallResponse, Headers, HttpCall};

use crate::feed::{self, Feed};
use crate::net::{Address, Connection};
use crate::proxy::BoxError;
use crate::proxy::body::Body;
use crate::proxy::head::{RequestHead, ResponseHead, Trailers};
use crate::proxy::upstream::{self, Destination, Pool, Protocol, Upload};

/// Room for a very large map.
const MAX_RESPONSE_BYTES: usize = 64 << 20;

/// For a call with a timeout of zero, which in Envoy means none.
const LONGEST_CALL: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(in crate::proxy) enum Target {
    /// This process's own.
    Feed(Arc<Feed>),
    Server(Address),
}

pub(super) struct Caller {
    targets: HashMap<String, Target>,
    pool: Rc<Pool>,
    /// The feed lists a filter for as long as this lives.
    presence: Arc<Connection>,
}

impl Caller {
    pub(super) fn new(targets: HashMap<String, Target>, pool: Rc<Pool>) -> Self {
        Self { targets, pool, presence: Arc::new(Connection) }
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
        let request = request.ok_or("it has too many headers")?;
        match self.targets.get(&call.upstream).ok_or("there is no such upstream")? {
            Target::Feed(feed) => {
                read(feed::handle(feed.clone(), request, self.presence.clone()).await).await
            }
            Target::Server(address) => {
                let destination = Destination {
                    address: address.clone(),
                    protocol: Protocol::Http1,
                    tls_name: None,
                };
                let mut lease = self.pool.lease(destination).await?;
                let response = lease.send(request).await.map_err(|failure| failure.into_error())?;
                read(response).await
            }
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
