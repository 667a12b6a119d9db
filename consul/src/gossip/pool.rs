//! The pool, as people are shown it.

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
    /// Where it gossips.
    pub address: SocketAddr,
    /// As last heard.
    pub status: PeerStatus,
    /// Whether it is a Consul server.
    pub server: bool,
}

/// How a member fares, from the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PeerStatus {
    /// It has stopped answering.
    Failed,
    /// It has missed a probe.
    Suspect,
    /// It said that it was going.
    Left,
    /// It answers.
    Alive,
}

/// What this member knows of the others.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pool {
    /// Whether it has yet to join, is alone, or gets no answers.
    pub cut_off: bool,
    /// In no order.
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
