//! The root context reads the configuration, handles ticks, and releases the requests that wait for
//! a map.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{ContextType, LogLevel, MapType};

use crate::config::{Config, Steer};
use crate::exchange::{Exchange, Shared, Stage};
use crate::link::Link;
use crate::poller::NO_ANSWER;
use crate::ticks::AT_ONCE;
use crate::worker::Worker;
use crate::{TICK, Ticks, direct, envoy, host};

/// Envoy resumes each request inside the upstream filter's call for the one before, so a few
/// hundred in one callback overflow the stack.
const RELEASED_AT_ONCE: usize = 16;

pub(crate) struct Root {
    id: u32,
    /// This is `None` in Envoy's upstream filter, which needs no map.
    shared: Option<Rc<RefCell<Shared>>>,
    link: Option<Link>,
}

impl Root {
    pub(crate) fn new(id: u32) -> Self {
        Self { id, shared: None, link: None }
    }

    /// Routes waiting requests once there is a map, and until then refuses the overdue ones.
    fn release_waiting(&self, shared: &mut Shared) {
        let Worker { ready, now, .. } = *shared.worker.borrow();
        let due = shared.waiting.take_due(if ready { Ticks::MAX } else { now }, RELEASED_AT_ONCE);
        if due.len() == RELEASED_AT_ONCE {
            shared.worker.borrow_mut().ticker.hurry(AT_ONCE);
        }
        for context in due {
            if hostcalls::set_effective_context(context).is_err() {
                continue;
            }
            let stage = if ready {
                // Whether the request has a body is not known here, and assuming so is safe.
                shared.route(context, true)
            } else {
                Stage::refuse_without_map("no routes yet: the sidecar has sent no map")
            };
            if matches!(stage, Stage::Sent(..)) {
                let _ = hostcalls::resume_http_request();
            }
            shared.released.insert(context, stage);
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
            let mut worker = Worker::new(config);
            // Hosts also configure instances only to check them. Those never get a tick.
            worker.ticker.set_period(AT_ONCE);
            let (is_direct, worker) =
                (worker.plan_writer.is_encoded(), Rc::new(RefCell::new(worker)));
            if is_direct {
                direct::serve(worker.clone());
            }
            (self.shared, self.link) = (Some(Rc::new(RefCell::new(Shared::new(worker)))), None);
        }
        true
    }

    fn on_tick(&mut self) {
        let Some(shared) = self.shared.clone() else { return };
        let shared = &mut *shared.borrow_mut();
        {
            let worker = &mut *shared.worker.borrow_mut();
            let (is_whole, period) = (worker.ticker.advance(), shared.envoy.tick(worker, self.id));
            worker.ticker.set_period(period.unwrap_or(TICK));
            let link = self.link.get_or_insert_with(|| Link::start(worker));
            if is_whole {
                link.tick(worker);
            }
            if worker.has_urgent_news {
                link.report(worker);
            }
        }
        self.release_waiting(shared);
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(match &self.shared {
            Some(shared) => Box::new(Exchange::new(id, shared.clone())),
            None => Box::new(envoy::Attempt),
        })
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, headers: usize, body_size: usize, _: usize) {
        let (Some(shared), Some(link)) = (self.shared.clone(), &mut self.link) else {
            return;
        };
        let shared = &mut *shared.borrow_mut();
        // A failed call has no header map, and asking for it would trap.
        let status =
            (headers > 0).then(|| host::number_header(MapType::HttpCallResponseHeaders, ":status"));
        let status = status.flatten().unwrap_or(NO_ANSWER);
        if shared.envoy.copies.answered(token, status) {
            return;
        }
        link.answered(&mut shared.worker.borrow_mut(), token, status, body_size);
        self.release_waiting(shared);
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        if let (Some(shared), Some(link)) = (&self.shared, &mut self.link) {
            link.saved.save(&shared.borrow().worker.borrow().map);
        }
    }
}
