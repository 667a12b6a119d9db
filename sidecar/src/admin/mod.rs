//! The admin API.

mod chart;
pub(crate) mod explain;
mod exposition;
#[cfg(feature = "proxy")]
mod filter_metrics;
mod metrics;
mod node;
pub(crate) mod overrides;
mod page;
mod passed_over;
mod rollouts;
pub(crate) mod status;
pub(crate) mod trouble;
mod ttl_cache;

use std::sync::{Arc, Mutex};

use http_body_util::{BodyExt, Limited};
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serin_routing::routes::Routes;

use crate::control::fleet::Fleet;
use crate::control::overrides::Overrides;
use crate::control::rollout::Summary;
use crate::feed::{Feed, Published};
use crate::net::{Request, Response, respond, text};
use crate::pipeline::history::History;
use crate::pipeline::saved::Saved;
use crate::pipeline::{Pipeline, PipelineHandle, Source};
pub(crate) use node::Node;
use ttl_cache::TtlCache;

const MAX_BODY_BYTES: usize = 256 << 10;

/// The stage of the process's lifecycle.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// The built-in proxy is not listening yet.
    Starting,
    Serving,
    Draining,
}

pub(crate) struct Admin {
    pub(crate) feed: Arc<Feed>,
    pub(crate) history: Arc<Mutex<History>>,
    control: PipelineHandle,
    source: Source,
    app_globs: Vec<String>,
    leader: TtlCache<Option<String>>,
    rollouts: TtlCache<Vec<Summary>>,
    fleet: Option<Arc<Fleet>>,
    saved: Option<Arc<Saved>>,
    overrides: Arc<Overrides>,
    /// This is set for a gossip member.
    pub(crate) node: std::sync::OnceLock<Arc<Node>>,
    /// The reader of the user's filter's metrics. It is set once the built-in proxy runs one.
    #[cfg(feature = "proxy")]
    pub(crate) filter_metrics: std::sync::OnceLock<serin_host::MetricReader>,
}

/// A request that cannot be served, with the cause.
struct Refusal(StatusCode, String);

type Outcome = Result<Response, Refusal>;

impl Admin {
    pub(crate) fn new(
        feed: Arc<Feed>,
        pipeline: &Pipeline,
        fleet: Option<Arc<Fleet>>,
        saved: Option<Arc<Saved>>,
        overrides: Arc<Overrides>,
    ) -> Arc<Self> {
        let history = Arc::new(Mutex::new(History::new(crate::util::clock::now())));
        let (control, source) = (pipeline.control(), pipeline.source().clone());
        Arc::new(Self {
            feed,
            history,
            control,
            source,
            app_globs: pipeline.options().app_globs(),
            leader: TtlCache::default(),
            rollouts: TtlCache::default(),
            fleet,
            saved,
            overrides,
            node: Default::default(),
            #[cfg(feature = "proxy")]
            filter_metrics: Default::default(),
        })
    }

    pub(crate) async fn handle(self: Arc<Self>, request: Request, phase: Phase) -> Response {
        let is_action = matches!(
            request.uri().path(),
            "/v1/accept" | "/v1/fleet/accept" | "/v1/explain" | "/v1/override"
        );
        let outcome = match (request.method(), is_action) {
            (&Method::POST, true) => self.post(request).await,
            (&Method::GET | &Method::HEAD, false) => self.get(request, phase).await,
            (_, true) => {
                Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "only POST is allowed here".into()))
            }
            (_, false) => {
                Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "only GET is allowed here".into()))
            }
        };
        outcome.unwrap_or_else(|Refusal(status, cause)| text(status, &cause))
    }

    async fn get(self: Arc<Self>, request: Request, phase: Phase) -> Outcome {
        match request.uri().path() {
            "/healthz" => Ok(text(StatusCode::OK, "ok")),
            "/readyz" => match phase {
                Phase::Draining => Err(not_ready("draining")),
                Phase::Starting => Err(not_ready("the proxy is starting")),
                Phase::Serving => self.published().map(|_| text(StatusCode::OK, "ready")),
            },
            "/v1/routes" => {
                let (app, published) = (app_of(&request).unwrap_or(None), self.published()?);
                let routes = app.map(|app| published.routes.only(&app));
                run_blocking(move || json::<Routes>(routes.as_ref().unwrap_or(&published.routes)))
                    .await
            }
            "/v1/status" => {
                let status = self.status(phase).await;
                run_blocking(move || json(&status)).await
            }
            "/v1/traffic" => {
                let app = app_of(&request)?.ok_or(bad("name the app, as in ?app=web"))?;
                json(&self.chart(&app, &self.published()?.routes))
            }
            "/v1/history" => {
                let app = app_of(&request)?.ok_or(bad("name the app, as in ?app=web"))?;
                let (entries, _) =
                    self.fleet()?.store().history(&app).await.map_err(unavailable)?;
                json(&serde_json::json!({"history": entries}))
            }
            "/v1/fleet" => json(&self.fleet()?.survey().await.map_err(unavailable)?),
            "/metrics" => {
                let status = self.status(phase).await;
                let answer = |text| Ok(respond(StatusCode::OK, exposition::CONTENT_TYPE, text));
                run_blocking(move || answer(self.metrics(&status))).await
            }
            path => page::file(path).ok_or_else(|| {
                let hint = "try /, /healthz, /readyz, /metrics, /v1/routes or /v1/status";
                Refusal(StatusCode::NOT_FOUND, hint.into())
            }),
        }
    }

    async fn post(&self, request: Request) -> Outcome {
        let app = app_of(&request)?;
        match request.uri().path() {
            "/v1/accept" => match self.control.accept(app).await {
                Ok(accepted) => json(&serde_json::json!({"accepted": accepted})),
                Err(unknown) => Err(Refusal(StatusCode::NOT_FOUND, unknown.to_string())),
            },
            "/v1/fleet/accept" => json(&self.fleet()?.accept(app).await.map_err(unavailable)?),
            "/v1/override" => {
                json(&self.set_override(&read_json(request).await?).await.map_err(bad)?)
            }
            _ => {
                let question = read_json(request).await?;
                let published = self.published()?;
                run_blocking(move || json(&explain::explain(&question, &published).map_err(bad)?))
                    .await
            }
        }
    }

    fn published(&self) -> Result<Arc<Published>, Refusal> {
        let cause = "the first routes are not complete; `serin status` says why";
        // A map that was recovered from a filter is served only to other filters.
        let published = self.feed.published().filter(|published| !published.routes.from_filter);
        published.ok_or_else(|| not_ready(cause))
    }

    fn fleet(&self) -> Result<&Arc<Fleet>, Refusal> {
        let cause = "this sidecar is in no fleet: it follows a file, or its log says why";
        self.fleet.as_ref().ok_or_else(|| Refusal(StatusCode::NOT_FOUND, cause.into()))
    }
}

async fn read_json<T: DeserializeOwned>(request: Request) -> Result<T, Refusal> {
    let body = Limited::new(request.into_body(), MAX_BODY_BYTES).collect().await;
    serde_json::from_slice(&body.map_err(bad)?.to_bytes()).map_err(bad)
}

fn app_of(request: &Request) -> Result<Option<String>, Refusal> {
    let Some(query) = request.uri().query().filter(|query| !query.is_empty()) else {
        return Ok(None);
    };
    // A mistyped parameter must not end every hold.
    let name = query.strip_prefix("app=").ok_or(bad("the only parameter is app=NAME"))?;
    Ok(Some(percent_decode_str(name).decode_utf8_lossy().into_owned()))
}

/// Runs work that grows with the routes on another thread, so that it does not delay changes.
async fn run_blocking(work: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
    tokio::task::spawn_blocking(work).await.map_err(broken)?
}

fn json<T: Serialize>(document: &T) -> Outcome {
    Ok(respond(StatusCode::OK, "application/json", serde_json::to_vec(document).map_err(broken)?))
}

fn bad(cause: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, cause.to_string())
}

fn not_ready(cause: &str) -> Refusal {
    unavailable(format!("not ready: {cause}"))
}

fn unavailable(cause: impl ToString) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
}

fn broken(cause: impl ToString) -> Refusal {
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())
}
