//! Runs the state machine on real sockets and the real clock.

mod membership;
mod sockets;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, broadcast, watch};

use super::machine::{Effect, Machine};
use super::store::Store;
use super::view::View;
use super::{GossipOptions, Identity, Peer, Pool, UserEvent, envelope, stream};
use crate::mutex::lock;
pub(super) use membership::run;
pub(super) use sockets::Sockets;

const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

const QUEUED_EVENTS: usize = 64;

/// The state that exists before the member has joined.
pub(super) struct Shared {
    pub(super) store: Store,
    pub(super) view: View,
    pub(super) options: GossipOptions,
    pub(super) events: broadcast::Sender<UserEvent>,
    /// This is set while the cluster has admitted this member under its name.
    pub(super) identity: watch::Sender<Option<Identity>>,
    /// This is created only after the cluster has been checked, so that nothing is announced before
    /// then.
    node: OnceLock<Arc<Node>>,
    lifecycle: watch::Sender<Lifecycle>,
}

#[derive(Clone, Copy, PartialEq)]
enum Lifecycle {
    Running,
    Leaving,
    Left,
}

struct Node {
    machine: Mutex<Machine>,
    sockets: Arc<Sockets>,
    address: SocketAddr,
    /// This is notified when another task calls the machine, because its next deadline may then be
    /// sooner.
    deadline_changed: Notify,
}

impl Shared {
    pub(super) fn new(store: Store, datacenter: &str, options: GossipOptions) -> Self {
        Self {
            store,
            options,
            view: View::new(datacenter),
            events: broadcast::Sender::new(QUEUED_EVENTS),
            identity: watch::Sender::default(),
            node: OnceLock::new(),
            lifecycle: watch::Sender::new(Lifecycle::Running),
        }
    }

    pub(super) async fn leave(self: &Arc<Self>) {
        self.lifecycle.send_replace(Lifecycle::Leaving);
        self.identity.send_replace(None);
        let Some(node) = self.node.get() else { return };
        self.store.set_left();
        self.store.save();
        self.call(node, Machine::leave);
        let mut lifecycle = self.lifecycle.subscribe();
        match tokio::time::timeout(
            LEAVE_TIMEOUT,
            lifecycle.wait_for(|lifecycle| *lifecycle == Lifecycle::Left),
        )
        .await
        {
            Ok(_) => tracing::info!("left the cluster"),
            Err(_) => tracing::warn!(
                "could not tell the cluster of leaving; it will show this node as failed"
            ),
        }
    }

    pub(super) fn send_event(self: &Arc<Self>, event: &UserEvent) -> usize {
        self.node.get().map_or(0, |node| self.call(node, |machine, _| machine.send_event(event)))
    }

    pub(super) fn pool(&self) -> Pool {
        let Some(node) = self.node.get() else { return Pool { cut_off: true, peers: Vec::new() } };
        let machine = lock(&node.machine);
        let peers = machine.members().map(Peer::of).collect();
        Pool { cut_off: machine.is_cut_off(Instant::now()), peers }
    }

    /// Like `drive`, for tasks other than the one that runs the machine's timers.
    fn call<T>(
        self: &Arc<Self>,
        node: &Arc<Node>,
        call: impl FnOnce(&mut Machine, Instant) -> T,
    ) -> T {
        node.deadline_changed.notify_one();
        self.drive(node, call)
    }

    /// Calls the machine, and carries out what it asks for.
    fn drive<T>(
        self: &Arc<Self>,
        node: &Arc<Node>,
        call: impl FnOnce(&mut Machine, Instant) -> T,
    ) -> T {
        let machine = &mut *lock(&node.machine);
        let outcome = call(machine, Instant::now());
        let mut members_changed = false;
        while let Some(effect) = machine.poll_effect() {
            match effect {
                Effect::Send { to, message } => {
                    if let Some(packet) = envelope::seal_packet(machine.keyring(), message) {
                        node.sockets.send(&packet, to);
                    }
                }
                Effect::Dial { to, request } => {
                    let (shared, node) = (self.clone(), node.clone());
                    tokio::spawn(async move {
                        if let Err(error) = shared.dial(&node, to, request).await {
                            tracing::debug!(%to, %error, "a gossip exchange failed");
                        }
                    });
                }
                // The key is saved before the response is sent, or a restart could lose a confirmed
                // key.
                Effect::KeyringChanged => {
                    machine.keyring().inspect(|keyring| self.store.set_keyring(keyring));
                    self.store.save();
                    tracing::info!("the gossip keyring has changed");
                }
                Effect::Event(event) => _ = self.events.send(event),
                Effect::MembersChanged => members_changed = true,
                Effect::Conflict { address } => {
                    tracing::warn!(%address, "another member is trying to use this node's name");
                }
                Effect::Left => {
                    self.lifecycle.send_replace(Lifecycle::Left);
                }
            }
        }
        if members_changed {
            self.refresh_view(machine);
        }
        outcome
    }

    fn refresh_view(self: &Arc<Self>, machine: &Machine) {
        let peers = self.view.update(machine.members(), machine.is_cut_off(Instant::now()));
        if self.store.set_peers(peers) {
            let shared = self.clone();
            tokio::task::spawn_blocking(move || shared.store.save());
        }
    }

    async fn dial(
        self: &Arc<Self>,
        node: &Arc<Node>,
        to: SocketAddr,
        request: Vec<u8>,
    ) -> Result<(), stream::StreamError> {
        let (reply, _) = stream::exchange(to, self.store.keyring().as_ref(), request).await?;
        let outcome = self.call(node, |machine, now| machine.handle_reply(&reply, now));
        Ok(outcome.map_err(envelope::Unreadable::from)?)
    }
}
