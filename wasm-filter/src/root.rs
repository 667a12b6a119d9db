//! The root context reads the configuration, handles ticks, and releases the requests that wait for
//! a map.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{ContextType, LogLevel, MapType};

use crate::config::{Config, Steer};
use crate::exchange::Exchange;
use crate::link::Link;
use crate::poller::NO_ANSWER;
use crate::worker::{Worker, refuse_without_map};
use crate::{TICK, Ticks, envoy, host};

/// Ticks come this often while work is left over for the next callback.
const QUICK_TICK: Duration = Duration::from_millis(1);
const QUICK_TICKS_IN_A_TICK: u128 = TICK.as_millis() / QUICK_TICK.as_millis();

/// Envoy resumes each request inside the upstream filter's call for the one before, so a few
/// hundred in one callback overflow the stack.
const RELEASED_AT_ONCE: usize = 16;

pub(crate) struct Root {
    id: u32,
    /// This is `None` in Envoy's upstream filter, which needs no map.
    worker: Option<Rc<RefCell<Worker>>>,
    link: Option<Link>,
    /// While ticks are quick, this counts them since the last full tick.
    quick_ticks: Option<u128>,
}

impl Root {
    pub(crate) fn new(id: u32) -> Self {
        Self { id, worker: None, link: None, quick_ticks: None }
    }

    /// Returns whether a whole [`TICK`] has passed with this callback.
    fn completes_a_tick(&mut self) -> bool {
        let Some(count) = &mut self.quick_ticks else { return true };
        *count = (*count + 1) % QUICK_TICKS_IN_A_TICK;
        *count == 0
    }

    /// Routes waiting requests once there is a map, and until then refuses the overdue ones.
    fn release_waiting(&mut self, worker: &mut Worker) {
        let due_by = if worker.ready { Ticks::MAX } else { worker.now };
        let due = worker.waiting.take_due(due_by, RELEASED_AT_ONCE);
        let may_be_more = due.len() == RELEASED_AT_ONCE;
        if may_be_more != self.quick_ticks.is_some() {
            self.quick_ticks = may_be_more.then_some(0);
            self.set_tick_period(if may_be_more { QUICK_TICK } else { TICK });
        }
        for context in due {
            if hostcalls::set_effective_context(context).is_err() {
                continue;
            }
            let outcome = if worker.ready {
                worker.route()
            } else {
                Err(refuse_without_map("no routes yet: the sidecar has sent no map"))
            };
            if outcome.is_ok() {
                let _ = hostcalls::resume_http_request();
            }
            worker.released.insert(context, outcome);
            let _ = hostcalls::set_effective_context(self.id);
        }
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
            (self.link, self.quick_ticks) = (None, None);
            // Hosts also configure instances only to check them. Those never get a tick.
            self.set_tick_period(QUICK_TICK);
        }
        true
    }

    fn on_tick(&mut self) {
        let Some(worker) = self.worker.clone() else { return };
        let worker = &mut *worker.borrow_mut();
        match (self.completes_a_tick(), &mut self.link) {
            (true, Some(link)) => link.tick(worker),
            (false, Some(_)) => {}
            (_, None) => {
                self.set_tick_period(TICK);
                self.link = Some(Link::start(worker));
            }
        }
        self.release_waiting(worker);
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
        let (Some(worker), Some(link)) = (self.worker.clone(), &mut self.link) else {
            return;
        };
        let worker = &mut *worker.borrow_mut();
        // A failed call has no header map, and asking for it would trap.
        let status =
            (headers > 0).then(|| host::number_header(MapType::HttpCallResponseHeaders, ":status"));
        link.answered(worker, token, status.flatten().unwrap_or(NO_ANSWER), body_size);
        self.release_waiting(worker);
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        if let (Some(worker), Some(link)) = (&self.worker, &mut self.link) {
            link.saved.save(&worker.borrow().map);
        }
    }
}
