//! Derives the live servers and the lost nodes from the member list.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};
use std::net::SocketAddr;

use tokio::sync::watch;

use super::machine::{Member, Status};
use crate::rpc::Server;

/// This many peers are stored, so that some still exist after a long stop.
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

    /// Publishes the servers and the lost nodes. Returns the peers to store, the servers first.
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

        // If no server and few other members are reachable, the fault is probably on our side.
        let failed = gone.iter().filter(|member| member.status == Status::Failed).count();
        let in_doubt = cut_off || (servers.is_empty() && failed > live.len());
        let name = |member: &&'m Member| member.name.as_str();
        let gone = gone.iter().filter(|_| !in_doubt).map(name);
        set(&self.lost, lost_nodes(gone, live.iter().map(name)));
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

/// Gossip treats `Web1` and `web1` as two members, but the catalog has one node for both. That node
/// is not lost while either member is live.
fn lost_nodes<'n>(
    gone: impl Iterator<Item = &'n str>,
    live: impl Iterator<Item = &'n str>,
) -> BTreeSet<String> {
    let live = LazyCell::new(|| live.map(str::to_lowercase).collect::<HashSet<_>>());
    gone.filter(|name| !live.contains(&name.to_lowercase())).map(str::to_owned).collect()
}

fn set<T: PartialEq>(sender: &watch::Sender<T>, new: T) {
    sender.send_if_modified(|old| std::mem::replace(old, new) != *old);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_came_back_in_another_case_is_not_lost() {
        let lost = lost_nodes(["Web1", "Web2"].into_iter(), ["wEb1", "web3"].into_iter());
        assert_eq!(Vec::from_iter(lost), ["Web2"]);
    }
}
