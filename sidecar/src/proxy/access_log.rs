//! Writes the access log on its own thread, so that a slow disk or reader loses lines but delays no
//! request.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use hyper::Method;
use hyper::header::HeaderValue;
use hyper::http::uri::PathAndQuery;
use serde::Serialize;

use super::head::RequestHead;
use super::request_info::RequestInfo;

const MAX_WAITING_LINES: usize = 16_384;

/// Lines collect for this long, so that the workers need not wake the writer for each one.
const PAUSE_BETWEEN_WRITES: Duration = Duration::from_millis(10);

/// nginx also logs this status for a request that ended with no response.
const NO_RESPONSE: u16 = 499;

pub(super) struct AccessLog {
    lines: SyncSender<Vec<u8>>,
    dropped: Arc<AtomicU64>,
}

/// Describes a request as the client sent it, before any filter changed it.
pub(super) struct OriginalRequest {
    method: Method,
    host: Option<HeaderValue>,
    target: PathAndQuery,
    request_id: Option<HeaderValue>,
    traceparent: Option<HeaderValue>,
}

impl From<&RequestHead> for OriginalRequest {
    fn from(head: &RequestHead) -> Self {
        let (method, target) = (head.line.method.clone(), head.line.target.clone());
        let [host, request_id, traceparent] =
            ["host", "x-request-id", "traceparent"].map(|name| head.fields.get(name).cloned());
        Self { method, host, target, request_id, traceparent }
    }
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    method: &'a str,
    host: Option<Cow<'a, str>>,
    /// The query is left out, because it may hold secrets.
    path: &'a str,
    status: u16,
    app: Option<&'a str>,
    version: Option<&'a str>,
    upstream: Option<SocketAddr>,
    client: IpAddr,
    duration_ms: f64,
    request_id: Option<Cow<'a, str>>,
    trace_id: Option<&'a str>,
}

impl AccessLog {
    /// The thread drops `alive` once the log is dropped and all its lines are written.
    pub(super) fn open(path: &Path, alive: impl Send + 'static) -> anyhow::Result<Self> {
        let out: Box<dyn Write + Send> = if path == Path::new("-") {
            Box::new(io::stdout())
        } else {
            let file = File::options().create(true).append(true).open(path);
            Box::new(
                file.with_context(|| format!("cannot open the access log {}", path.display()))?,
            )
        };
        let (lines, waiting) = sync_channel(MAX_WAITING_LINES);
        let log = Self { lines, dropped: Arc::default() };
        let dropped = log.dropped.clone();
        std::thread::Builder::new().name("access-log".into()).spawn(move || {
            write_lines(&waiting, BufWriter::with_capacity(64 << 10, out), &dropped);
            drop(alive);
        })?;
        Ok(log)
    }

    pub(super) fn record(&self, original: &OriginalRequest, info: &RequestInfo) {
        let properties = info.properties.borrow();
        let plan = properties.plan();
        let line = Line {
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            method: original.method.as_str(),
            host: original.host.as_ref().map(text),
            path: original.target.path(),
            status: info.status.get().map_or(NO_RESPONSE, u16::from),
            app: Some(plan.app).filter(|app| !app.is_empty()),
            version: Some(plan.version).filter(|version| !version.is_empty()),
            upstream: info.upstream.get(),
            client: info.source.ip(),
            duration_ms: info.started.elapsed().as_micros() as f64 / 1000.0,
            request_id: original.request_id.as_ref().map(text),
            trace_id: original.traceparent.as_ref().and_then(trace_id),
        };
        let mut json = Vec::with_capacity(256);
        let _ = serde_json::to_writer(&mut json, &line);
        json.push(b'\n');
        if self.lines.try_send(json).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

fn text(value: &HeaderValue) -> Cow<'_, str> {
    String::from_utf8_lossy(value.as_bytes())
}

/// A W3C `traceparent` is a version, the trace's ID and more, with `-` between them.
fn trace_id(traceparent: &HeaderValue) -> Option<&str> {
    let id = traceparent.to_str().ok()?.split('-').nth(1)?;
    (id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}

fn write_lines(waiting: &Receiver<Vec<u8>>, mut out: impl Write, dropped: &AtomicU64) {
    let mut failing = false;
    while let Ok(first) = waiting.recv() {
        let mut batch = [first].into_iter().chain(waiting.try_iter().take(MAX_WAITING_LINES));
        let outcome = batch.try_for_each(|line| out.write_all(&line)).and_then(|()| out.flush());
        batch.for_each(drop);
        if let (Err(error), false) = (&outcome, failing) {
            tracing::warn!(%error, "cannot write the access log");
        }
        failing = outcome.is_err();
        if let lines @ 1.. = dropped.swap(0, Ordering::Relaxed) {
            tracing::warn!(lines, "the access log could not keep up, and lost lines");
        }
        std::thread::sleep(PAUSE_BETWEEN_WRITES);
    }
}
