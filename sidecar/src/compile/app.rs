//! All that is known of one app, and the routes that follow from it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serin_consul::Instance;

use super::Options;
use super::claims::Claim;
use super::members::{self, Membership, Network};
use crate::routes::{AppRoutes, Exclusion};
use crate::rules::{self, Finding, HOSTS_KEY, Keys, Reading, Rules};

/// An app's keys, and whether it carries the tag that exposes it.
pub(super) type Definition = (Keys, bool);

type Instances = Arc<[Arc<Instance>]>;

pub(super) struct AppState {
    pub(super) definition: Definition,
    reading: Reading,
    last_good: Option<Arc<Rules>>,
    served: Option<Arc<Rules>>,
    /// Why it has not got the hosts that it asks for.
    clash: Option<Finding>,
    latest: Option<Instances>,
    /// The instances being served. They trail `latest` while a version waits for a look-up.
    settled: Option<Instances>,
    /// The host names among both.
    pub(super) names: BTreeSet<String>,
    /// Kept, so that a change of weights costs nothing per instance.
    membership: Option<Membership>,
    pub(super) dirty: bool,
}

impl AppState {
    pub(super) fn new(name: &str, definition: Definition, options: &Options) -> Self {
        Self {
            reading: rules::read(&options.prefix, name, &definition.0, definition.1),
            definition,
            last_good: None,
            served: None,
            clash: None,
            latest: None,
            settled: None,
            names: BTreeSet::new(),
            membership: None,
            dirty: true,
        }
    }

    pub(super) fn redefine(&mut self, name: &str, definition: Definition, options: &Options) {
        self.reading = rules::read(&options.prefix, name, &definition.0, definition.1);
        self.definition = definition;
        self.dirty = true;
    }

    pub(super) fn set_instances(&mut self, mut instances: Vec<Instance>) {
        instances
            .sort_by(|a, b| (&a.datacenter, &a.node, &a.id).cmp(&(&b.datacenter, &b.node, &b.id)));
        self.latest = Some(instances.into_iter().map(Arc::new).collect());
        self.collect_names();
        self.reassign();
    }

    pub(super) fn reassign(&mut self) {
        self.membership = None;
        self.dirty = true;
    }

    pub(super) fn is_on_any(&self, nodes: &BTreeSet<&String>) -> bool {
        self.instances().any(|instance| nodes.contains(&instance.node))
    }

    /// The rules to serve, unless another app has their hosts.
    fn wanted(&self) -> &Rules {
        match &self.last_good {
            Some(last_good) if !self.reading.rejected.is_empty() => last_good,
            _ => &self.reading.rules,
        }
    }

    /// Whether its new rules could change who has which host.
    pub(super) fn disturbs_hosts(&self) -> bool {
        let wanted = self.wanted();
        self.clash.is_some()
            || self
                .served
                .as_ref()
                .is_none_or(|served| served.hosts != wanted.hosts || served.paths != wanted.paths)
    }

    pub(super) fn claim<'a>(&'a self, app: &'a str) -> Claim<'a> {
        let (served, last_good) = (self.served.as_deref(), self.last_good.as_deref());
        Claim { app, rules: self.wanted().clone(), served, last_good, lost: None }
    }

    /// Serves what its claim came to.
    pub(super) fn serve(
        &mut self,
        name: &str,
        mut rules: Rules,
        lost: Option<String>,
        options: &Options,
    ) {
        rules.disable_as(&self.reading.rules);
        let clash = lost
            .map(|cause| Finding { key: format!("{}{name}/{HOSTS_KEY}", options.prefix), cause });
        self.dirty |= self.served.as_deref() != Some(&rules) || self.clash != clash;
        let same_members = |served: &Arc<Rules>| {
            served.upstream_port == rules.upstream_port
                && served.versions.keys().eq(rules.versions.keys())
        };
        if !self.served.as_ref().is_some_and(same_members) {
            self.reassign();
        }
        self.served = Some(Arc::new(rules));
        self.clash = clash;
        if self.clash.is_none() && self.reading.rejected.is_empty() {
            self.last_good = self.served.clone();
        }
    }

    /// `None` until its instances are known: unknown is not the same as empty.
    pub(super) fn routes(&mut self, network: &Network, options: &Options) -> Option<AppRoutes> {
        let rules = self.served.clone()?;
        if self.membership.is_none() {
            self.membership = self.assign(&rules, network, options);
        }
        let membership = self.membership.as_ref()?;
        Some(AppRoutes {
            upstream_host: rules.upstream_host.unwrap_or(options.upstream_host),
            rules,
            members: membership.versions.clone(),
            unassigned: membership.unassigned.clone(),
            rejected: self.reading.rejected.iter().chain(&self.clash).cloned().collect(),
            warnings: self.reading.warnings.clone(),
        })
    }

    /// A look-up under way delays new instances only where going without would take a version down.
    fn assign(
        &mut self,
        rules: &Rules,
        network: &Network,
        options: &Options,
    ) -> Option<Membership> {
        let membership = members::assign(self.latest.as_ref()?, rules, network, options);
        let must_wait =
            rules.versions.values().zip(membership.versions.values()).any(|(version, members)| {
                members.excluded.iter().any(|(_, why)| *why == Exclusion::Resolving)
                    && (self.settled.is_none() || !members.enough_for(version))
            });
        if must_wait {
            return Some(members::assign(self.settled.as_ref()?, rules, network, options));
        }
        self.settled = self.latest.clone();
        self.collect_names();
        Some(membership)
    }

    fn collect_names(&mut self) {
        self.names = self.instances().filter_map(|instance| members::host_name(instance)).collect();
    }

    fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.latest.iter().chain(&self.settled).flat_map(|instances| instances.iter())
    }
}
