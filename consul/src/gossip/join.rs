//! Finds the cluster, and checks that joining it can do no harm.
//!
//! A refused join looks like a successful one, and a duplicate ID is not even refused. So the
//! member list is read before the join, by a push/pull that lists nobody, and again afterwards to
//! confirm it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::{StreamExt, stream};

use super::machine::{self, Local, Member, Status};
use super::node::Shared;
use super::stream::{StreamError, exchange};
use super::view::{is_live, is_live_server, tag};
use super::{GossipConfig, Identity};
use crate::discover::{DiscoverError, JoinTarget};

/// Several addresses are tried at once, so that a few dead ones do not delay a live one.
const PARALLEL_DIALS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub(super) enum JoinError {
    #[error("cannot look up {target}: {cause}")]
    LookUp { target: String, cause: DiscoverError },
    #[error("no member was found to join")]
    Nobody,
    #[error("cannot gossip with {0}: {1}")]
    Stream(SocketAddr, StreamError),
    #[error("{0} knows no live Consul server")]
    NoServer(SocketAddr),
    #[error("the servers that {0} knows are all outside serf_lan_allowed_cidrs")]
    ServersNotAllowed(SocketAddr),
    #[error("{peer} is in datacenter {theirs:?}, not {ours:?}; set the datacenter to match")]
    Datacenter { peer: SocketAddr, theirs: String, ours: String },
    #[error(
        "the node name is taken: {name:?} is at {address}; choose another name, or if that member \
         is dead, wait until it has been failed for 30 s"
    )]
    NameTaken { name: String, address: SocketAddr },
    #[error("the node ID is taken: {id} belongs to {name:?}; give this member an ID of its own")]
    IdTaken { id: String, name: String },
    #[error(
        "{0} did not admit this member; its log says why. Is that its LAN port, not its WAN one?"
    )]
    NotAdmitted(SocketAddr),
}

impl JoinError {
    /// Returns whether the cluster was reached, and somebody has to change a setting.
    pub(super) fn needs_new_settings(&self) -> bool {
        match self {
            Self::Stream(_, StreamError::Unreadable(cause)) => cause.is_about_the_key(),
            Self::LookUp { .. } | Self::Nobody | Self::Stream(..) | Self::NoServer(_) => false,
            Self::Datacenter { .. }
            | Self::NameTaken { .. }
            | Self::IdTaken { .. }
            | Self::ServersNotAllowed(_)
            | Self::NotAdmitted(_) => true,
        }
    }
}

/// A member that answered, and its list of members.
pub(super) struct PeerReply {
    pub(super) peer: SocketAddr,
    pub(super) members: Vec<Member>,
    reached_from: IpAddr,
}

pub(super) struct Joiner {
    name: String,
    id: String,
    datacenter: String,
    advertise: Option<SocketAddr>,
    targets: Vec<JoinTarget>,
    reconnect_timeout: Option<String>,
}

impl Joiner {
    pub(super) fn new(
        config: &GossipConfig,
        id: String,
        reconnect_timeout: Option<String>,
    ) -> Self {
        Self {
            name: config.node_name.clone(),
            id,
            datacenter: config.datacenter.clone(),
            advertise: config.advertise,
            targets: config.join.clone(),
            reconnect_timeout,
        }
    }

    pub(super) fn identity(&self, address: IpAddr) -> Identity {
        Identity { id: self.id.clone(), name: self.name.clone(), address: address.to_canonical() }
    }

    /// Looks up and tries the targets, and then the stored peers. If all fail, it prefers to report
    /// an error that needs a change of settings.
    pub(super) async fn find(&self, shared: &Shared) -> Result<PeerReply, JoinError> {
        let mut errors = Vec::new();
        let mut addresses = Vec::new();
        let found =
            futures_util::future::join_all(self.targets.iter().map(JoinTarget::resolve)).await;
        for (target, found) in self.targets.iter().zip(found) {
            match found {
                Ok(found) => addresses.extend(found),
                Err(cause) => errors.push(JoinError::LookUp { target: target.to_string(), cause }),
            }
        }
        fastrand::shuffle(&mut addresses);
        let mut peers = shared.store.peers();
        peers.retain(|peer| !addresses.contains(peer));
        for addresses in [addresses, peers] {
            let mut answers = stream::iter(addresses)
                .map(|peer| self.ask(shared, peer))
                .buffer_unordered(PARALLEL_DIALS);
            while let Some(answer) = answers.next().await {
                match answer {
                    Ok(peer_reply) => return Ok(peer_reply),
                    Err(error) => errors.push(error),
                }
            }
        }
        Err(errors
            .into_iter()
            .min_by_key(|error| !error.needs_new_settings())
            .unwrap_or(JoinError::Nobody))
    }

    pub(super) async fn ask(
        &self,
        shared: &Shared,
        peer: SocketAddr,
    ) -> Result<PeerReply, JoinError> {
        let failed = |error| JoinError::Stream(peer, error);
        let keyring = shared.store.keyring();
        let (reply, reached_from) =
            exchange(peer, keyring.as_ref(), machine::peek_request()).await.map_err(failed)?;
        let mut members = machine::read_members(&reply)
            .map_err(|error| failed(StreamError::Unreadable(error.into())))?;
        let (had_server, is_allowed) = (members.iter().any(is_live_server), |it: &Member| {
            shared.options.allows(it.address.ip())
        });
        members.retain(is_allowed);
        if had_server && !members.iter().any(is_live_server) {
            return Err(JoinError::ServersNotAllowed(peer));
        }
        let server = members.iter().find(|member| is_live_server(member));
        let theirs = tag(server.ok_or(JoinError::NoServer(peer))?, "dc");
        if theirs != self.datacenter {
            return Err(JoinError::Datacenter {
                peer,
                theirs: theirs.to_owned(),
                ours: self.datacenter.clone(),
            });
        }
        Ok(PeerReply { peer, members, reached_from })
    }

    /// Returns the record that this member announces to the pool.
    pub(super) fn local(&self, bound: SocketAddr, peer_reply: &PeerReply) -> Local {
        let wanted = self.advertise.unwrap_or(bound);
        let ip = if wanted.ip().is_unspecified() { peer_reply.reached_from } else { wanted.ip() };
        let port = if wanted.port() == 0 { bound.port() } else { wanted.port() };
        let tags = [
            ("role", "node"),
            ("dc", &self.datacenter),
            ("id", &self.id),
            ("segment", ""),
            // Newer leaders register a member only if this holds a version number.
            ("build", concat!(env!("CARGO_PKG_VERSION"), ":serin")),
            ("vsn", "2"),
            ("vsn_min", "2"),
            ("vsn_max", "3"),
        ];
        let tags =
            tags.into_iter().chain(self.reconnect_timeout.as_deref().map(|it| ("rc_tm", it)));
        // The time is higher than any incarnation of an earlier run, so the pool accepts this
        // record as newer.
        let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Local {
            name: self.name.clone(),
            address: SocketAddr::new(ip.to_canonical(), port),
            tags: BTreeMap::from_iter(
                tags.map(|(name, value)| (name.to_owned(), value.to_owned())),
            ),
            incarnation: u32::try_from(seconds).unwrap_or(1),
        }
    }

    /// Fails if another live member has our name or our ID.
    pub(super) fn check_free(
        &self,
        peer_reply: &PeerReply,
        ours: SocketAddr,
    ) -> Result<(), JoinError> {
        for member in peer_reply.members.iter().filter(|member| is_live(member)) {
            // The catalog ignores case in names, though gossip does not.
            if member.name.eq_ignore_ascii_case(&self.name) {
                if !is_at(member, ours) {
                    return Err(self.name_taken(member));
                }
            } else if tag(member, "id").eq_ignore_ascii_case(&self.id) {
                return Err(JoinError::IdTaken {
                    id: self.id.clone(),
                    name: member.name.to_string(),
                });
            }
        }
        Ok(())
    }

    pub(super) fn check_admitted(
        &self,
        peer_reply: &PeerReply,
        ours: SocketAddr,
    ) -> Result<(), JoinError> {
        match peer_reply.members.iter().find(|member| *member.name == *self.name) {
            Some(member) if !is_at(member, ours) => Err(self.name_taken(member)),
            Some(member) if member.status == Status::Alive => Ok(()),
            _ => Err(JoinError::NotAdmitted(peer_reply.peer)),
        }
    }

    fn name_taken(&self, by: &Member) -> JoinError {
        JoinError::NameTaken { name: self.name.clone(), address: by.address }
    }
}

fn is_at(member: &Member, address: SocketAddr) -> bool {
    (member.address.ip().to_canonical(), member.address.port()) == (address.ip(), address.port())
}
