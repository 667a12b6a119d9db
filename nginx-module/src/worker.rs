//! Runs a worker's instance of the filter, and carries out its effects.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use ngx::ffi::*;
use ngx::http::HttpModuleMainConf;
use serin_host::{Effect, Vm};

use crate::decision::RouteState;
use crate::feed::Feed;
use crate::module::Serin;
use crate::nginx::{self, ERROR, Event, OK};
use crate::view::RequestView;
use crate::{mirror, open_files};

struct Worker {
    vm: Vm<RequestView>,
    feed: Feed,
    tick: Event,
    tick_period: Option<Duration>,
}

thread_local! {
    static WORKER: RefCell<Option<Worker>> = const { RefCell::new(None) };
}

pub(crate) unsafe extern "C" fn start(cycle: *mut ngx_cycle_t) -> ngx_int_t {
    // SAFETY: nginx passes a valid pointer to this callback.
    let cycle = unsafe { &*cycle };
    let main = Serin::main_conf(cycle);
    // The cache's helper processes start modules too, and serve nothing.
    let main = main.filter(|_| nginx::process_is(&[NGX_PROCESS_WORKER, NGX_PROCESS_SINGLE]));
    let Some((plugin, feed)) = main.and_then(|main| main.plugin.as_ref().zip(main.feed)) else {
        return OK;
    };
    open_files::check_worker(cycle);
    // serin's filter uses no queues, so the wake-up function does nothing.
    match Vm::start(plugin, Arc::new(|| {})) {
        Ok(vm) => {
            let (feed, tick) = (Feed::new(feed, on_feed_ready), Event::new(false, on_tick));
            WORKER.set(Some(Worker { vm, feed, tick, tick_period: None }));
            with(|_| ());
            OK
        }
        Err(error) => {
            nginx::log(NGX_LOG_EMERG, &format!("serin: cannot start the filter: {error}"));
            ERROR
        }
    }
}

pub(crate) unsafe extern "C" fn stop(_: *mut ngx_cycle_t) {
    mirror::close_all();
    if let Some(mut worker) = WORKER.take() {
        worker.vm.shut_down();
    }
}

/// Returns `None` in a process that runs no filter.
pub(crate) fn with_vm<T>(call: impl FnOnce(&mut Vm<RequestView>) -> T) -> Option<T> {
    with(|worker| call(&mut worker.vm))
}

/// Nothing in here runs a request's phases, so this is never entered twice.
fn with<T>(call: impl FnOnce(&mut Worker) -> T) -> Option<T> {
    WORKER.with(|worker| {
        let mut worker = worker.try_borrow_mut().ok()?;
        let worker = worker.as_mut()?;
        let outcome = call(worker);
        while let Some(effect) = worker.vm.next_effect() {
            worker.carry_out(effect);
        }
        Some(outcome)
    })
}

fn on_tick() {
    with(|worker| {
        worker.tick_period.inspect(|period| worker.tick.after(*period));
        worker.vm.tick();
    });
}

fn on_feed_ready() {
    with(|worker| {
        for (call, response) in worker.feed.advance() {
            // An exiting worker keeps its map. Telling the filter would only log a false alarm.
            if response.is_some() || !nginx::is_exiting() {
                worker.vm.on_call_response(call, response);
            }
        }
    });
}

impl Worker {
    fn carry_out(&mut self, effect: Effect) {
        let mut decision =
            |id, act: &dyn Fn(&RequestView)| self.vm.stream(id).map_or((), |view| act(view));
        match effect {
            Effect::Resume(id, _) => {
                decision(id, &|view| view.decision().set_route_state(RouteState::Routed))
            }
            Effect::Reply(id, reply) => decision(id, &|view| view.decision().refuse(&reply)),
            Effect::Reset(id) | Effect::Failed(id) => decision(id, &|view| view.decision().fail()),
            Effect::Call(_) if nginx::is_exiting() => {}
            Effect::Call(call) => {
                if !self.feed.begin(&call) {
                    self.vm.on_call_response(call.id, None);
                }
            }
            Effect::TickPeriod(period) => {
                self.tick_period = period;
                period.map_or_else(|| self.tick.cancel(), |period| self.tick.after(period));
            }
        }
    }
}
