//! One app's instances, in the local datacenter and in its failover datacenters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use serin_consul::Instance;

use super::assignment::{self, Assignment};
use super::listing::Listing;
use super::network::Network;
use super::table::Table;
use super::{Context, Options, Registered, builds, health};
use crate::routes::{Address, Backends, Exclusion, identity};
use crate::rules::{Rules, UpstreamPort};

type Instances = Arc<[Arc<Instance>]>;

#[derive(Clone, Default)]
struct Site {
    /// The latest instances from Consul, sorted by identity, or `None` before the first answer.
    instances: Option<Instances>,
    /// The index at which Consul first registered each of `instances`.
    create_indexes: Arc<[u64]>,
    unreadable: bool,
    /// Whether a version has failed over to this datacenter.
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
    /// The instances being served. They lag behind `latest` while a version waits for DNS.
    settled: Option<Sites>,
    /// The host names of the instances in `latest` and `settled`.
    pub(super) names: BTreeSet<String>,
    /// When Consul last listed a new instance, or a known one at a new address.
    pub(super) gained_at: Option<SystemTime>,
    /// The cached result of [`Self::settle`], so that a weight change needs no work per instance.
    sorted: Option<(Sorting, Assignment)>,
    /// The instances whose health has changed since `sorted` was made.
    changed: Vec<Arc<Instance>>,
}

/// The rules, other than the version ids, that decide an instance's version and port.
#[derive(PartialEq)]
struct Sorting {
    upstream_port: Option<UpstreamPort>,
    exposed: bool,
}

impl InstanceSet {
    pub(super) fn set(
        &mut self,
        datacenter: Option<String>,
        mut instances: Vec<Registered>,
        now: SystemTime,
    ) {
        let site = &self.latest.here;
        let known = site.instances.as_ref().filter(|_| {
            datacenter.is_none()
                && self.sorted.is_some()
                && self.names.is_empty()
                && site.create_indexes.iter().eq(instances.iter().map(|it| &it.create_index))
        });
        if let Some(changed) = known.and_then(|known| health::changes(known, &instances)) {
            self.changed.extend(changed);
            self.latest.here.instances =
                Some(instances.into_iter().map(|it| it.instance).collect());
            self.latest.here.unreadable = false;
            return;
        }
        self.forget_sorting();
        instances.sort_by(|one, other| identity(&one.instance).cmp(&identity(&other.instance)));
        let listing = self.listing(None);
        if instances.iter().any(|it| listing.find_same(&it.instance).is_none()) {
            self.gained_at = Some(now);
        }
        let site = self.latest.site(datacenter);
        site.create_indexes = instances.iter().map(|it| it.create_index).collect();
        site.instances = Some(instances.into_iter().map(|it| it.instance).collect());
        site.unreadable = false;
        self.collect_names();
    }

    pub(super) fn set_unreadable(&mut self, datacenter: Option<String>) {
        self.latest.site(datacenter).unreadable = true;
        self.forget_sorting();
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

    /// Returns the instances that Consul lists now. `forced_port` is the app's `upstreamPort`.
    pub(super) fn listing(&self, forced_port: Option<UpstreamPort>) -> Listing<'_> {
        Listing::new(self.latest.lists().map(|list| &**list).collect(), forced_port)
    }

    /// Makes the next [`Self::settle`] assign the instances again.
    pub(super) fn forget_sorting(&mut self) {
        (self.sorted, self.changed) = (None, Vec::new());
    }

    /// Returns the table for `rules`, or `None` while the instances are unknown. An empty list
    /// counts as known.
    pub(super) fn settle(&mut self, rules: Arc<Rules>, context: &Context) -> Option<Table> {
        let sorting =
            Sorting { upstream_port: rules.upstream_port.clone(), exposed: rules.exposed };
        let known = self.sorted.take().filter(|(known, assignment)| {
            *known == sorting
                && assignment.versions.keys().eq(rules.versions.keys())
                && rules.failover.is_empty()
        });
        let changed = std::mem::take(&mut self.changed);
        let assignment =
            match known.and_then(|(_, it)| health::apply(it, &changed, &rules, context)) {
                Some(assignment) if changed.is_empty() => assignment,
                Some(assignment) => {
                    self.settled = Some(self.latest.clone());
                    assignment
                }
                None => self.sort(&rules, context.network, context.options)?,
            };
        // Failover depends on every rule, so an assignment that may use it is not cached.
        self.sorted = rules.failover.is_empty().then(|| (sorting, assignment.clone()));
        self.following_builds(Table { rules, assignment })
    }

    /// Assigns the instances to versions. After the first assignment, a pending DNS lookup delays
    /// the new instances only if a version would otherwise go down.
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

    /// Returns the table that assigns the instances being served by `rules`.
    pub(super) fn table(&self, rules: Arc<Rules>, context: &Context) -> Option<Table> {
        let assignment = self.settled.as_ref()?.assign(&rules, context.network, context.options)?;
        self.following_builds(Table { rules, assignment })
    }

    fn following_builds(&self, table: Table) -> Option<Table> {
        let Site { instances, create_indexes, .. } = &self.settled.as_ref()?.here;
        Some(builds::follow(table, |instance| {
            let at =
                instances.as_ref()?.binary_search_by_key(&identity(instance), |it| identity(it));
            create_indexes.get(at.ok()?).copied()
        }))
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

    /// Whether a version is down locally and a failover datacenter has yet to answer.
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
            // An unreadable datacenter may be down, so it gets new traffic only as a last resort.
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
            // Gossip covers only the local datacenter, and node names repeat across datacenters.
            let there = assignment::assign(instances, rules, network, &BTreeSet::new(), options);
            for (version, (id, backends)) in down {
                let offer = &there.versions[id];
                *backends = Arc::new(fail_over(backends, offer, offer.enough_for(version)));
            }
        }
        Some(assignment)
    }

    /// Returns the failover datacenters' instances in order of preference, unreadable ones last.
    fn fallbacks(
        &self,
        rules: &Rules,
        here: &Instances,
    ) -> impl Iterator<Item = (&Site, &Instances)> {
        let mut sites = Vec::from_iter(rules.failover.iter().flat_map(|dc| self.elsewhere.get(dc)));
        sites.sort_by_key(|site| site.unreadable);
        // Every datacenter may share one failover list, so the list may name the local one.
        let datacenter = |list: &Instances| list.first().map(|first| first.datacenter.clone());
        let ours = datacenter(here);
        let lists = sites.into_iter().filter_map(|site| Some((site, site.instances.as_ref()?)));
        lists.filter(move |(_, list)| datacenter(list) != ours)
    }
}

/// Uses another datacenter's instances if there are enough, and lists the rest as excluded.
fn fail_over(ours: &Backends, offer: &Backends, enough: bool) -> Backends {
    let (chosen, idle) = if enough { (offer, ours) } else { (ours, offer) };
    let idle =
        idle.serving.iter().map(|backend| (backend.instance.clone(), Exclusion::VersionDown));
    let excluded = ours.excluded.iter().chain(&offer.excluded).cloned().chain(idle).collect();
    Backends { excluded, ..chosen.clone() }
}
