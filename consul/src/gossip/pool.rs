//! The members of the pool, for display.

use std::net::SocketAddr;

use serde::Serialize;

use super::machine::{Member, Status};
use super::view::tag;

/// Another member of the pool.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Peer {
    /// Its node name.
    pub name: String,
    /// The address on which it gossips.
    pub address: SocketAddr,
    /// Its last known status.
    pub status: PeerStatus,
    /// Whether it is a Consul server.
    pub server: bool,
}

/// The status of a member, ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PeerStatus {
    /// It has stopped answering.
    Failed,
    /// It has missed a probe.
    Suspect,
    /// It announced that it was leaving.
    Left,
    /// It answers.
    Alive,
}

/// What this member knows of the others.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pool {
    /// Whether this member has not joined yet, is alone, or gets no answers.
    pub cut_off: bool,
    /// The other members, in no particular order.
    pub peers: Vec<Peer>,
}

impl Peer {
    pub(super) fn of(member: &Member) -> Self {
        let status = match member.status {
            Status::Alive => PeerStatus::Alive,
            Status::Suspect => PeerStatus::Suspect,
            Status::Failed => PeerStatus::Failed,
            Status::Left => PeerStatus::Left,
        };
        let server = tag(member, "role") == "consul";
        Self { name: member.name.clone(), address: member.address, status, server }
    }
}
