//! Runs one thread of the proxy. Workers share no mutable state, so requests take no lock.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use anyhow::Context;
use ipnet::IpNet;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::{self, JoinSet, LocalSet};
use tokio_rustls::TlsAcceptor;

use super::accept::{Acceptor, Inbox};
use super::access_log::AccessLog;
use super::filter::{Filter, LoadedFilter};
use super::upstream::Pool;
use super::{Limits, client, tls};
use crate::stats::Stats;

/// Holds what all workers share.
pub(super) struct Shared {
    /// The proxy counts its own refusals here, whichever feed its routes come from.
    pub(super) stats: Arc<Stats>,
    pub(super) limits: Limits,
    pub(super) trusted_proxies: Vec<IpNet>,
    pub(super) access_log: Option<AccessLog>,
    pub(super) tls: Option<TlsAcceptor>,
    /// This is `None` if no flag asks for TLS to instances, and the system has no authorities.
    pub(super) upstream_tls: Option<tls::Connector>,
    /// If true, every instance speaks TLS, whatever its app's keys say.
    pub(super) always_tls: bool,
    pub(super) feed_tls: Option<tls::Connector>,
    pub(super) routing_filter: LoadedFilter,
    pub(super) user_filter: Option<LoadedFilter>,
}

pub(super) struct Worker {
    pub(super) shared: Arc<Shared>,
    pub(super) pool: Rc<Pool>,
    pub(super) routing_filter: Rc<Filter>,
    pub(super) user_filter: Option<Rc<Filter>>,
    pub(super) draining: Cell<bool>,
    /// These wake each connection's task when the drain begins.
    connections: RefCell<HashMap<task::Id, Waker>>,
}

/// Runs hyper's HTTP/2 tasks on this thread.
#[derive(Clone, Copy)]
pub(super) struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        task::spawn_local(future);
    }
}

/// Returns once the worker's filters have started. The thread drops `alive` when it ends.
pub(super) fn spawn(
    shared: Arc<Shared>,
    inbox: Inbox,
    acceptor: Option<Acceptor>,
    alive: mpsc::Sender<()>,
) -> anyhow::Result<()> {
    let (report, outcome) = std::sync::mpsc::channel();
    std::thread::Builder::new().name("proxy".into()).spawn(move || {
        let work = async {
            let worker = Worker::start(shared)?;
            let accept = |acceptor: Acceptor| acceptor.start(worker.shared.stats.clone());
            acceptor.map(accept).transpose()?.map(task::spawn_local);
            let _ = report.send(Ok(()));
            worker.serve(inbox).await;
            anyhow::Ok(())
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let run =
            |runtime: Runtime| runtime.block_on(async { LocalSet::new().run_until(work).await });
        if let Err(error) = runtime.context("cannot start an event loop").and_then(run) {
            let _ = report.send(Err(error));
        }
        drop(alive);
    })?;
    outcome.recv().context("a worker ended while it started")?
}

impl Worker {
    fn start(shared: Arc<Shared>) -> anyhow::Result<Rc<Self>> {
        let pool = Pool::start(shared.limits.connect_timeout, shared.upstream_tls.clone());
        let feed_pool = Pool::start(shared.limits.connect_timeout, shared.feed_tls.clone());
        let start = |loaded| Filter::start(loaded, pool.clone());
        Ok(Rc::new(Self {
            user_filter: shared.user_filter.as_ref().map(start).transpose()?,
            routing_filter: Filter::start(&shared.routing_filter, feed_pool)?,
            draining: Cell::new(false),
            connections: RefCell::default(),
            pool,
            shared,
        }))
    }

    async fn serve(self: Rc<Self>, mut inbox: Inbox) {
        let mut tasks = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                accepted = inbox.recv() => accepted,
                Some(_) = tasks.join_next() => continue,
            };
            let (Some(accepted), worker) = (accepted, self.clone()) else { break };
            tasks.spawn_local(async move {
                let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
                worker.connections.borrow_mut().insert(task::id(), waker);
                client::serve(worker.clone(), accepted).await;
                worker.connections.borrow_mut().remove(&task::id());
            });
        }

        self.draining.set(true);
        self.connections.take().into_values().for_each(Waker::wake);
        let finished = async { while tasks.join_next().await.is_some() {} };
        if tokio::time::timeout(self.shared.limits.drain_timeout, finished).await.is_err() {
            tracing::warn!(connections = tasks.len(), "the drain timed out; closing what is left");
            tasks.shutdown().await;
        }
        self.user_filter.iter().chain([&self.routing_filter]).for_each(|filter| filter.shut_down());
    }
}
