//! A version's instances, and the addresses that get its traffic.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::SystemTime;

use serin_consul::Instance;
use serin_routemap::Endpoint;

use crate::rules::VersionRules;
use crate::text::is_host_name;

/// A weight is split among a name's addresses, and this divides evenly by 1 to 8.
const WEIGHT_SCALE: u64 = 840;

#[derive(Clone)]
pub(crate) struct Members {
    /// In order of [`identity`].
    pub(crate) serving: Vec<Member>,
    pub(crate) excluded: Vec<(Arc<Instance>, Exclusion)>,
    pub(crate) endpoints: Arc<[Endpoint]>,
}

#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) instance: Arc<Instance>,
    pub(crate) port: u16,
    pub(crate) weight: u32,
    pub(crate) resolved: Vec<IpAddr>,
    /// For one that only a hold keeps, since when Consul has not vouched for its address.
    pub(crate) missed_since: Option<SystemTime>,
}

/// Why an instance gets no traffic.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Exclusion {
    #[error("a check is critical")]
    Critical,
    #[error("a check warns")]
    Warning,
    #[error("it is in maintenance")]
    Maintenance,
    #[error("gossip finds its node failed or gone")]
    NodeLost,
    #[error("its weight in Consul is 0")]
    NoWeight,
    #[error("its address is neither an IP address nor a host name")]
    BadAddress,
    #[error("its name is being looked up")]
    Resolving,
    #[error("its name does not resolve: {0}")]
    Unresolved(String),
    #[error("its version is not up")]
    VersionDown,
    #[error("it belongs to no version")]
    NoVersion,
}

pub(crate) enum Address {
    Ip(IpAddr),
    Name(String),
    Invalid,
}

impl Address {
    pub(crate) fn of(instance: &Instance) -> Self {
        let text = instance.address.trim();
        let name = text.strip_suffix('.').unwrap_or(text);
        match text.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => Self::Ip(ip.to_canonical()),
            Err(_) if is_host_name(name) => Self::Name(text.to_ascii_lowercase()),
            Err(_) => Self::Invalid,
        }
    }

    pub(crate) fn into_name(self) -> Option<String> {
        match self {
            Self::Name(name) => Some(name),
            Self::Ip(_) | Self::Invalid => None,
        }
    }
}

pub(crate) fn identity(instance: &Instance) -> [&str; 3] {
    [&instance.datacenter, &instance.node, &instance.id]
}

impl Members {
    pub(crate) fn new(mut serving: Vec<Member>, excluded: Vec<(Arc<Instance>, Exclusion)>) -> Self {
        serving.sort_by(|one, other| identity(&one.instance).cmp(&identity(&other.instance)));
        Self { endpoints: endpoints(&serving), serving, excluded }
    }

    pub(crate) fn enough_for(&self, version: &VersionRules) -> bool {
        self.serving.len() >= version.min_healthy.unwrap_or(1).max(1)
    }

    /// Whether the instance serves.
    pub(crate) fn has(&self, instance: &Instance) -> bool {
        self.serving.binary_search_by_key(&identity(instance), |it| identity(&it.instance)).is_ok()
    }
}

/// Instances at one address become one endpoint, so that a retry really goes elsewhere.
fn endpoints(members: &[Member]) -> Arc<[Endpoint]> {
    let mut endpoints = Vec::with_capacity(members.len());
    for member in members {
        let name = Address::of(&member.instance).into_name().unwrap_or_default();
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
