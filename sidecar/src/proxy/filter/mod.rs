//! Runs a proxy-wasm filter on one worker, and carries out what it asks for.

mod body;
mod calls;
mod context;
mod load;
mod routing;
mod view;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use serin_host::{Effect, HttpCall, Vm};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};

use super::request_info::RequestInfo;
use super::upstream::Pool;
pub(super) use body::Filtered;
use calls::CallClient;
pub(super) use calls::CallTarget;
pub(super) use context::FilterContext;
pub(super) use load::LoadedFilter;
pub(super) use routing::{CopyCall, Routing};
pub(super) use view::Stop;
use view::View;

pub(super) struct Filter {
    vm: RefCell<Vm<View>>,
    jobs: mpsc::UnboundedSender<BackgroundJob>,
    /// If true, the filter can still read a request's head after it has been forwarded. That costs
    /// a copy.
    keeps_request: bool,
}

/// Describes work that belongs to no request.
enum BackgroundJob {
    Call(HttpCall),
    TickEvery(Option<Duration>),
    DeliverQueues,
}

impl Filter {
    pub(super) fn start(loaded: &LoadedFilter, pool: Rc<Pool>) -> anyhow::Result<Rc<Self>> {
        let (jobs, waiting) = mpsc::unbounded_channel();
        let for_queues = jobs.clone();
        let vm = Vm::start(
            &loaded.plugin,
            Arc::new(move || drop(for_queues.send(BackgroundJob::DeliverQueues))),
        );
        let vm = vm.with_context(|| format!("cannot run {}", loaded.origin))?;
        let filter =
            Rc::new(Self { vm: RefCell::new(vm), jobs, keeps_request: loaded.keeps_request });
        filter.with(|_| ());
        spawn_local(
            filter.clone().run_jobs(waiting, CallClient::new(loaded.targets.clone(), pool)),
        );
        Ok(filter)
    }

    pub(super) fn open(self: &Rc<Self>, info: Rc<RequestInfo>) -> FilterContext {
        FilterContext::new(self.clone(), self.with(|vm| vm.open(View::new(info))))
    }

    pub(super) fn shut_down(&self) {
        self.with(Vm::shut_down);
    }

    /// Calls into the guest, and then carries out or queues each effect that it asked for.
    fn with<T>(&self, call: impl FnOnce(&mut Vm<View>) -> T) -> T {
        let vm = &mut *self.vm.borrow_mut();
        let outcome = call(vm);
        while let Some(effect) = vm.next_effect() {
            match effect {
                Effect::Resume(id, direction) => vm.stream(id).map(|view| view.resume(direction)),
                Effect::Reply(id, reply) => {
                    vm.stream(id).map(|view| view.stop(Stop::Reply(Box::new(reply.into()))))
                }
                Effect::Reset(id) => vm.stream(id).map(|view| view.stop(Stop::Reset)),
                Effect::Failed(id) => vm.stream(id).map(|view| view.stop(Stop::Failed)),
                Effect::Call(call) => self.jobs.send(BackgroundJob::Call(call)).ok(),
                Effect::TickPeriod(period) => self.jobs.send(BackgroundJob::TickEvery(period)).ok(),
            };
        }
        outcome
    }

    async fn run_jobs(
        self: Rc<Self>,
        mut jobs: mpsc::UnboundedReceiver<BackgroundJob>,
        caller: CallClient,
    ) {
        let caller = Rc::new(caller);
        let mut ticker = None::<JoinHandle<()>>;
        while let Some(job) = jobs.recv().await {
            match job {
                BackgroundJob::DeliverQueues => self.with(Vm::deliver_queues),
                BackgroundJob::TickEvery(period) => {
                    ticker.inspect(JoinHandle::abort);
                    ticker = period.map(|period| spawn_local(self.clone().tick(period)));
                }
                BackgroundJob::Call(call) => {
                    let (filter, caller) = (self.clone(), caller.clone());
                    spawn_local(async move {
                        let (id, response) = (call.id, caller.call(call).await);
                        filter.with(|vm| vm.on_call_response(id, Some(response)));
                    });
                }
            }
        }
    }

    async fn tick(self: Rc<Self>, period: Duration) {
        loop {
            tokio::time::sleep(period).await;
            self.with(Vm::tick);
        }
    }
}
