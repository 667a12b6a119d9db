//! A member of a datacenter's LAN gossip pool.
//!
//! `machine` is the protocol, with no sockets or clock, and `node` runs it. `envelope` and `stream`
//! carry its messages, `join` finds and checks the cluster, and `store` keeps state across
//! restarts.

mod config;
mod envelope;
mod event;
mod join;
mod keyring;
mod kind;
mod machine;
mod node;
mod pool;
mod store;
mod stream;
mod view;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{fmt, io};

use tokio::sync::{broadcast, watch};
use tokio::task::AbortHandle;

use crate::rpc::Server;
pub(crate) use config::Timing;
pub use config::{GossipConfig, GossipOptions};
pub use event::UserEvent;
use join::Joiner;
pub use keyring::{Key, KeyError};
#[cfg(fuzzing)]
pub use machine::fuzzing::gossip as fuzz;
use node::{Shared, Sockets};
pub use pool::{Peer, PeerStatus, Pool};
use store::Store;

/// The reason why gossip cannot start. Later failures are logged and retried.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GossipError {
    /// The gossip port cannot be bound.
    #[error("cannot bind the gossip address {0}: {1}; beside a Consul agent, choose another port")]
    Bind(std::net::SocketAddr, io::Error),
    /// There is no join target and no stored peer.
    #[error("there is nobody to join; name a member of the cluster with --join or retry_join")]
    NobodyToJoin,
    /// The cluster could not be read, for this reason.
    #[error("{0}")]
    Unreachable(String),
}

/// A member of the pool. It stops, without leaving, when its last clone is dropped.
#[derive(Clone)]
pub struct Gossip(Arc<Running>);

/// Says which node of the catalog a member is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) address: std::net::IpAddr,
}

struct Running {
    shared: Arc<Shared>,
    task: Option<AbortHandle>,
}

impl Gossip {
    /// Binds the gossip port. The member then joins in the background, and again whenever it loses
    /// the servers.
    pub async fn start(config: GossipConfig) -> Result<Self, GossipError> {
        Self::start_with(config, GossipOptions::default()).await
    }

    /// Like [`start`](Self::start), with further settings.
    pub async fn start_with(
        config: GossipConfig,
        options: GossipOptions,
    ) -> Result<Self, GossipError> {
        let (shared, joiner) = prepare(&config, options)?;
        let sockets = Sockets::bind(config.bind).await;
        let sockets = sockets.map_err(|error| GossipError::Bind(config.bind, error))?;
        shared.store.save();
        let task = tokio::spawn(node::run(shared.clone(), sockets, joiner));
        Ok(Self(Arc::new(Running { shared, task: Some(task.abort_handle()) })))
    }

    /// Learns the servers once, without joining. It binds nothing and writes nothing.
    pub async fn peek(config: GossipConfig) -> Result<Self, GossipError> {
        Self::peek_with(config, GossipOptions::default()).await
    }

    /// Like [`peek`](Self::peek), with further settings.
    pub async fn peek_with(
        config: GossipConfig,
        options: GossipOptions,
    ) -> Result<Self, GossipError> {
        let (shared, joiner) = prepare(&config, options)?;
        let contact = joiner.find(&shared).await;
        let contact = contact.map_err(|error| GossipError::Unreachable(error.to_string()))?;
        shared.view.update(contact.members.iter(), false);
        Ok(Self(Arc::new(Running { shared, task: None })))
    }

    /// Returns the datacenter's live servers. While none is alive, the list keeps the last that
    /// were.
    pub fn servers(&self) -> watch::Receiver<Vec<Server>> {
        self.0.shared.view.servers.subscribe()
    }

    /// Returns the nodes that have failed or left. The set is empty while this member is itself cut
    /// off.
    ///
    /// The catalog may spell a name in another case, so ignore case when comparing names.
    pub fn lost_nodes(&self) -> watch::Receiver<BTreeSet<String>> {
        self.0.shared.view.lost.subscribe()
    }

    /// The value is `None` until the member has joined, and whenever another may have its name.
    pub(crate) fn identity(&self) -> watch::Receiver<Option<Identity>> {
        self.0.shared.identity.subscribe()
    }

    /// Returns the current state of the other members.
    pub fn pool(&self) -> Pool {
        self.0.shared.pool()
    }

    /// Sends an event to every live member, and returns how many there are.
    pub fn send_event(&self, event: &UserEvent) -> usize {
        self.0.shared.send_event(event)
    }

    /// Returns the events that arrive from now on. A reader that falls behind loses the oldest.
    pub fn events(&self) -> broadcast::Receiver<UserEvent> {
        self.0.shared.events.subscribe()
    }

    /// Tells the pool that this member is leaving, which takes a few seconds at most.
    pub async fn leave(&self) {
        if self.0.task.is_some() {
            self.0.shared.leave().await;
        }
    }
}

fn prepare(
    config: &GossipConfig,
    options: GossipOptions,
) -> Result<(Arc<Shared>, Joiner), GossipError> {
    let store = Store::open(config);
    if config.join.is_empty() && store.peers().is_empty() {
        return Err(GossipError::NobodyToJoin);
    }
    let joiner = Joiner::new(config, store.node_id(), options.reconnect_timeout.clone());
    Ok((Arc::new(Shared::new(store, &config.datacenter, options)), joiner))
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}

impl fmt::Debug for Gossip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gossip")
    }
}
