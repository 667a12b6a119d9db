//! What is known of one app's instances, here and in the datacenters that it fails over to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serin_consul::Instance;

use super::Options;
use super::members::{self, Membership, Network};
use crate::routes::{Address, Exclusion, Members, identity};
use crate::rules::Rules;

type Instances = Arc<[Arc<Instance>]>;

#[derive(Clone, Default)]
struct Site {
    /// The last that Consul gave, in order. `None` until it has.
    instances: Option<Instances>,
    unreadable: bool,
    /// Whether a version has failed over to it.
    in_use: bool,
}

#[derive(Clone, Default)]
struct Sites {
    here: Site,
    elsewhere: BTreeMap<String, Site>,
}

#[derive(Default)]
pub(super) struct Supply {
    latest: Sites,
    /// What is being served. It trails `latest` while a version waits for a look-up.
    settled: Option<Sites>,
    /// The host names among both.
    pub(super) names: BTreeSet<String>,
}

impl Supply {
    pub(super) fn set(&mut self, datacenter: Option<String>, mut instances: Vec<Instance>) {
        instances.sort_by(|one, other| identity(one).cmp(&identity(other)));
        let instances = Some(instances.into_iter().map(Arc::new).collect());
        let site = self.latest.site(datacenter);
        (site.instances, site.unreadable) = (instances, false);
        self.collect_names();
    }

    pub(super) fn set_unreadable(&mut self, datacenter: Option<String>) {
        self.latest.site(datacenter).unreadable = true;
    }

    /// Forgets the datacenters that are no longer watched, whose instances would go stale.
    pub(super) fn keep_only(&mut self, datacenters: &BTreeSet<String>) {
        self.latest.elsewhere.retain(|name, _| datacenters.contains(name));
    }

    pub(super) fn is_known(&self) -> bool {
        self.latest.here.instances.is_some()
    }

    pub(super) fn is_unreadable(&self) -> bool {
        self.latest.here.unreadable
    }

    pub(super) fn is_on_any(&self, nodes: &BTreeSet<&String>) -> bool {
        self.instances().any(|instance| nodes.contains(&instance.node))
    }

    /// What Consul now says of an instance, if it is still registered at that address.
    pub(super) fn find(&self, known: &Instance) -> Option<&Instance> {
        let found = self.latest.lists().find_map(|list| {
            list.get(list.binary_search_by(|each| identity(each).cmp(&identity(known))).ok()?)
        })?;
        (found.address == known.address && found.port == known.port).then_some(found)
    }

    /// `None` until the instances are known: unknown is not the same as empty.
    ///
    /// A look-up under way delays new instances only where going without would take a version down.
    pub(super) fn settle(
        &mut self,
        rules: &Rules,
        network: &Network,
        options: &Options,
    ) -> Option<Membership> {
        let first = self.settled.is_none();
        if first && self.latest.awaits_others(rules, network, options) {
            return None;
        }
        let membership = self.latest.assign(rules, network, options)?;
        let mut versions = rules.versions.values().zip(membership.versions.values());
        let must_wait = versions.any(|(version, members)| {
            members.excluded.iter().any(|(_, why)| *why == Exclusion::Resolving)
                && (first || !members.enough_for(version))
        });
        if must_wait {
            return self.assign(rules, network, options);
        }
        for (name, site) in &mut self.latest.elsewhere {
            let mut firsts = membership.versions.values().filter_map(|it| it.serving.first());
            site.in_use = firsts.any(|it| it.instance.datacenter.eq_ignore_ascii_case(name));
        }
        self.settled = Some(self.latest.clone());
        self.collect_names();
        Some(membership)
    }

    /// The instances being served, as these rules sort them.
    pub(super) fn assign(
        &self,
        rules: &Rules,
        network: &Network,
        options: &Options,
    ) -> Option<Membership> {
        self.settled.as_ref()?.assign(rules, network, options)
    }

    fn collect_names(&mut self) {
        self.names =
            self.instances().filter_map(|instance| Address::of(instance).into_name()).collect();
    }

    fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        let sites = std::iter::once(&self.latest).chain(&self.settled);
        sites.flat_map(Sites::lists).flat_map(|list| list.iter())
    }
}

impl Sites {
    fn site(&mut self, datacenter: Option<String>) -> &mut Site {
        match datacenter {
            Some(name) => self.elsewhere.entry(name).or_default(),
            None => &mut self.here,
        }
    }

    fn lists(&self) -> impl Iterator<Item = &Instances> {
        std::iter::once(&self.here).chain(self.elsewhere.values()).flat_map(|site| &site.instances)
    }

    /// Whether a version is not up here, and a datacenter that may have it has yet to answer.
    fn awaits_others(&self, rules: &Rules, network: &Network, options: &Options) -> bool {
        let lacks_a_version = |alone: Membership| {
            let mut versions = rules.versions.values().zip(alone.versions.values());
            versions.any(|(version, members)| !version.disabled && !members.enough_for(version))
        };
        let alone = Self { here: self.here.clone(), ..Self::default() };
        rules.failover.iter().any(|name| !self.elsewhere.contains_key(name))
            && alone.assign(rules, network, options).is_some_and(lacks_a_version)
    }

    fn assign(&self, rules: &Rules, network: &Network, options: &Options) -> Option<Membership> {
        let here = self.here.instances.as_ref()?;
        let mut membership = members::assign(here, rules, network, &network.lost_nodes, options);
        for (site, instances) in self.fallbacks(rules, here) {
            // It may well be down, so it gets new traffic only where nothing else could.
            if site.unreadable && !site.in_use && membership.serves(rules) {
                continue;
            }
            let versions = rules.versions.values().zip(&mut membership.versions);
            let mut down =
                versions.filter(|(version, (_, members))| !members.enough_for(version)).peekable();
            if down.peek().is_none() {
                break;
            }
            // Gossip knows only this datacenter, and node names repeat across them.
            let there = members::assign(instances, rules, network, &BTreeSet::new(), options);
            for (version, (id, members)) in down {
                let offer = &there.versions[id];
                *members = Arc::new(fail_over(members, offer, offer.enough_for(version)));
            }
        }
        Some(membership)
    }

    /// The other datacenters' instances, best first.
    fn fallbacks(
        &self,
        rules: &Rules,
        here: &Instances,
    ) -> impl Iterator<Item = (&Site, &Instances)> {
        let mut sites = Vec::from_iter(rules.failover.iter().flat_map(|dc| self.elsewhere.get(dc)));
        sites.sort_by_key(|site| site.unreadable);
        // One list of datacenters may be copied to all of them.
        let datacenter = |list: &Instances| list.first().map(|first| first.datacenter.clone());
        let ours = datacenter(here);
        let lists = sites.into_iter().filter_map(|site| Some((site, site.instances.as_ref()?)));
        lists.filter(move |(_, list)| datacenter(list) != ours)
    }
}

/// Takes another datacenter's instances if they are enough, and lists all that get no traffic.
fn fail_over(ours: &Members, offer: &Members, enough: bool) -> Members {
    let (chosen, idle) = if enough { (offer, ours) } else { (ours, offer) };
    let idle = idle.serving.iter().map(|member| (member.instance.clone(), Exclusion::VersionDown));
    let excluded = ours.excluded.iter().chain(&offer.excluded).cloned().chain(idle).collect();
    Members { excluded, ..chosen.clone() }
}
