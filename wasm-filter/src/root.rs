//! The root context: configuration, ticks and calls to the sidecar.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use prost::Message;
use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{BufferType, ContextType, LogLevel, MapType};
use serin_routemap::feed::{CONTENT_TYPE, POLL_PATH, REPORT_PATH, Report};

use crate::config::{Config, Steer};
use crate::exchange::Exchange;
use crate::poller::{NO_ANSWER, Poller, WAIT_MILLIS};
use crate::saved::{self, SavedMap};
use crate::worker::Worker;
use crate::{TICK, Ticks, envoy, host};

/// Half a second.
const REPORT_EVERY: Ticks = 2;

const CALL_TIMEOUT: Duration = Duration::from_millis(WAIT_MILLIS as u64 + 10_000);

pub(crate) struct Root {
    id: u32,
    /// None in Envoy's upstream filter, which needs no map.
    worker: Option<Rc<RefCell<Worker>>>,
    link: Option<Link>,
}

/// A worker's dealings with the sidecar.
struct Link {
    worker_id: String,
    poller: Poller,
    saved: SavedMap,
    report_token: Option<u32>,
    /// What was last logged, so that an outage takes one line and not four a second.
    trouble: Option<String>,
}

impl Root {
    pub(crate) fn new(id: u32) -> Self {
        Self { id, worker: None, link: None }
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        let text = self.get_plugin_configuration().unwrap_or_default();
        let config = match Config::parse(&String::from_utf8_lossy(&text)) {
            Ok(config) => config,
            Err(error) => {
                host::log(LogLevel::Error, &format!("bad filter configuration: {error}"));
                return false;
            }
        };
        for key in &config.unknown_keys {
            host::log(LogLevel::Warn, &format!("ignoring unknown filter setting {key:?}"));
        }
        if config.steer != Steer::EnvoyAttempt {
            self.worker = Some(Rc::new(RefCell::new(Worker::new(config))));
            self.link = None;
            // Hosts also configure instances only to check them. Those never get a tick.
            self.set_tick_period(Duration::from_millis(1));
        }
        true
    }

    fn on_tick(&mut self) {
        let Some(worker) = &self.worker else { return };
        let worker = &mut *worker.borrow_mut();
        match &mut self.link {
            Some(link) => link.tick(worker),
            None => {
                self.set_tick_period(TICK);
                self.link = Some(Link::start(worker));
            }
        }
        release_waiting(worker, self.id);
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(match &self.worker {
            Some(worker) => Box::new(Exchange::new(id, worker.clone())),
            None => Box::new(envoy::Attempt),
        })
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, headers: usize, body_size: usize, _: usize) {
        let (Some(worker), Some(link)) = (&self.worker, &mut self.link) else {
            return;
        };
        let worker = &mut *worker.borrow_mut();
        // A failed call has no header map, and asking for it would trap.
        let status =
            (headers > 0).then(|| host::number_header(MapType::HttpCallResponseHeaders, ":status"));
        let status = status.flatten().unwrap_or(NO_ANSWER);
        if link.report_token.take_if(|report| *report == token).is_some() {
            if status != 204 {
                worker.tally.report_all_again();
            }
            return;
        }
        let body = (body_size > 0)
            .then(|| hostcalls::get_buffer(BufferType::HttpCallResponseBody, 0, body_size));
        link.polled(worker, status, &body.and_then(|body| body.ok()?).unwrap_or_default());
        link.poll(worker);
        release_waiting(worker, self.id);
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        if let (Some(worker), Some(link)) = (&self.worker, &mut self.link) {
            link.saved.save(&worker.borrow().router);
        }
    }
}

impl Link {
    fn start(worker: &mut Worker) -> Self {
        let number = saved::instance_number();
        worker.rng.seed(host::now().as_nanos() as u64 ^ number.rotate_right(16));
        let mut link = Self {
            worker_id: format!("{}-{number}-{:08x}", worker.config.name, worker.rng.u32(..)),
            poller: Poller::default(),
            saved: SavedMap::new(&worker.config.feed),
            report_token: None,
            trouble: None,
        };
        link.adopt_saved_map(worker);
        link.poll(worker);
        link
    }

    fn tick(&mut self, worker: &mut Worker) {
        worker.now += 1;
        self.adopt_saved_map(worker);
        worker.ready = self.poller.trusts(&worker.router, worker.now);
        worker.failing.expire(worker.now);
        self.poll(worker);
        if worker.now.is_multiple_of(REPORT_EVERY) {
            self.report(worker);
        }
        self.saved.save(&worker.router);
    }

    /// Not just at start: the instance that this one replaces may save a later map a moment after.
    fn adopt_saved_map(&mut self, worker: &mut Worker) {
        if !self.poller.is_confirmed()
            && let Some(Err(error)) = self.saved.load().map(|update| worker.router.apply(update))
        {
            host::log(LogLevel::Warn, &format!("cannot use the saved map: {error}"));
        }
    }

    fn poll(&mut self, worker: &mut Worker) {
        if let Some(poll) = self.poller.start(&self.worker_id, &worker.router, worker.now)
            && post(&worker.config, POLL_PATH, &poll).is_none()
        {
            self.polled(worker, NO_ANSWER, &[]);
        }
    }

    fn polled(&mut self, worker: &mut Worker, status: u16, body: &[u8]) {
        let outcome = self.poller.finish(status, body, &mut worker.router, worker.now);
        worker.ready = self.poller.trusts(&worker.router, worker.now);
        let trouble = outcome.err().map(|trouble| trouble.to_string());
        if trouble == self.trouble {
            return;
        }
        if let Some(trouble) = &trouble {
            let effect = if worker.ready { "keeping the last map" } else { "there is no map yet" };
            host::log(LogLevel::Warn, &format!("{trouble}; {effect}"));
            self.saved.save(&worker.router);
        } else {
            host::log(LogLevel::Info, "the sidecar's feed is working");
            worker.tally.report_all_again();
        }
        self.trouble = trouble;
    }

    fn report(&mut self, worker: &mut Worker) {
        if self.report_token.is_some() {
            return;
        }
        let report =
            Report { worker: self.worker_id.clone(), versions: worker.tally.take_unreported() };
        if !report.versions.is_empty() {
            worker.tally.forget_removed(&worker.router);
            self.report_token = post(&worker.config, REPORT_PATH, &report);
            if self.report_token.is_none() {
                worker.tally.report_all_again();
            }
        }
    }
}

fn post(config: &Config, path: &str, message: &impl Message) -> Option<u32> {
    let mut headers = vec![
        (":method", "POST"),
        (":path", path),
        (":authority", "localhost"),
        ("content-type", CONTENT_TYPE),
    ];
    headers.extend(config.authorization.as_deref().map(|value| ("authorization", value)));
    let body = message.encode_to_vec();
    hostcalls::dispatch_http_call(&config.feed, headers, Some(&body), vec![], CALL_TIMEOUT).ok()
}

/// Routes all waiting requests once there is a map, and until then refuses the overdue ones.
fn release_waiting(worker: &mut Worker, root: u32) {
    for context in worker.waiting.take_due(if worker.ready { Ticks::MAX } else { worker.now }) {
        if hostcalls::set_effective_context(context).is_err() {
            continue;
        }
        if !worker.ready {
            host::refuse(503, "no routes yet: the sidecar has sent no map");
        } else if let Some(flight) = worker.route() {
            worker.resumed.insert(context, flight);
            let _ = hostcalls::resume_http_request();
        }
        let _ = hostcalls::set_effective_context(root);
    }
}
