//! Steers Envoy. Where the sidecar has given Envoy a cluster for the version, the filter names that
//! cluster, and Envoy chooses the instance. Otherwise the filter names addresses.
//!
//! Envoy's router takes the app's retries and timeout from request headers, and removes those.

mod attempt;
mod copies;
mod deadlines;
mod edits;
mod late;

use std::time::Duration;

use proxy_wasm::types::MapType;
use serin_routemap::feed::{GRPC_SUFFIX, Method, Reason};
use serin_routemap::host::direct::{Event, is_grpc};
use serin_routemap::host::{Extras, Statuses, property};

use crate::balance::Tries;
use crate::flight::Flight;
use crate::refusals::Refused;
use crate::versions::Version;
use crate::worker::{Decided, Worker};
use crate::{host, raw, ticks};
pub(crate) use attempt::Attempt;
use attempt::AttemptCounter;
use copies::{Copies, Original};
use deadlines::Deadlines;
use late::LateRequests;

/// The routes of `serin init envoy` read these headers, and remove a client's own.
const CLUSTER_HEADER: &str = "x-serin-cluster";
const UPLOAD_CLUSTER_HEADER: &str = "x-serin-cluster-upload";
const STICKY_HEADER: &str = "x-serin-cluster-key";

/// Envoy retries a request only while it has all of the body so far. The usual routes keep this
/// much of a body, and the route for uploads keeps up to `MAX_UPLOAD_BYTES`.
const USUAL_BUFFER_BYTES: u64 = 1 << 20;
const MAX_UPLOAD_BYTES: u64 = 32 << 20;

/// A worker sends uploads by that route only while their sizes add up to no more than this.
const ALL_UPLOAD_BYTES: u64 = 64 << 20;

/// Holds what the filter does for Envoy's requests while they wait for a response.
#[derive(Default)]
pub(crate) struct Envoy {
    late: LateRequests,
    deadlines: Deadlines,
    pub(crate) copies: Copies,
    upload_bytes: u64,
}

/// Holds what [`Envoy`] must undo for one request once it has a response.
#[derive(Default)]
pub(crate) struct Steered {
    attempt_counter: Option<AttemptCounter>,
    late_key: Option<late::Key>,
    has_deadline: bool,
    upload_bytes: u64,
    extras: Vec<u8>,
    /// The request's copies wait here for the end of its body.
    original: Option<Box<Original>>,
}

impl Steered {
    pub(crate) fn awaits_body(&self) -> bool {
        self.original.is_some()
    }

    /// Edits the headers of the effective response.
    pub(crate) fn edit_response(&self) {
        edits::of_response(Extras(&self.extras));
    }

    /// Returns the number of attempts, if the filter knows it without asking Envoy.
    pub(crate) fn attempts(&self) -> Option<u64> {
        self.attempt_counter.as_ref()?.attempts()
    }
}

impl Envoy {
    /// Steers the effective request, whose context has this id.
    pub(crate) fn steer(
        &mut self,
        worker: &mut Worker,
        decided: &mut Decided,
        context: u32,
        has_body: bool,
    ) -> Result<(Flight, Steered), Refused> {
        let (started, mut steered) = (host::now(), Steered::default());
        steered.extras = std::mem::take(&mut decided.extras);
        edits::of_request(Extras(&steered.extras));
        if !decided.copies.is_empty() && worker.uses_clusters() {
            steered.original = Some(Original::read(decided));
            self.copy_body(worker, &mut steered, 0, !has_body);
        }
        let timeout = decided.version.borrow().balancer.settings.timeout();
        let is_named = worker.uses_clusters() && self.name_cluster(decided, has_body, &mut steered);
        let tries = if is_named {
            steered.late_key = self.late.follow(&decided.version, context, started);
            Tries::default()
        } else {
            worker.pick(decided)
        };
        let mut flight = worker.launch(decided, tries, started);
        if !is_named {
            let counter = steered.attempt_counter.insert(AttemptCounter::new(worker.rng.u64(..)));
            let rewrite_host = decided.version.borrow().rewrite_host;
            if !attempt::steer(&flight.tries, rewrite_host, decided.target.clone(), counter) {
                worker.land(&mut flight, &Event::default());
                let cause = "the proxy did not take the instance's address";
                return Err(Refused::new(&decided.version.borrow().app, Reason::NotSteered, cause));
            }
        }
        if worker.config.annotate {
            let Version { app, id, .. } = &*decided.version.borrow();
            raw::set_property(property::APP, app.as_bytes());
            raw::set_property(property::VERSION, id.as_bytes());
        }
        set_retries(decided);
        match timeout {
            // Only Envoy knows when a body has been sent, which is when the time begins.
            Some(timeout) if has_body => {
                set_number("x-envoy-upstream-rq-per-try-timeout-ms", timeout.as_millis() as u64)
            }
            // Envoy would retry a safe request after its own timeout, so the filter keeps the time.
            Some(timeout) => {
                self.deadlines.add(context, started, timeout, worker.now);
                steered.has_deadline = true;
                worker.ticker.hurry(ticks::FINE);
            }
            None => {}
        }
        if self.late.look(worker, started, context) {
            worker.ticker.hurry(ticks::AT_ONCE);
        }
        Ok((flight, steered))
    }

    /// Keeps the latest `size` bytes of the effective request's body for its copies.
    pub(crate) fn copy_body(
        &mut self,
        worker: &mut Worker,
        steered: &mut Steered,
        size: usize,
        has_ended: bool,
    ) {
        match steered.original.take().and_then(|original| original.with_body(size)) {
            Some(original) if has_ended => {
                self.copies.queue(*original, worker.now);
                worker.ticker.hurry(ticks::FINE);
            }
            original => steered.original = original,
        }
    }

    /// Call this once, when a response begins or the request ends without one.
    pub(crate) fn settle(&mut self, steered: Steered, context: u32) {
        steered.late_key.inspect(|key| self.late.forget(key));
        if steered.has_deadline {
            self.deadlines.remove(context);
        }
        self.upload_bytes -= steered.upload_bytes;
    }

    /// Does what is due in a callback of the root context, which has this id. Returns the time
    /// within which the next callback must come.
    pub(crate) fn tick(&mut self, worker: &mut Worker, root: u32) -> Option<Duration> {
        if !self.late.is_empty() || !self.deadlines.is_empty() {
            let now = host::now();
            self.late.look(worker, now, root);
            self.deadlines.enforce(now, root);
        }
        self.copies.send();
        let now = worker.now;
        let is_busy = self.deadlines.were_needed_lately(now) || self.copies.were_needed_lately(now);
        is_busy.then_some(ticks::FINE)
    }

    /// Returns false for a gRPC call to a version that has no cluster for it.
    fn name_cluster(&mut self, decided: &Decided, has_body: bool, steered: &mut Steered) -> bool {
        let Version { cluster, balancer, .. } = &*decided.version.borrow();
        let header = |name| host::header(MapType::HttpRequestHeaders, name);
        // A gRPC call that sends no message has no body.
        if header("content-type").is_some_and(|kind| is_grpc(&kind)) {
            let suffix = match &balancer.settings {
                settings if settings.http2 => "",
                settings if settings.needs_grpc_cluster() => GRPC_SUFFIX,
                _ => return false,
            };
            host::set_request_header(CLUSTER_HEADER, [cluster, suffix].concat().as_bytes());
        } else {
            let declared = has_body.then(|| header("content-length")).flatten();
            let declared = declared.and_then(|it| str::from_utf8(&it).ok()?.parse().ok());
            let bytes = declared.unwrap_or(if has_body { MAX_UPLOAD_BYTES } else { 0 });
            let is_upload = (USUAL_BUFFER_BYTES + 1..=MAX_UPLOAD_BYTES).contains(&bytes)
                && self.upload_bytes + bytes <= ALL_UPLOAD_BYTES;
            if is_upload {
                (steered.upload_bytes, self.upload_bytes) = (bytes, self.upload_bytes + bytes);
            }
            let header = if is_upload { UPLOAD_CLUSTER_HEADER } else { CLUSTER_HEADER };
            host::set_request_header(header, cluster.as_bytes());
        }
        if balancer.settings.method() == Method::Sticky {
            set_number(STICKY_HEADER, decided.user);
        }
        decided.target.as_ref().inspect(|target| host::set_request_header(":path", target));
        true
    }
}

/// Looks up the instance behind a response, if Envoy chose it and its version is being watched.
pub(crate) fn watch_response(worker: &mut Worker, flight: &Flight, attempts: u8, has_failed: bool) {
    let balancer = &mut flight.version.borrow_mut().balancer;
    if flight.tries.len() == 0
        && balancer.is_watching(has_failed || attempts > 1, worker.now)
        && let Some(address) = host::text_property(property::envoy::UPSTREAM_ADDRESS)
    {
        balancer.answered_by(&address, !has_failed, worker.now);
        if balancer.has_news {
            worker.has_urgent_news = true;
            worker.ticker.hurry(ticks::AT_ONCE);
        }
    }
}

fn set_retries(decided: &Decided) {
    decided.attempts.inspect(|attempts| set_number("x-envoy-max-retries", (attempts - 1).into()));
    if decided.retry_on != Statuses::default() {
        let statuses = Vec::from_iter(decided.retry_on.iter().map(|it| it.to_string())).join(",");
        host::set_request_header("x-envoy-retry-on", b"retriable-status-codes");
        host::set_request_header("x-envoy-retriable-status-codes", statuses.as_bytes());
    }
}

fn set_number(header: &str, number: u64) {
    host::set_request_header(header, number.to_string().as_bytes());
}
