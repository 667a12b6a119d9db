//! What to ask about a doubtful reply, and what the answers prove. No I/O, no clock.

use super::Permission;
use crate::query::Query;
use crate::records::Catalog;

/// Consul rules on at most 64 permissions in a call. Beyond this, lost names are sampled.
const MAX_LOST: usize = 60;

/// Every cluster has this service, so no catalog is empty to a token that may read it.
const SERVERS: &str = "consul";

pub(super) struct Inquiry<'q> {
    query: &'q Query,
    empty: bool,
    filtered: bool,
    /// How many of the permissions, at the end, are for names that the reply has lost.
    lost: usize,
    permissions: Vec<Permission>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Whole,
    Lacks(String),
    /// Hidden nodes cannot be asked about by name, but the catalog lists their services.
    AskCatalog,
}

impl<'q> Inquiry<'q> {
    /// None if nothing casts doubt on the reply. Both lists are sorted.
    pub(super) fn open(
        query: &'q Query,
        known: &[Box<str>],
        names: &[&str],
        filtered: bool,
    ) -> Option<Self> {
        let empty = names.is_empty();
        if !empty && !filtered {
            return None;
        }
        let lost = Vec::from_iter(known.iter().filter(|n| names.binary_search(&&***n).is_err()));
        if !empty && lost.is_empty() {
            return None;
        }
        let servers = Permission::Service(SERVERS.to_owned());
        let (mut permissions, each): (_, fn(String) -> Permission) = match query {
            Query::Keys { prefix } => (vec![Permission::Prefix(prefix.clone())], Permission::Key),
            Query::Service { name, .. } => {
                let nodes = Permission::Node(String::new());
                (vec![Permission::Service(name.clone()), nodes, servers], Permission::Node)
            }
            Query::Catalog | Query::Table { .. } => (vec![servers], Permission::Service),
        };
        let sample = lost.iter().step_by(lost.len().div_ceil(MAX_LOST).max(1));
        let lost = sample.len();
        permissions.extend(sample.map(|name| each(name.to_string())));
        Some(Self { query, empty, filtered, lost, permissions })
    }

    pub(super) fn permissions(&self) -> &[Permission] {
        &self.permissions
    }

    /// Only Consul's own flag is left to go by.
    pub(super) fn without_rulings(&self) -> Option<String> {
        self.filtered.then(|| self.query.needs())
    }

    /// `allowed` has a ruling for each of the permissions.
    ///
    /// A token that may still read all that it lost is narrow, not at fault: that data is gone.
    pub(super) fn judge(&self, allowed: &[bool]) -> Verdict {
        let lacks = |permission: &Permission| Verdict::Lacks(permission.to_string());
        let (whole, first) = (allowed[0], self.lost == 0);
        let mut lost = self.permissions.iter().zip(allowed).skip(allowed.len() - self.lost);
        let denied = lost.find(|(_, allowed)| !**allowed).map(|(permission, _)| permission);
        match (self.query, denied) {
            (Query::Keys { .. }, _) if self.empty && !whole && (first || denied.is_some()) => {
                lacks(&self.permissions[0])
            }
            (Query::Service { .. }, _) if !whole => lacks(&self.permissions[0]),
            (Query::Catalog, _) if self.empty && (whole || first) => {
                Verdict::Lacks("service:read and node:read".to_owned())
            }
            (_, Some(permission)) => lacks(permission),
            (Query::Service { name, .. }, _) if first && self.filtered => {
                Verdict::Lacks(nodes_of(name))
            }
            // Nodes may be hidden that were never seen; or an agent rules by a policy that it
            // has cached, and the servers no longer do.
            (Query::Service { datacenter: None, .. }, _) if self.empty && first != allowed[1] => {
                Verdict::AskCatalog
            }
            _ if first && self.filtered => Verdict::Lacks(self.query.needs()),
            _ => Verdict::Whole,
        }
    }

    /// What the token lacks, if the service has no instance to show and this is the catalog.
    pub(super) fn judge_by_catalog(&self, allowed: &[bool], catalog: &Catalog) -> Option<String> {
        let Query::Service { name, .. } = self.query else { return None };
        // The catalog spells a name as it was registered, but a query for it ignores case.
        let wanted = name.to_lowercase();
        if catalog.keys().any(|listed| listed.to_lowercase() == wanted) {
            return Some(nodes_of(name));
        }
        let reads_servers = allowed[1] && allowed[2];
        (reads_servers && catalog.is_empty()).then(|| self.query.needs())
    }
}

fn nodes_of(service: &str) -> String {
    format!("node:read on the nodes of {service:?}")
}
