//! What a member needs to be told.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::Key;
use crate::JoinTarget;

/// The settings of a [`Gossip`](super::Gossip) member.
#[derive(Clone, Debug)]
pub struct GossipConfig {
    /// Its name, which no other member may have.
    pub node_name: String,
    /// The datacenter that it expects to find.
    pub datacenter: String,
    /// Its UUID, where none is stored. Without either, one is derived from the two names above.
    pub node_id: Option<String>,
    /// Where it listens, on UDP and TCP. Port 0 picks a free one.
    pub bind: SocketAddr,
    /// Where others reach it; port 0 stands for the bound one. By default the bound address, or
    /// where that is unspecified, the one from which the cluster is reached.
    pub advertise: Option<SocketAddr>,
    /// The primary key, where no keyring is stored. None for gossip in clear.
    pub key: Option<Key>,
    /// The rest of that first keyring.
    pub more_keys: Vec<Key>,
    /// Where it keeps its ID, keyring and peers.
    pub data_dir: Option<PathBuf>,
    /// Whether remembered peers are used even after it has left.
    pub rejoin_after_leave: bool,
    /// Where to find members. Any one is enough.
    pub join: Vec<JoinTarget>,
}
