//! Assigns an app's instances to its versions, and finds the instances that get traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serin_consul::{Health, Instance};

use super::Options;
use super::network::Network;
use crate::routes::{Address, Backend, Backends, Exclusion, has_tag, meta_version};
use crate::rules::{CATCH_ALL, Rules, UpstreamPort, VersionRules};

/// The most versions without keys that an app has. Each instance may have a meta value of its own.
const MAX_KEYLESS: usize = 100;

const DEFAULT_PORT: u16 = 80;

#[derive(Clone, Default)]
pub(super) struct Assignment {
    pub(super) versions: BTreeMap<String, Arc<Backends>>,
    pub(super) unassigned: Arc<[Arc<Instance>]>,
    /// The unassigned instances that would serve if they had a version.
    pub(super) healthy_unassigned: Arc<Backends>,
    /// The unassigned instances by their meta `version`, which is a version that has no keys.
    pub(super) keyless: Arc<BTreeMap<String, Arc<Backends>>>,
}

impl Assignment {
    /// Whether a request that no group claims has somewhere to go.
    pub(super) fn serves(&self, rules: &Rules) -> bool {
        self.with_traffic(rules).any(|(version, backends)| backends.enough_for(version))
    }

    /// Returns the versions that are meant to take the requests which no group claims.
    pub(super) fn with_traffic<'a>(
        &'a self,
        rules: &'a Rules,
    ) -> impl Iterator<Item = (&'a VersionRules, &'a Arc<Backends>)> {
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
) -> Assignment {
    let mut versions: BTreeMap<_, _> =
        rules.versions.keys().map(|id| (id, (Vec::new(), Vec::new()))).collect();
    let (mut unassigned, mut healthy_unassigned) = (Vec::new(), Vec::new());
    let mut keyless = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    let port = forced_port(rules, options);
    for instance in instances {
        let admitted = admit(instance, port.as_ref(), network, lost_nodes, options);
        let version = version_of(instance, rules).and_then(|id| Some((id, versions.get_mut(id)?)));
        match (version, admitted) {
            (None, admitted) => {
                unassigned.push(instance.clone());
                let has_room =
                    |id: &&String| keyless.len() < MAX_KEYLESS || keyless.contains_key(id);
                if let Some(id) = meta_version(instance).filter(has_room) {
                    let (serving, excluded) = keyless.entry(id).or_default();
                    match admitted.clone() {
                        Ok(backend) => serving.push(backend),
                        Err(why) => excluded.push((instance.clone(), why)),
                    }
                }
                healthy_unassigned.extend(admitted.ok());
            }
            (Some((id, (_, excluded))), _) if lacks_tag(instance, id, rules, options) => {
                excluded.push((instance.clone(), Exclusion::Untagged));
            }
            (Some((_, (serving, _))), Ok(backend)) => serving.push(backend),
            (Some((_, (_, excluded))), Err(why)) => excluded.push((instance.clone(), why)),
        }
    }
    let backends = |(id, (serving, excluded)): (&String, _)| {
        (id.clone(), Arc::new(Backends::new(serving, excluded)))
    };
    Assignment {
        versions: versions.into_iter().map(backends).collect(),
        keyless: Arc::new(keyless.into_iter().map(backends).collect()),
        unassigned: unassigned.into(),
        healthy_unassigned: Arc::new(Backends::new(healthy_unassigned, Vec::new())),
    }
}

pub(super) fn version_of<'r>(instance: &Instance, rules: &'r Rules) -> Option<&'r String> {
    let known = |id: &str| rules.versions.get_key_value(id).map(|(id, _)| id);
    // Consul ignores the case of tags, and a typed id is usually all in one case.
    let folded = |tag: &String| known(&tag.to_lowercase()).or_else(|| known(&tag.to_uppercase()));
    let by_folded_tag = || instance.tags.iter().filter_map(folded).min();
    known(&instance.id)
        .or_else(|| known(meta_version(instance)?))
        .or_else(|| instance.tags.iter().filter_map(|tag| known(tag)).min())
        .or_else(by_folded_tag)
        .or_else(|| known(CATCH_ALL))
}

/// Whether the instance needs the expose tag and lacks it. Only the catch-all version of an exposed
/// app requires the tag.
pub(super) fn lacks_tag(
    instance: &Instance,
    version: &str,
    rules: &Rules,
    options: &Options,
) -> bool {
    let tag = options.expose_tag.as_ref().filter(|_| rules.exposed && version == CATCH_ALL);
    tag.is_some_and(|tag| !has_tag(instance, tag))
}

/// Whether the instance belongs to a disabled version, and is serving as another one.
pub(super) fn evades_disabled(instance: &Instance, serving_as: &str, rules: &Rules) -> bool {
    version_of(instance, rules).is_some_and(|id| id != serving_as && rules.versions[id].disabled)
}

/// Whether an operator has taken the instance itself out of service.
pub(super) fn is_withdrawn(instance: &Instance, rules: &Rules, options: &Options) -> bool {
    instance.health == Health::Maintenance
        || version_of(instance, rules).is_some_and(|id| lacks_tag(instance, id, rules, options))
}

pub(super) fn forced_port(rules: &Rules, options: &Options) -> Option<UpstreamPort> {
    rules.upstream_port.clone().or(options.upstream_port.map(UpstreamPort::Number))
}

/// Returns the port that gets an instance's traffic, if it has the `forced` one.
pub(super) fn port_of(instance: &Instance, forced: Option<&UpstreamPort>) -> Option<u16> {
    forced.map_or(Some(registered_port(instance)), |port| port.of(instance))
}

pub(super) fn registered_port(instance: &Instance) -> u16 {
    if instance.port == 0 { DEFAULT_PORT } else { instance.port }
}

pub(super) fn admit(
    instance: &Arc<Instance>,
    port: Option<&UpstreamPort>,
    network: &Network,
    lost_nodes: &BTreeSet<String>,
    options: &Options,
) -> Result<Backend, Exclusion> {
    let weight = match instance.health {
        Health::Passing => instance.weights.passing,
        Health::Warning if options.allow_warning => instance.weights.warning,
        Health::Warning => return Err(Exclusion::Warning),
        Health::Critical => return Err(Exclusion::Critical),
        Health::Maintenance => return Err(Exclusion::Maintenance),
    };
    // An external node may have the name of a former gossip member.
    if instance.on_member
        && !lost_nodes.is_empty()
        && lost_nodes.contains(&instance.node.to_lowercase())
    {
        return Err(Exclusion::NodeLost);
    }
    if weight == 0 {
        return Err(Exclusion::NoWeight);
    }
    let resolved = match Address::of(instance) {
        Address::Ip(ip) => vec![ip],
        Address::Invalid => return Err(Exclusion::BadAddress),
        Address::Name(name) => network.addresses_of(&name)?.to_vec(),
    };
    let port = port_of(instance, port).ok_or(Exclusion::NoSuchPort)?;
    Ok(Backend { instance: instance.clone(), port, weight, resolved, missed_since: None })
}
