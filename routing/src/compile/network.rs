//! What DNS and gossip report about instances.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::routes::{Address, Backend, Exclusion};

/// The outcome of looking up a host name.
#[derive(Clone)]
pub enum Lookup {
    Found(Vec<IpAddr>),
    /// DNS says that there is no such host.
    Missing(String),
    /// DNS gave no answer, which says nothing about the host.
    Failed(String),
}

#[derive(Default)]
pub(super) struct Network {
    /// The instances' host names. A name has no outcome until its first lookup ends.
    pub(super) names: BTreeMap<String, Option<Lookup>>,
    /// Addresses from an earlier run or a hold, for names that DNS has not answered for.
    remembered: BTreeMap<String, Vec<IpAddr>>,
    /// The nodes that gossip reports as failed or departed, in lower case.
    pub(super) lost_nodes: BTreeSet<String>,
}

impl Network {
    pub(super) fn follow_only(&mut self, wanted: BTreeSet<String>) {
        for (name, _) in self.names.extract_if(.., |name, _| !wanted.contains(name)) {
            self.remembered.remove(&name);
        }
        for name in wanted {
            self.names.entry(name).or_default();
        }
    }

    pub(super) fn forget_earlier_runs(&mut self) {
        self.remembered.clear();
    }

    pub(super) fn remember(&mut self, backend: &Backend) {
        let Some(name) = Address::of(&backend.instance).into_name() else { return };
        if matches!(self.names.get(&name), None | Some(None | Some(Lookup::Failed(_)))) {
            self.remembered.insert(name, backend.resolved.clone());
        }
    }

    /// Records a lookup's outcome, and returns whether any instance has the name.
    pub(super) fn resolved(&mut self, name: &str, outcome: Lookup) -> bool {
        let Some(known) = self.names.get_mut(name) else { return false };
        if !matches!(outcome, Lookup::Failed(_)) {
            self.remembered.remove(name);
        }
        *known = Some(outcome);
        true
    }

    /// Whether the name has remembered addresses and its first lookup has not ended.
    pub(super) fn is_awaited(&self, name: &str) -> bool {
        self.remembered.contains_key(name) && self.names.get(name).is_none_or(Option::is_none)
    }

    pub(super) fn addresses_of(&self, name: &str) -> Result<&[IpAddr], Exclusion> {
        match (self.names.get(name).and_then(Option::as_ref), self.remembered.get(name)) {
            (None, _) => Err(Exclusion::Resolving),
            (Some(Lookup::Found(addresses)), _) | (Some(Lookup::Failed(_)), Some(addresses)) => {
                Ok(addresses)
            }
            (Some(Lookup::Missing(cause) | Lookup::Failed(cause)), _) => {
                Err(Exclusion::Unresolved(cause.clone()))
            }
        }
    }
}
