//! Runs a proxy-wasm filter on one worker, and carries out what it asks for.

mod body;
mod calls;
mod context;
mod program;
mod view;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use serin_host::{Effect, HttpCall, Vm};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};

use super::facts::Facts;
use super::upstream::Pool;
pub(super) use body::Filtered;
use calls::Caller;
pub(super) use calls::Target;
pub(super) use context::Context;
pub(super) use program::Program;
pub(super) use view::Stop;
use view::View;

pub(super) struct Filter {
    vm: RefCell<Vm<View>>,
    chores: mpsc::UnboundedSender<Chore>,
    /// Whether a request's head stays readable after it has gone on, which costs a copy.
    keeps_request: bool,
}

/// Work that belongs to no request.
enum Chore {
    Call(HttpCall),
    TickEvery(Option<Duration>),
    DeliverQueues,
}

impl Filter {
    pub(super) fn start(program: &Program, pool: Rc<Pool>) -> anyhow::Result<Rc<Self>> {
        let (chores, waiting) = mpsc::unbounded_channel();
        let for_queues = chores.clone();
        let vm = Vm::start(
            &program.plugin,
            Arc::new(move || drop(for_queues.send(Chore::DeliverQueues))),
        );
        let vm = vm.with_context(|| format!("cannot run {}", program.origin))?;
        let filter =
            Rc::new(Self { vm: RefCell::new(vm), chores, keeps_request: program.keeps_request });
        filter.with(|_| ());
        spawn_local(filter.clone().do_chores(waiting, Caller::new(program.targets.clone(), pool)));
        Ok(filter)
    }

    pub(super) fn open(self: &Rc<Self>, facts: Rc<Facts>) -> Context {
        Context::new(self.clone(), self.with(|vm| vm.open(View::new(facts))))
    }

    pub(super) fn shut_down(&self) {
        self.with(Vm::shut_down);
    }

    /// Calls into the guest, and then passes each of its wishes to whoever carries it out.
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
                Effect::Call(call) => self.chores.send(Chore::Call(call)).ok(),
                Effect::TickPeriod(period) => self.chores.send(Chore::TickEvery(period)).ok(),
            };
        }
        outcome
    }

    async fn do_chores(self: Rc<Self>, mut chores: mpsc::UnboundedReceiver<Chore>, caller: Caller) {
        let caller = Rc::new(caller);
        let mut ticker = None::<JoinHandle<()>>;
        while let Some(chore) = chores.recv().await {
            match chore {
                Chore::DeliverQueues => self.with(Vm::deliver_queues),
                Chore::TickEvery(period) => {
                    ticker.inspect(JoinHandle::abort);
                    ticker = period.map(|period| spawn_local(self.clone().tick(period)));
                }
                Chore::Call(call) => {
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
