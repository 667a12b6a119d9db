//! Sorting an app's instances into its versions, and finding those that get traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use serin_consul::{Health, Instance};

use super::Options;
use crate::routes::{Address, Exclusion, Member, Members};
use crate::rules::{CATCH_ALL, Rules, VersionRules};

/// What is known of instances from elsewhere than the catalog.
#[derive(Default)]
pub(super) struct Network {
    /// The outcome of looking up each host name; `None` until there is one.
    pub(super) names: BTreeMap<String, Option<Result<Vec<IpAddr>, String>>>,
    /// The nodes that gossip finds failed or gone.
    pub(super) lost_nodes: BTreeSet<String>,
}

const DEFAULT_PORT: u16 = 80;

#[derive(Clone, Default)]
pub(super) struct Membership {
    pub(super) versions: BTreeMap<String, Arc<Members>>,
    pub(super) unassigned: Arc<[Arc<Instance>]>,
}

impl Membership {
    /// Whether a request that no group claims has somewhere to go.
    pub(super) fn serves(&self, rules: &Rules) -> bool {
        self.with_traffic(rules).any(|(version, members)| members.enough_for(version))
    }

    /// The versions that the rules would give such requests to.
    pub(super) fn with_traffic<'a>(
        &'a self,
        rules: &'a Rules,
    ) -> impl Iterator<Item = (&'a VersionRules, &'a Arc<Members>)> {
        let versions = rules.versions.values().zip(self.versions.values());
        versions.filter(|(version, _)| rules.gives_traffic_to(version))
    }
}

pub(super) fn assign(
    instances: &[Arc<Instance>],
    rules: &Rules,
    network: &Network,
    lost_nodes: &BTreeSet<String>,
    options: &Options,
) -> Membership {
    let mut versions: BTreeMap<_, _> =
        rules.versions.keys().map(|id| (id, (Vec::new(), Vec::new()))).collect();
    let mut unassigned = Vec::new();
    let port = rules.upstream_port.or(options.upstream_port);
    for instance in instances {
        let Some((serving, excluded)) =
            version_of(instance, rules).and_then(|id| versions.get_mut(id))
        else {
            unassigned.push(instance.clone());
            continue;
        };
        match admit(instance, port, network, lost_nodes, options) {
            Ok(member) => serving.push(member),
            Err(why) => excluded.push((instance.clone(), why)),
        }
    }
    let versions = versions
        .into_iter()
        .map(|(id, (serving, excluded))| (id.clone(), Arc::new(Members::new(serving, excluded))));
    Membership { versions: versions.collect(), unassigned: unassigned.into() }
}

fn version_of<'r>(instance: &Instance, rules: &'r Rules) -> Option<&'r String> {
    let known = |id: &str| rules.versions.get_key_value(id).map(|(id, _)| id);
    known(&instance.id)
        .or_else(|| known(instance.meta.get("version")?))
        .or_else(|| instance.tags.iter().filter_map(|tag| known(tag)).min())
        .or_else(|| known(CATCH_ALL))
}

fn admit(
    instance: &Arc<Instance>,
    port: Option<u16>,
    network: &Network,
    lost_nodes: &BTreeSet<String>,
    options: &Options,
) -> Result<Member, Exclusion> {
    let weight = match instance.health {
        Health::Passing => instance.weights.passing,
        Health::Warning if options.allow_warning => instance.weights.warning,
        Health::Warning => return Err(Exclusion::Warning),
        Health::Critical => return Err(Exclusion::Critical),
        Health::Maintenance => return Err(Exclusion::Maintenance),
    };
    // An external node may have the name of a member that once was.
    if instance.on_member && lost_nodes.contains(&instance.node) {
        return Err(Exclusion::NodeLost);
    }
    if weight == 0 {
        return Err(Exclusion::NoWeight);
    }
    let resolved = match Address::of(instance) {
        Address::Ip(ip) => vec![ip],
        Address::Invalid => return Err(Exclusion::BadAddress),
        Address::Name(name) => match network.names.get(&name).and_then(Option::as_ref) {
            Some(outcome) => outcome.clone().map_err(Exclusion::Unresolved)?,
            None => return Err(Exclusion::Resolving),
        },
    };
    let port = port.unwrap_or(if instance.port == 0 { DEFAULT_PORT } else { instance.port });
    Ok(Member { instance: instance.clone(), port, weight, resolved, missed_since: None })
}
