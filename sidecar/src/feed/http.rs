//! The feed over HTTP.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Body;
use hyper::{Method, Request, StatusCode, Version};
use serin_routemap::feed::{CONTENT_TYPE, MAP_PATH, MAP_WANTED, POLL_PATH, REPORT_PATH};
use serin_routing::routes::Routes;

use super::{Answer, Feed, PollCall, notes, xds};
use crate::net::{self, Connection, Response, StreamedResponse, respond, text};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

const MAX_POLL_BYTES: usize = 64 << 10;
const MAX_REPORT_BYTES: usize = 16 << 20;
const MAX_MAP_BYTES: usize = 64 << 20;

/// Answers a request that came to the feed's listener.
pub(crate) async fn handle_connected(
    feed: Arc<Feed>,
    request: net::Request,
    connection: Arc<Connection>,
) -> StreamedResponse {
    if request.version() == Version::HTTP_2 && request.uri().path() == xds::PATH {
        return xds::serve(feed, request, &connection);
    }
    handle(feed, request, connection).await.map(BodyExt::boxed_unsync)
}

/// Answers a filter's call.
pub(crate) async fn handle(
    feed: Arc<Feed>,
    request: Request<impl Body<Error: Into<BoxError>>>,
    connection: Arc<Connection>,
) -> Response {
    let answer = match (request.method(), request.uri().path()) {
        (&Method::POST, POLL_PATH) => match read_poll(request).await {
            Ok(call) => feed.poll(call, &connection).await,
            Err(cause) => return text(StatusCode::BAD_REQUEST, &format!("not a poll: {cause}")),
        },
        (&Method::POST, REPORT_PATH) => match take_report(&feed, request).await {
            Ok(true) => Answer::Unchanged,
            Ok(false) => Answer::NotReady,
            Err(cause) => return text(StatusCode::BAD_REQUEST, &format!("not a report: {cause}")),
        },
        (&Method::POST, MAP_PATH) => match read_map(request).await {
            Ok(routes) => {
                feed.take_over(routes);
                Answer::Unchanged
            }
            Err(cause) => {
                tracing::warn!("cannot take over a proxy's map from before this start: {cause}");
                return text(StatusCode::BAD_REQUEST, &format!("not a usable map: {cause}"));
            }
        },
        _ => {
            return text(
                StatusCode::NOT_FOUND,
                "this is serin's feed, for filters; people want the admin address",
            );
        }
    };
    match answer {
        Answer::Update(update) => respond(StatusCode::OK, CONTENT_TYPE, update),
        Answer::Unchanged => respond(StatusCode::NO_CONTENT, CONTENT_TYPE, ""),
        Answer::NotReady => text(StatusCode::SERVICE_UNAVAILABLE, "not ready"),
        Answer::MapWanted => {
            let status = StatusCode::from_u16(MAP_WANTED).unwrap_or_default();
            text(status, "post the applied map first")
        }
    }
}

async fn read_poll(
    request: Request<impl Body<Error: Into<BoxError>>>,
) -> Result<PollCall, BoxError> {
    Ok(PollCall::decode(&read_body(request, MAX_POLL_BYTES).await?)?)
}

async fn take_report(
    feed: &Feed,
    request: Request<impl Body<Error: Into<BoxError>>>,
) -> Result<bool, BoxError> {
    Ok(feed.report(&read_body(request, MAX_REPORT_BYTES).await?)?)
}

/// Reads a filter's map on a blocking thread, so that compiling its regexes does not stall the
/// control thread.
async fn read_map(request: Request<impl Body<Error: Into<BoxError>>>) -> Result<Routes, BoxError> {
    let body = read_body(request, MAX_MAP_BYTES).await?;
    Ok(tokio::task::spawn_blocking(move || notes::routes_of(&body)).await??)
}

async fn read_body(
    request: Request<impl Body<Error: Into<BoxError>>>,
    limit: usize,
) -> Result<Bytes, BoxError> {
    Ok(Limited::new(request.into_body(), limit).collect().await?.to_bytes())
}
