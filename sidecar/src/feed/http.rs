//! The feed over HTTP.

use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use hyper::body::Body;
use hyper::{Method, Request, StatusCode};
use prost::Message;
use serin_routemap::feed::{CONTENT_TYPE, POLL_PATH, REPORT_PATH};

use super::{Answer, Feed};
use crate::net::{Connection, Response, respond, text};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

const MAX_POLL_BYTES: usize = 64 << 10;
const MAX_REPORT_BYTES: usize = 16 << 20;

pub(crate) async fn handle(
    feed: Arc<Feed>,
    request: Request<impl Body<Error: Into<BoxError>>>,
    connection: Arc<Connection>,
) -> Response {
    let answer = match (request.method(), request.uri().path()) {
        (&Method::POST, POLL_PATH) => match read(request, MAX_POLL_BYTES).await {
            Ok(poll) => feed.poll(poll, Arc::downgrade(&connection)).await,
            Err(cause) => return text(StatusCode::BAD_REQUEST, &format!("not a poll: {cause}")),
        },
        (&Method::POST, REPORT_PATH) => match read(request, MAX_REPORT_BYTES)
            .await
            .map(|report| feed.report(report))
        {
            Ok(true) => Answer::Unchanged,
            Ok(false) => Answer::NotReady,
            Err(cause) => return text(StatusCode::BAD_REQUEST, &format!("not a report: {cause}")),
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
    }
}

async fn read<M: Message + Default>(
    request: Request<impl Body<Error: Into<BoxError>>>,
    limit: usize,
) -> Result<M, BoxError> {
    Ok(M::decode(Limited::new(request.into_body(), limit).collect().await?.to_bytes())?)
}
