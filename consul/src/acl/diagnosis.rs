//! Decides which permissions to ask about when a reply may be incomplete, and what the answers
//! show. This has no I/O and no clock.

use crate::permission::Permission;
use crate::query::Query;
use crate::records::Catalog;

/// Consul checks at most 64 permissions in one call. If more names are lost, a sample is checked.
const MAX_LOST: usize = 60;

/// Every cluster has this service, so the catalog is never empty for a token that may read it.
const SERVERS: &str = "consul";

pub(super) struct Diagnosis<'q> {
    query: &'q Query,
    empty: bool,
    filtered: bool,
    /// How many of the permissions, at the end of the list, are for names that the reply has lost.
    lost: usize,
    permissions: Vec<Permission>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Finding {
    Complete,
    Lacks(String),
    /// Hidden nodes cannot be asked about by name, but the catalog lists their services.
    AskCatalog,
}

impl<'q> Diagnosis<'q> {
    /// Returns `None` if there is no reason to doubt the reply. Both lists must be sorted.
    pub(super) fn new(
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
            Query::Keys { prefix } | Query::Folders { prefix } => {
                (vec![Permission::Prefix(prefix.clone())], Permission::Key)
            }
            Query::Service { name, .. } | Query::ServiceIndex { name, .. } => {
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

    /// Returns the missing permission when Consul does not answer questions about permissions. Only
    /// the reply's own `filtered` flag can show it then.
    pub(super) fn without_authorizations(&self) -> Option<String> {
        self.filtered.then(|| self.query.needs())
    }

    /// Draws a conclusion from `allowed`, which has one entry for each permission.
    ///
    /// If the token may still read every name that the reply has lost, that data was really
    /// deleted.
    pub(super) fn conclude(&self, allowed: &[bool]) -> Finding {
        let lacks = |permission: &Permission| Finding::Lacks(permission.to_string());
        let (whole, first) = (allowed[0], self.lost == 0);
        let mut lost = self.permissions.iter().zip(allowed).skip(allowed.len() - self.lost);
        let denied = lost.find(|(_, allowed)| !**allowed).map(|(permission, _)| permission);
        match (self.query, denied) {
            (Query::Keys { .. }, _) if self.empty && !whole && (first || denied.is_some()) => {
                lacks(&self.permissions[0])
            }
            (Query::Service { .. }, _) if !whole => lacks(&self.permissions[0]),
            (Query::Catalog, _) if self.empty && (whole || first) => {
                Finding::Lacks("service:read and node:read".to_owned())
            }
            (_, Some(permission)) => lacks(permission),
            (Query::Service { name, .. }, _) if first && self.filtered => {
                Finding::Lacks(nodes_of(name))
            }
            // ACLs may hide nodes that this watch has never seen. Or an agent may have answered
            // from a cached policy that the servers no longer have.
            (Query::Service { datacenter: None, .. }, _) if self.empty && first != allowed[1] => {
                Finding::AskCatalog
            }
            _ if first && self.filtered => Finding::Lacks(self.query.needs()),
            _ => Finding::Complete,
        }
    }

    /// Returns the missing permission, if any, for a service whose reply has no instances.
    pub(super) fn conclude_from_catalog(
        &self,
        allowed: &[bool],
        catalog: &Catalog,
    ) -> Option<String> {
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
