//! What is known of one app's instances, here and in the datacenters that it fails over to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use serin_consul::Instance;

use super::assignment::{self, Assignment};
use super::listing::Listing;
use super::network::Network;
use super::table::Table;
use super::{Context, Options};
use crate::routes::{Address, Backends, Exclusion, identity};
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
pub(super) struct InstanceSet {
    latest: Sites,
    /// What is being served. It trails `latest` while a version waits for a look-up.
    settled: Option<Sites>,
    /// The host names among both.
    pub(super) names: BTreeSet<String>,
    /// When Consul last listed an instance at an address that it did not have before.
    pub(super) gained_at: Option<SystemTime>,
    /// The last result of [`Self::settle`], so that a change of weights costs nothing per instance.
    sorted: Option<(Sorting, Assignment)>,
}

/// What decides the version and the port of an instance, besides the versions' ids.
#[derive(PartialEq)]
struct Sorting {
    upstream_port: Option<u16>,
    exposed: bool,
}

impl InstanceSet {
    pub(super) fn set(
        &mut self,
        datacenter: Option<String>,
        mut instances: Vec<Instance>,
        now: SystemTime,
    ) {
        instances.sort_by(|one, other| identity(one).cmp(&identity(other)));
        let listing = self.listing(None);
        if instances.iter().any(|instance| listing.find_same(instance).is_none()) {
            self.gained_at = Some(now);
        }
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
        !nodes.is_empty()
            && self.instances().any(|instance| nodes.contains(&instance.node.to_lowercase()))
    }

    /// What Consul lists now. `forced_port` is the app's `upstreamPort`.
    pub(super) fn listing(&self, forced_port: Option<u16>) -> Listing<'_> {
        Listing::new(self.latest.lists().map(|list| &**list).collect(), forced_port)
    }

    /// Has the next [`Self::settle`] sort the instances again.
    pub(super) fn forget_sorting(&mut self) {
        self.sorted = None;
    }

    /// `None` until the instances are known: unknown is not the same as empty.
    pub(super) fn settle(&mut self, rules: Arc<Rules>, context: &Context) -> Option<Table> {
        let sorting = Sorting { upstream_port: rules.upstream_port, exposed: rules.exposed };
        let known = self.sorted.take().filter(|(known, assignment)| {
            *known == sorting
                && assignment.versions.keys().eq(rules.versions.keys())
                && rules.failover.is_empty()
        });
        let assignment = match known {
            Some((_, assignment)) => assignment,
            None => self.sort(&rules, context.network, context.options)?,
        };
        // Where a version fails over to depends on every rule.
        self.sorted = rules.failover.is_empty().then(|| (sorting, assignment.clone()));
        Some(Table { rules, assignment })
    }

    /// A look-up under way delays new instances only where going without would take a version down.
    fn sort(&mut self, rules: &Rules, network: &Network, options: &Options) -> Option<Assignment> {
        let first = self.settled.is_none();
        let awaits_names = || self.names.iter().any(|name| network.is_awaited(name));
        if first && (awaits_names() || self.latest.awaits_others(rules, network, options)) {
            return None;
        }
        let assignment = self.latest.assign(rules, network, options)?;
        let mut versions = rules.versions.values().zip(assignment.versions.values());
        let must_wait = versions.any(|(version, backends)| {
            backends.excluded.iter().any(|(_, why)| *why == Exclusion::Resolving)
                && (first || !backends.enough_for(version))
        });
        if must_wait {
            return self.settled.as_ref()?.assign(rules, network, options);
        }
        for (name, site) in &mut self.latest.elsewhere {
            let mut firsts = assignment.versions.values().filter_map(|it| it.serving.first());
            site.in_use = firsts.any(|it| it.instance.datacenter.eq_ignore_ascii_case(name));
        }
        self.settled = Some(self.latest.clone());
        self.collect_names();
        Some(assignment)
    }

    /// The instances being served, as these rules sort them.
    pub(super) fn table(&self, rules: Arc<Rules>, context: &Context) -> Option<Table> {
        let assignment = self.settled.as_ref()?.assign(&rules, context.network, context.options)?;
        Some(Table { rules, assignment })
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
        let lacks_a_version = |alone: Assignment| {
            let mut versions = rules.versions.values().zip(alone.versions.values());
            versions.any(|(version, backends)| !version.disabled && !backends.enough_for(version))
        };
        let alone = Self { here: self.here.clone(), ..Self::default() };
        rules.failover.iter().any(|name| !self.elsewhere.contains_key(name))
            && alone.assign(rules, network, options).is_some_and(lacks_a_version)
    }

    fn assign(&self, rules: &Rules, network: &Network, options: &Options) -> Option<Assignment> {
        let here = self.here.instances.as_ref()?;
        let mut assignment = assignment::assign(here, rules, network, &network.lost_nodes, options);
        for (site, instances) in self.fallbacks(rules, here) {
            // It may well be down, so it gets new traffic only where nothing else could.
            if site.unreadable && !site.in_use && assignment.serves(rules) {
                continue;
            }
            let versions = rules.versions.values().zip(&mut assignment.versions);
            let mut down = versions
                .filter(|(version, (_, backends))| !backends.enough_for(version))
                .peekable();
            if down.peek().is_none() {
                break;
            }
            // Gossip knows only this datacenter, and node names repeat across them.
            let there = assignment::assign(instances, rules, network, &BTreeSet::new(), options);
            for (version, (id, backends)) in down {
                let offer = &there.versions[id];
                *backends = Arc::new(fail_over(backends, offer, offer.enough_for(version)));
            }
        }
        Some(assignment)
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
fn fail_over(ours: &Backends, offer: &Backends, enough: bool) -> Backends {
    let (chosen, idle) = if enough { (offer, ours) } else { (ours, offer) };
    let idle =
        idle.serving.iter().map(|backend| (backend.instance.clone(), Exclusion::VersionDown));
    let excluded = ours.excluded.iter().chain(&offer.excluded).cloned().chain(idle).collect();
    Backends { excluded, ..chosen.clone() }
}
