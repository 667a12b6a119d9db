//! What the member list means to the rest of the program.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use tokio::sync::watch;

use super::machine::{Member, Status};
use crate::Server;

/// Enough that some will still be there after a long stop.
const REMEMBERED_PEERS: usize = 16;

pub(super) struct View {
    datacenter: String,
    pub(super) servers: watch::Sender<Vec<Server>>,
    pub(super) lost: watch::Sender<BTreeSet<String>>,
}

pub(super) fn is_live(member: &Member) -> bool {
    matches!(member.status, Status::Alive | Status::Suspect)
}

pub(super) fn tag<'m>(member: &'m Member, name: &str) -> &'m str {
    member.tags.get(name).map_or("", |value| value)
}

pub(super) fn is_live_server(member: &Member) -> bool {
    is_live(member) && tag(member, "role") == "consul"
}

impl View {
    pub(super) fn new(datacenter: &str) -> Self {
        Self {
            datacenter: datacenter.to_owned(),
            servers: watch::Sender::default(),
            lost: watch::Sender::default(),
        }
    }

    /// Returns the peers worth remembering, the servers first.
    pub(super) fn update<'m>(
        &self,
        members: impl Iterator<Item = &'m Member>,
        cut_off: bool,
    ) -> Vec<SocketAddr> {
        let (mut live, gone): (Vec<_>, Vec<_>) = members.partition(|member| is_live(member));
        live.sort_unstable_by_key(|member| (!is_live_server(member), &member.name));
        let servers: Vec<_> = live
            .iter()
            .take_while(|member| is_live_server(member))
            .filter_map(|member| self.server(member))
            .collect();

        // With no server and few others in reach, the trouble is more likely on our side.
        let failed = gone.iter().filter(|member| member.status == Status::Failed).count();
        let in_doubt = cut_off || (servers.is_empty() && failed > live.len());
        set(
            &self.lost,
            gone.iter().filter(|_| !in_doubt).map(|member| member.name.to_string()).collect(),
        );
        if !servers.is_empty() {
            set(&self.servers, servers);
        }
        live.iter().take(REMEMBERED_PEERS).map(|member| member.address).collect()
    }

    fn server(&self, member: &Member) -> Option<Server> {
        let address =
            SocketAddr::new(member.address.ip().to_canonical(), tag(member, "port").parse().ok()?);
        let server = Server {
            name: member.name.to_string(),
            address,
            offers_tls: !tag(member, "use_tls").is_empty(),
        };
        tag(member, "dc").eq_ignore_ascii_case(&self.datacenter).then_some(server)
    }
}

fn set<T: PartialEq>(sender: &watch::Sender<T>, new: T) {
    sender.send_if_modified(|old| std::mem::replace(old, new) != *old);
}
