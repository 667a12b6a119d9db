//! The admin API.

use std::sync::Arc;

use hyper::{Method, StatusCode};
use serde::Serialize;

use crate::feed::{Feed, WorkerStatus};
use crate::net::{Request, Response, respond, text};

/// Where the process is in its life.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// The built-in proxy does not listen yet.
    Starting,
    Serving,
    Draining,
}

#[derive(Serialize)]
struct Status {
    ready: bool,
    map: Option<u64>,
    proxies: Vec<WorkerStatus>,
}

pub(crate) async fn handle(feed: Arc<Feed>, request: Request, phase: Phase) -> Response {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return text(StatusCode::METHOD_NOT_ALLOWED, "only GET is allowed here");
    }
    match (request.uri().path(), feed.published()) {
        ("/healthz", _) => text(StatusCode::OK, "ok"),
        ("/readyz", _) if phase == Phase::Draining => {
            text(StatusCode::SERVICE_UNAVAILABLE, "not ready: draining")
        }
        ("/readyz", _) if phase == Phase::Starting => {
            text(StatusCode::SERVICE_UNAVAILABLE, "not ready: the proxy is starting")
        }
        ("/readyz", Some(_)) => text(StatusCode::OK, "ready"),
        // Big routes take a while to write, and changes must not wait for that.
        ("/v1/routes", Some(published)) => {
            tokio::task::spawn_blocking(move || json(&published.routes))
                .await
                .unwrap_or_else(|error| text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()))
        }
        ("/readyz" | "/v1/routes", None) => text(
            StatusCode::SERVICE_UNAVAILABLE,
            "not ready: the first routes are not complete; the log says why",
        ),
        ("/v1/status", published) => json(&Status {
            ready: published.is_some() && phase != Phase::Starting,
            map: published.map(|published| published.id.sequence),
            proxies: feed.worker_statuses(),
        }),
        _ => text(StatusCode::NOT_FOUND, "try /healthz, /readyz, /v1/routes or /v1/status"),
    }
}

fn json(document: &impl Serialize) -> Response {
    match serde_json::to_vec(document) {
        Ok(body) => respond(StatusCode::OK, "application/json", body),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}
