//! The admin API.

use std::sync::Arc;

use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde::Serialize;

use crate::feed::{Feed, WorkerStatus};
use crate::net::{Request, Response, respond, text};
use crate::routes::Hold;
use crate::watch::{Control, Fault};

const ACCEPT_PATH: &str = "/v1/accept";

/// Where the process is in its life.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// The built-in proxy does not listen yet.
    Starting,
    Serving,
    Draining,
}

#[derive(Clone)]
pub(crate) struct Admin {
    pub(crate) feed: Arc<Feed>,
    pub(crate) control: Control,
}

#[derive(Serialize)]
struct Status<'a> {
    ready: bool,
    map: Option<u64>,
    stale: Vec<Fault>,
    holds: Vec<HeldApp<'a>>,
    proxies: Vec<WorkerStatus>,
}

#[derive(Serialize)]
struct HeldApp<'a> {
    app: &'a str,
    #[serde(flatten)]
    hold: &'a Hold,
}

impl Admin {
    pub(crate) async fn handle(self, request: Request, phase: Phase) -> Response {
        let path = request.uri().path();
        match (request.method(), path == ACCEPT_PATH) {
            (&Method::POST, true) => self.accept(request.uri().query()).await,
            (&Method::GET | &Method::HEAD, false) => self.get(path, phase).await,
            (_, true) => text(StatusCode::METHOD_NOT_ALLOWED, "only POST is allowed here"),
            (_, false) => text(StatusCode::METHOD_NOT_ALLOWED, "only GET is allowed here"),
        }
    }

    async fn get(&self, path: &str, phase: Phase) -> Response {
        match (path, self.feed.published()) {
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
                tokio::task::spawn_blocking(move || json(&published.routes)).await.unwrap_or_else(
                    |error| text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
                )
            }
            ("/readyz" | "/v1/routes", None) => text(
                StatusCode::SERVICE_UNAVAILABLE,
                "not ready: the first routes are not complete; /v1/status says why",
            ),
            ("/v1/status", _) => self.status(phase).await,
            _ => text(StatusCode::NOT_FOUND, "try /healthz, /readyz, /v1/routes or /v1/status"),
        }
    }

    async fn status(&self, phase: Phase) -> Response {
        let stale = self.control.faults().await;
        let published = self.feed.published();
        let apps = published.iter().flat_map(|published| &published.routes.apps);
        let holds =
            apps.filter_map(|(app, routes)| Some(HeldApp { app, hold: routes.hold.as_ref()? }));
        json(&Status {
            ready: published.is_some() && phase != Phase::Starting,
            map: published.as_ref().map(|published| published.id.sequence),
            stale,
            holds: holds.collect(),
            proxies: self.feed.worker_statuses(),
        })
    }

    async fn accept(&self, query: Option<&str>) -> Response {
        let app = match query.filter(|query| !query.is_empty()).map(|it| it.strip_prefix("app=")) {
            None => None,
            Some(Some(name)) => Some(percent_decode_str(name).decode_utf8_lossy().into_owned()),
            // A mistyped name must not end every hold.
            Some(None) => return text(StatusCode::BAD_REQUEST, "the only parameter is app=NAME"),
        };
        match self.control.accept(app).await {
            Ok(accepted) => json(&serde_json::json!({"accepted": accepted})),
            Err(unknown) => text(StatusCode::NOT_FOUND, &unknown.to_string()),
        }
    }
}

fn json(document: &impl Serialize) -> Response {
    match serde_json::to_vec(document) {
        Ok(body) => respond(StatusCode::OK, "application/json", body),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}
