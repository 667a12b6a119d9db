//! Runs a node's checks and writes its records, on real sockets and the real clock.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{future, mem};

use serin_util::backoff::Backoff;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::sleep_until;

use super::check::Outcome;
use super::probe::Prober;
use super::state::{State, Write};
use super::{CheckDefinition, CheckStatus, LocalNode, NodeReport};
use crate::catalog::NodeRecord;
use crate::client::Client;
use crate::error::Error;
use crate::gossip::{Gossip, Identity};
use crate::mutex::lock;

const RETRY: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(30) };

/// Keeps a member's node in the catalog as a [`LocalNode`] describes it, until it is dropped.
///
/// It writes only while the cluster has admitted the member, and only to that member's node.
pub struct Registrar {
    shared: Arc<Shared>,
    tasks: [AbortHandle; 2],
}

struct Shared {
    client: Client,
    gossip: Gossip,
    state: Mutex<State>,
    prober: Mutex<Prober>,
    /// The last reading of the catalog failed, for this cause.
    unreadable: Mutex<Option<String>>,
    schedule_changed: Notify,
    may_have_writes: Notify,
    /// If true, the next round of writes begins with a comparison.
    was_replaced: Mutex<bool>,
}

impl Registrar {
    /// Starts in the background. `client` must call the servers that `gossip` finds.
    pub fn start(client: Client, gossip: Gossip, node: LocalNode) -> Self {
        let shared = Arc::new(Shared {
            client,
            gossip,
            prober: Prober::new(node.tls_files.clone()).into(),
            state: State::new(node, Instant::now(), fastrand::Rng::new()).into(),
            unreadable: Mutex::default(),
            schedule_changed: Notify::new(),
            may_have_writes: Notify::new(),
            was_replaced: Mutex::default(),
        });
        let tasks = [
            tokio::spawn(shared.clone().run_checks()),
            tokio::spawn(shared.clone().keep_catalog()),
        ];
        Self { shared, tasks: tasks.map(|task| task.abort_handle()) }
    }

    /// Takes new definitions. A check that keeps its ID keeps its status.
    pub fn replace(&self, node: LocalNode) {
        lock(&self.shared.prober).use_files(node.tls_files.clone());
        lock(&self.shared.state).replace(node, Instant::now());
        *lock(&self.shared.was_replaced) = true;
        self.shared.schedule_changed.notify_one();
    }

    /// Gives the result for each service of [`LocalNode::add_own_service`].
    pub fn set_own_health(&self, status: CheckStatus, output: &str) {
        for definition in self.own_checks() {
            self.shared.conclude(&definition, Outcome { status, output: output.to_owned() });
        }
    }

    /// Returns the services and checks, with their last results.
    pub fn report(&self) -> NodeReport {
        let mut report = lock(&self.shared.state).report(Instant::now());
        let unreadable = lock(&self.shared.unreadable).clone();
        report.problems.extend(unreadable.map(|cause| format!("cannot read this node: {cause}")));
        report
    }

    /// Stops for good, and removes the program's own services from the catalog. Call this before the
    /// member leaves.
    pub async fn stop(&self) {
        self.tasks.iter().for_each(AbortHandle::abort);
        let own = Vec::from_iter(self.own_checks().iter().map(|it| it.record.service_id.clone()));
        let identity = self.shared.gossip.identity().borrow().clone();
        if let Some(identity) = identity.filter(|_| !own.is_empty()) {
            lock(&self.shared.state).deregister(&own);
            self.shared.write_all(&identity).await;
        }
    }

    fn own_checks(&self) -> Vec<Arc<CheckDefinition>> {
        let state = lock(&self.shared.state);
        let all = state.checks.values().map(|check| &check.definition);
        all.filter(|definition| definition.probe.is_none()).cloned().collect()
    }
}

impl Drop for Registrar {
    fn drop(&mut self) {
        self.tasks.iter().for_each(AbortHandle::abort);
    }
}

impl Shared {
    async fn run_checks(self: Arc<Self>) {
        loop {
            let (due, deadline) = {
                let (mut state, now) = (lock(&self.state), Instant::now());
                for service in state.advance(now) {
                    tracing::warn!(
                        service,
                        "deregistering a service that has been critical for too long"
                    );
                }
                (state.take_due_checks(now), state.deadline())
            };
            for definition in due {
                let shared = Arc::downgrade(&self);
                lock(&self.prober).run(definition, move |definition, outcome| {
                    shared.upgrade().inspect(|shared| shared.conclude(definition, outcome));
                });
            }
            self.may_have_writes.notify_one();
            tokio::select! {
                () = until(deadline) => {}
                () = self.schedule_changed.notified() => {}
            }
        }
    }

    fn conclude(&self, definition: &Arc<CheckDefinition>, outcome: Outcome) {
        let mut state = lock(&self.state);
        if state.conclude(definition, outcome, Instant::now()) {
            let (id, check) = (&definition.record.id, &state.checks[&definition.record.id]);
            let output = format!("{:.200}", check.output);
            tracing::info!(check = id, status = check.status.word(), output, "a check has changed");
        }
        self.schedule_changed.notify_one();
    }

    async fn keep_catalog(self: Arc<Self>) {
        let mut identities = self.gossip.identity();
        loop {
            let identity = identities.borrow_and_update().clone();
            let work = async {
                match &identity {
                    Some(identity) => self.keep_node(identity).await,
                    None => future::pending().await,
                }
            };
            tokio::select! {
                () = work => {}
                _ = identities.changed() => {}
            }
        }
    }

    async fn keep_node(&self, identity: &Identity) {
        let (mut compare_at, mut failures) = (Some(Instant::now()), 0);
        loop {
            let compares = mem::take(&mut *lock(&self.was_replaced))
                || compare_at.is_some_and(|at| at <= Instant::now());
            let is_read = !compares || self.compare(identity).await;
            let is_written = self.write_all(identity).await;
            if compares {
                let (members, mut state) = (self.gossip.pool().peers.len(), lock(&self.state));
                // A node that should have nothing is only cleared of what an agent left behind.
                compare_at = state
                    .has_definitions
                    .then(|| Instant::now() + state.comparison_interval(members));
                failures = if is_read && is_written { 0 } else { failures + 1 };
            }
            if !is_read || !is_written {
                compare_at =
                    compare_at.into_iter().chain([Instant::now() + RETRY.delay(failures)]).min();
            }
            tokio::select! {
                () = until(compare_at) => {}
                () = self.may_have_writes.notified() => {}
            }
        }
    }

    /// Returns whether the catalog could be read.
    async fn compare(&self, identity: &Identity) -> bool {
        let token = lock(&self.state).node.agent_token.clone();
        let read = async {
            self.client.transport.current().await?.read_node(&identity.name, token.as_deref()).await
        };
        let (listed, mut state) = (read.await, lock(&self.state));
        let own = state.node.record(identity);
        let cause = listed.map(|listed| state.compare(&own, listed)).err().map(|it| it.to_string());
        state.retry();
        if mem::replace(&mut *lock(&self.unreadable), cause.clone()) != cause {
            cause
                .as_ref()
                .inspect(|cause| tracing::warn!("cannot read this node's services: {cause}"));
        }
        cause.is_none()
    }

    /// Returns whether every write has succeeded.
    async fn write_all(&self, identity: &Identity) -> bool {
        let mut all_succeeded = true;
        loop {
            let (write, node) = {
                let mut state = lock(&self.state);
                let Some(write) = state.take_write() else { return all_succeeded };
                (write, state.node.record(identity))
            };
            let cause = self.write(&node, &write).await.err().map(|error| error.to_string());
            all_succeeded &= cause.is_none();
            if lock(&self.state).note_ended(&write.subject, cause.clone()) {
                tracing::warn!(
                    "cannot write {} to the catalog: {}",
                    write.subject,
                    cause.unwrap_or_default()
                );
            }
        }
    }

    async fn write(&self, node: &NodeRecord, write: &Write) -> Result<(), Error> {
        let (transport, mut outcome) = (self.client.transport.current().await?, Ok(()));
        for token in &write.tokens {
            outcome = transport.write_node(node, &write.change, token.as_deref()).await;
            if !matches!(outcome, Err(Error::Denied { .. })) {
                break;
            }
        }
        outcome
    }
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline.into()).await,
        None => future::pending().await,
    }
}
