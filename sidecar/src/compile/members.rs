//! Sorting an app's instances into its versions, and finding the addresses that get traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serin_consul::{Health, Instance};
use serin_routemap::Endpoint;

use super::Options;
use crate::routes::{Exclusion, Member, Members};
use crate::rules::{CATCH_ALL, Rules};
use crate::text::is_host_name;

/// What is known of instances from elsewhere than the catalog.
#[derive(Default)]
pub(super) struct Network {
    /// The outcome of looking up each host name; `None` until there is one.
    pub(super) names: BTreeMap<String, Option<Result<Vec<IpAddr>, String>>>,
    /// The nodes that gossip finds failed or gone.
    pub(super) lost_nodes: BTreeSet<String>,
}

/// A weight is split among a name's addresses, and this divides evenly by 1 to 8.
const WEIGHT_SCALE: u64 = 840;

const DEFAULT_PORT: u16 = 80;

#[derive(Default)]
pub(super) struct Membership {
    pub(super) versions: BTreeMap<String, Arc<Members>>,
    pub(super) unassigned: Arc<[Arc<Instance>]>,
}

enum Address {
    Ip(IpAddr),
    Name(String),
    Invalid,
}

fn address(instance: &Instance) -> Address {
    let text = instance.address.trim();
    let name = text.strip_suffix('.').unwrap_or(text);
    match text.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => Address::Ip(ip.to_canonical()),
        Err(_) if is_host_name(name) => Address::Name(text.to_ascii_lowercase()),
        Err(_) => Address::Invalid,
    }
}

pub(super) fn host_name(instance: &Instance) -> Option<String> {
    match address(instance) {
        Address::Name(name) => Some(name),
        Address::Ip(_) | Address::Invalid => None,
    }
}

pub(super) fn assign(
    instances: &[Arc<Instance>],
    rules: &Rules,
    network: &Network,
    options: &Options,
) -> Membership {
    let mut versions: BTreeMap<_, _> =
        rules.versions.keys().map(|id| (id, Members::default())).collect();
    let mut unassigned = Vec::new();
    let port = rules.upstream_port.or(options.upstream_port);
    for instance in instances {
        let Some(members) = version_of(instance, rules).and_then(|id| versions.get_mut(id)) else {
            unassigned.push(instance.clone());
            continue;
        };
        match admit(instance, port, network, options) {
            Ok(member) => members.serving.push(member),
            Err(why) => members.excluded.push((instance.clone(), why)),
        }
    }
    let finish = |(id, members): (&String, Members)| {
        (id.clone(), Arc::new(Members { endpoints: endpoints(&members.serving), ..members }))
    };
    Membership {
        versions: versions.into_iter().map(finish).collect(),
        unassigned: unassigned.into(),
    }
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
    if instance.on_member && network.lost_nodes.contains(&instance.node) {
        return Err(Exclusion::NodeLost);
    }
    if weight == 0 {
        return Err(Exclusion::NoWeight);
    }
    let resolved = match address(instance) {
        Address::Ip(ip) => vec![ip],
        Address::Invalid => return Err(Exclusion::BadAddress),
        Address::Name(name) => match network.names.get(&name).and_then(Option::as_ref) {
            Some(outcome) => outcome.clone().map_err(Exclusion::Unresolved)?,
            None => return Err(Exclusion::Resolving),
        },
    };
    let port = port.unwrap_or(if instance.port == 0 { DEFAULT_PORT } else { instance.port });
    Ok(Member { instance: instance.clone(), port, weight, resolved })
}

/// Instances at one address become one endpoint, so that a retry really goes elsewhere.
fn endpoints(members: &[Member]) -> Arc<[Endpoint]> {
    let mut endpoints = Vec::with_capacity(members.len());
    for member in members {
        let name = host_name(&member.instance).unwrap_or_default();
        endpoints.extend(member.resolved.iter().map(|&ip| Endpoint {
            address: SocketAddr::new(ip, member.port).to_string(),
            name: name.trim_end_matches('.').to_owned(),
            weight:
                (u64::from(member.weight) * WEIGHT_SCALE).div_ceil(member.resolved.len() as u64),
        }));
    }
    endpoints.sort_by(|one, other| one.address.cmp(&other.address));
    endpoints.dedup_by(|twin, kept| {
        let same = twin.address == kept.address;
        kept.weight += if same { twin.weight } else { 0 };
        same
    });
    endpoints.into()
}
