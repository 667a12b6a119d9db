//! The settings of a gossip member.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;

use super::Key;
use crate::discover::JoinTarget;

/// The settings of a [`Gossip`](super::Gossip) member.
#[derive(Clone, Debug)]
pub struct GossipConfig {
    /// The member's name, which no other member may have.
    pub node_name: String,
    /// The datacenter that the member expects to find.
    pub datacenter: String,
    /// The member's UUID, if none is stored. Without either, one is derived from the node name and
    /// the datacenter.
    pub node_id: Option<String>,
    /// The address to listen on, for UDP and TCP. Port 0 picks a free port.
    pub bind: SocketAddr,
    /// The address at which others reach the member. Port 0 stands for the bound port. The default
    /// is the bound address, or if that is unspecified, the local address from which the cluster is
    /// reached.
    pub advertise: Option<SocketAddr>,
    /// The primary key, if no keyring is stored. With `None`, gossip is not encrypted.
    pub key: Option<Key>,
    /// The other keys to start with, if no keyring is stored.
    pub more_keys: Vec<Key>,
    /// The folder in which the member stores its ID, keyring and peers.
    pub data_dir: Option<PathBuf>,
    /// Whether stored peers are used even after the member has left.
    pub rejoin_after_leave: bool,
    /// The places to look for members. Reaching any one member is enough.
    pub join: Vec<JoinTarget>,
}

/// Further settings of a member, from an [`AgentConfig`](crate::AgentConfig). The default changes nothing.
#[derive(Clone, Debug, Default)]
pub struct GossipOptions {
    /// The networks in which members may be. An empty list allows all.
    pub(crate) allowed_networks: Vec<IpNet>,
    /// How long the servers keep this member after it has failed, as Go writes a duration.
    pub(crate) reconnect_timeout: Option<String>,
    pub(crate) timing: Timing,
}

/// The agent's block `gossip_lan`. The defaults are Consul's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Timing {
    pub(crate) gossip_interval: Duration,
    /// How many members get each round of gossip.
    pub(crate) gossip_nodes: usize,
    pub(crate) probe_interval: Duration,
    /// How long a probe waits for its ack before other members are asked for help.
    pub(crate) probe_timeout: Duration,
    /// In a small pool, a message is sent this many times.
    pub(crate) retransmit_mult: u32,
    /// In a small pool, a confirmed suspicion lasts this many probe intervals.
    pub(crate) suspicion_mult: u32,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            gossip_interval: Duration::from_millis(200),
            gossip_nodes: 3,
            probe_interval: Duration::from_secs(1),
            probe_timeout: Duration::from_millis(500),
            retransmit_mult: 4,
            suspicion_mult: 4,
        }
    }
}

impl GossipOptions {
    pub(super) fn allows(&self, ip: IpAddr) -> bool {
        let networks = &self.allowed_networks;
        networks.is_empty() || networks.iter().any(|network| network.contains(&ip.to_canonical()))
    }
}
