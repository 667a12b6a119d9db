//! A worker's calls to the sidecar.

use std::time::Duration;

use prost::Message;
use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, LogLevel};
use serin_routemap::feed::{CONTENT_TYPE, MAP_PATH, OutcomeReport, POLL_PATH, REPORT_PATH, Report};

use crate::config::Config;
use crate::poller::{Call, NO_ANSWER, Poller, WAIT_MILLIS};
use crate::saved::{self, SavedMap};
use crate::worker::Worker;
use crate::{Ticks, host};

/// Counts are reported every half second, and at every tick during a rollout.
const REPORT_EVERY: Ticks = 2;

const CALL_TIMEOUT: Duration = Duration::from_millis(WAIT_MILLIS as u64 + 10_000);

pub(crate) struct Link {
    worker_id: String,
    poller: Poller,
    pub(crate) saved: SavedMap,
    report_token: Option<u32>,
    /// The failure that was last logged. An outage then takes one line, and not four a second.
    failure: Option<String>,
}

impl Link {
    pub(crate) fn start(worker: &mut Worker) -> Self {
        let number = saved::instance_number();
        worker.rng.seed(host::now().as_nanos() as u64 ^ number.rotate_right(16));
        worker.limiter.worker = worker.rng.u64(..);
        let mut link = Self {
            worker_id: format!("{}-{number}-{:08x}", worker.config.name, worker.rng.u32(..)),
            poller: Poller::default(),
            saved: SavedMap::new(&worker.config.feed),
            report_token: None,
            failure: None,
        };
        link.adopt_saved_map(worker);
        link.poll(worker);
        link
    }

    pub(crate) fn tick(&mut self, worker: &mut Worker) {
        worker.tick();
        self.adopt_saved_map(worker);
        worker.ready = self.poller.trusts(&worker.map.router, worker.now);
        self.poll(worker);
        if worker.now.is_multiple_of(REPORT_EVERY) || !worker.map.steps.by_app.is_empty() {
            self.report(worker);
        }
        self.saved.save(&worker.map);
    }

    /// Takes the answer to the call that has this token.
    pub(crate) fn answered(&mut self, worker: &mut Worker, token: u32, status: u16, size: usize) {
        if self.report_token.take_if(|report| *report == token).is_some() {
            if status != 204 {
                worker.report_all_again();
            } else if worker.has_urgent_news {
                self.report(worker);
            }
            return;
        }
        let body =
            (size > 0).then(|| hostcalls::get_buffer(BufferType::HttpCallResponseBody, 0, size));
        self.polled(worker, status, &body.and_then(|body| body.ok()?).unwrap_or_default());
        self.poll(worker);
    }

    /// This runs until the sidecar answers, because the instance that this one replaces may still
    /// save a later map.
    fn adopt_saved_map(&mut self, worker: &mut Worker) {
        if !self.poller.is_confirmed()
            && let Err(error) = self.saved.load(&mut worker.map)
        {
            host::log(LogLevel::Warn, &format!("cannot use the saved map: {error}"));
        }
    }

    fn poll(&mut self, worker: &mut Worker) {
        let call = self.poller.start(&self.worker_id, &worker.map.router, worker.now);
        let (path, body) = match call {
            None => return,
            Some(Call::Poll(poll)) => {
                worker.follow_map();
                let body =
                    [joined(&poll, &worker.abilities()), worker.cluster_use().encode_to_vec()];
                (POLL_PATH, body.concat())
            }
            Some(Call::Map) => (MAP_PATH, worker.map.encode().unwrap_or_default()),
        };
        if post(&worker.config, path, &body).is_none() {
            self.polled(worker, NO_ANSWER, &[]);
        }
    }

    fn polled(&mut self, worker: &mut Worker, status: u16, body: &[u8]) {
        let outcome = self.poller.finish(status, body, &mut worker.map, worker.now);
        worker.ready = self.poller.trusts(&worker.map.router, worker.now);
        let failure = outcome.err().map(|failure| failure.to_string());
        if failure == self.failure {
            return;
        }
        if let Some(failure) = &failure {
            let effect = if worker.ready { "keeping the last map" } else { "there is no map yet" };
            host::log(LogLevel::Warn, &format!("{failure}; {effect}"));
            self.saved.save(&worker.map);
        } else {
            host::log(LogLevel::Info, "the sidecar's feed is working");
            worker.report_all_again();
        }
        self.failure = failure;
    }

    /// Sends what the sidecar has not heard yet, unless the last report is still on its way.
    pub(crate) fn report(&mut self, worker: &mut Worker) {
        if self.report_token.is_some() {
            return;
        }
        worker.has_urgent_news = false;
        let (mut report, mut outcomes) = (Report::default(), OutcomeReport::default());
        report.worker = self.worker_id.clone();
        (report.versions, outcomes.versions) = worker.versions.take_unreported(worker.now);
        let refusals = worker.refusals.take_unreported(&worker.map.router);
        let (ejections, has_news) = worker.versions.take_ejections();
        if !report.versions.is_empty() || !refusals.totals.is_empty() || has_news {
            let body = [joined(&report, &refusals), joined(&outcomes, &ejections)].concat();
            self.report_token = post(&worker.config, REPORT_PATH, &body);
            if self.report_token.is_none() {
                worker.report_all_again();
            }
        }
    }
}

fn joined(message: &impl Message, addition: &impl Message) -> Vec<u8> {
    [message.encode_to_vec(), addition.encode_to_vec()].concat()
}

fn post(config: &Config, path: &str, body: &[u8]) -> Option<u32> {
    let mut headers = vec![
        (":method", "POST"),
        (":path", path),
        (":authority", "localhost"),
        ("content-type", CONTENT_TYPE),
    ];
    headers.extend(config.authorization.as_deref().map(|value| ("authorization", value)));
    hostcalls::dispatch_http_call(&config.feed, headers, Some(body), vec![], CALL_TIMEOUT).ok()
}
