//! Finds Consul's current entry for an instance that was serving.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use serin_consul::{Health, Instance};

use super::assignment::port_of;
use crate::routes::{Address, Backend, identity};
use crate::rules::UpstreamPort;

/// A node, an address and a port. An instance from a filter's map has no node.
type Place<'a> = (&'a str, Address, u16);

/// One service's instances in each datacenter, sorted by [`identity`].
pub(super) struct Listing<'a> {
    lists: Vec<&'a [Arc<Instance>]>,
    forced_port: Option<UpstreamPort>,
    by_place: OnceCell<HashMap<Place<'a>, &'a Arc<Instance>>>,
}

impl<'a> Listing<'a> {
    pub(super) fn new(lists: Vec<&'a [Arc<Instance>]>, forced_port: Option<UpstreamPort>) -> Self {
        Self { lists, forced_port, by_place: OnceCell::new() }
    }

    pub(super) fn instances(&self) -> impl Iterator<Item = &'a Arc<Instance>> {
        self.lists.iter().copied().flatten()
    }

    /// Finds the instance, if it is still registered at the same address and port.
    pub(super) fn find_same(&self, known: &Instance) -> Option<&'a Arc<Instance>> {
        let found = self.lists.iter().find_map(|list| {
            list.get(list.binary_search_by(|each| identity(each).cmp(&identity(known))).ok()?)
        })?;
        (found.address == known.address && found.port == known.port).then_some(found)
    }

    /// Finds the same instance, or else one with another ID at the same node, address and port.
    pub(super) fn find(&self, backend: &Backend) -> Option<&'a Arc<Instance>> {
        let known = &*backend.instance;
        self.find_same(known).or_else(|| {
            let by_place: &HashMap<Place, _> = self.by_place.get_or_init(|| self.index());
            by_place.get(&(&known.node, Address::of(known), known.port)).copied()
        })
    }

    fn index(&self) -> HashMap<Place<'a>, &'a Arc<Instance>> {
        let mut by_place = HashMap::new();
        for instance in self.instances() {
            let forwarded_to = port_of(instance, self.forced_port.as_ref()).map(|port| ("", port));
            for (node, port) in
                [(instance.node.as_str(), instance.port)].into_iter().chain(forwarded_to)
            {
                let known = by_place.entry((node, Address::of(instance), port)).or_insert(instance);
                if known.health != Health::Passing {
                    *known = instance;
                }
            }
        }
        by_place
    }
}
