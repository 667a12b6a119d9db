//! A server that replays answers recorded from the released sidecar's feed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use super::messages::{Poll, Report, Update};
use crate::{RUNTIME, World, wait_for};

const PROTOBUF: &str = "application/x-protobuf";
const TEXT: &str = "text/plain; charset=utf-8";
const NOT_FOUND: &str = "this is serin's feed, for filters; people want the admin address\n";
const MAX_POLL_BYTES: usize = 64 << 10;

/// The recorded answers, in the order that the sidecar gave them.
#[derive(Clone, Copy)]
pub enum Recording {
    /// A whole map, in which `v1` has all of the traffic of `web`.
    Whole,
    /// The change that moves that traffic to `v2`.
    Change,
    /// A whole map from a restarted sidecar, with that traffic back on `v1`.
    Restarted,
}

const FILES: [&str; 3] = ["feed-1-whole.pb", "feed-2-change.pb", "feed-3-restarted.pb"];

/// The server stops when this is dropped.
pub struct RecordedFeed {
    pub address: String,
    state: Arc<State>,
    task: JoinHandle<()>,
}

struct State {
    updates: [Update; 3],
    published: watch::Sender<Recording>,
    /// The last poll and the last report of each worker.
    polls: Mutex<BTreeMap<String, Poll>>,
    reports: Mutex<BTreeMap<String, Report>>,
    /// Why each request that got a 400 could not be read.
    unreadable: Mutex<Vec<String>>,
}

impl RecordedFeed {
    /// Publishes [`Recording::Whole`], and starts a backend named after each version.
    pub fn start(world: &World) -> Self {
        let backends = BTreeMap::from(["v1", "v2"].map(|id| (id, world.backend(id).to_string())));
        let state = Arc::new(State {
            updates: FILES.map(|file| load(file, &backends)),
            published: watch::Sender::new(Recording::Whole),
            polls: Mutex::default(),
            reports: Mutex::default(),
            unreadable: Mutex::default(),
        });
        let (address, shared) = (world.address(), state.clone());
        let listener = RUNTIME.block_on(TcpListener::bind(address)).unwrap();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let state = shared.clone();
                let service = service_fn(move |request| state.clone().answer(request));
                connections
                    .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { address: address.to_string(), state, task }
    }

    /// Publishes a recording, and waits until `filters` filters have applied it.
    #[track_caller]
    pub fn publish(&self, recording: Recording, filters: usize) {
        self.state.published.send_replace(recording);
        let map = Some(self.state.updates[recording as usize].map);
        wait_for("the filters to apply the recorded map", || {
            let polls = self.state.polls.lock().unwrap();
            let current = polls.values().filter(|it| it.applied == map && it.problem.is_none());
            ensure!(current.count() >= filters, "{polls:?} {:?}", self.unreadable());
            Ok(())
        });
    }

    /// Returns the requests and errors that all filters together have reported for a version.
    pub fn counts(&self, app: &str, version: &str) -> [u64; 2] {
        let reports = self.state.reports.lock().unwrap();
        let all = reports.values().flat_map(|report| &report.versions);
        all.filter(|it| it.app == app && it.version == version)
            .fold([0, 0], |sum, it| [sum[0] + it.total.requests, sum[1] + it.total.errors])
    }

    /// Returns the cause for each poll or report that the released sidecar could not have read.
    pub fn unreadable(&self) -> Vec<String> {
        self.state.unreadable.lock().unwrap().clone()
    }
}

impl Drop for RecordedFeed {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Reads a recorded answer, and changes only its endpoints' addresses to those of `backends`.
fn load(file: &str, backends: &BTreeMap<&str, String>) -> Update {
    let recorded = super::read(file);
    let mut update = Update::decode(&*recorded).unwrap();
    assert_eq!(update.encode_to_vec(), recorded, "decoding {file} lost something");
    for version in update.changes.iter_mut().flat_map(|app| &mut app.versions) {
        for endpoint in &mut version.endpoints {
            endpoint.address.clone_from(&backends[&*version.id]);
        }
    }
    update
}

impl State {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let outcome = match (head.method, head.uri.path()) {
            (Method::POST, "/v1/feed/poll") => self.poll(body).await,
            (Method::POST, "/v1/feed/report") => self.report(body).map(|()| None),
            _ => return respond(StatusCode::NOT_FOUND, TEXT, NOT_FOUND),
        };
        match outcome {
            Ok(Some(update)) => respond(StatusCode::OK, PROTOBUF, update.encode_to_vec()),
            Ok(None) => respond(StatusCode::NO_CONTENT, PROTOBUF, ""),
            Err(cause) => {
                self.unreadable.lock().unwrap().push(cause.to_string());
                respond(StatusCode::BAD_REQUEST, TEXT, cause.to_string())
            }
        }
    }

    /// Returns the next update for a filter, or nothing if its poll runs out of time.
    async fn poll(&self, body: Bytes) -> Result<Option<&Update>> {
        ensure!(body.len() <= MAX_POLL_BYTES, "the poll has {} bytes", body.len());
        let poll = Poll::decode(body)?;
        let applied = poll.applied.filter(|_| poll.problem.is_none());
        let wait = Duration::from_millis(poll.wait_millis.into());
        self.polls.lock().unwrap().insert(poll.worker.clone(), poll);

        let mut published = self.published.subscribe();
        let newer = published.wait_for(|it| Some(self.updates[*it as usize].map) != applied);
        let Ok(recording) = tokio::time::timeout(wait, newer).await else { return Ok(None) };
        let update = &self.updates[*recording? as usize];
        // A filter that lacks the base of a change gets that base first.
        let applies = update.base.is_none() || update.base == applied;
        Ok(Some(if applies { update } else { &self.updates[Recording::Whole as usize] }))
    }

    fn report(&self, body: Bytes) -> Result<()> {
        let Report { worker, versions } = Report::decode(body)?;
        let mut reports = self.reports.lock().unwrap();
        let kept = &mut reports.entry(worker).or_default().versions;
        // A report has the totals of only those versions that changed.
        kept.retain(|old| {
            !versions.iter().any(|it| it.app == old.app && it.version == old.version)
        });
        kept.extend(versions);
        Ok(())
    }
}

fn respond(
    status: StatusCode,
    kind: &str,
    body: impl Into<Bytes>,
) -> Result<Response<Full<Bytes>>> {
    Ok(Response::builder()
        .status(status)
        .header(CONTENT_TYPE, kind)
        .body(Full::new(body.into()))?)
}
