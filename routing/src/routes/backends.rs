//! A version's instances, and the addresses that get its traffic.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::SystemTime;

use serin_consul::{Health, Instance, Weights};
use serin_routemap::Endpoint;

use crate::rules::VersionRules;
use crate::text::is_host_name;

/// The factor applied to a weight before it is split among a name's addresses. It is divisible by
/// every number from 1 to 8.
pub const WEIGHT_SCALE: u64 = 840;

#[derive(Clone, Default)]
pub struct Backends {
    /// The backends that can take traffic, sorted by [`identity`].
    pub serving: Vec<Backend>,
    pub excluded: Vec<(Arc<Instance>, Exclusion)>,
    pub endpoints: Arc<[Endpoint]>,
    /// Whether a hold lets the version serve with fewer instances than `minHealthy`.
    pub minimum_waived: bool,
}

#[derive(Clone)]
pub struct Backend {
    pub instance: Arc<Instance>,
    pub port: u16,
    pub weight: u32,
    pub resolved: Vec<IpAddr>,
    /// When the instance went missing. It is set only for a backend that is kept for a hold.
    pub missed_since: Option<SystemTime>,
}

/// Why an instance gets no traffic.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Exclusion {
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
    #[error("it has no port with the name in upstreamPort")]
    NoSuchPort,
    #[error("its name is being looked up")]
    Resolving,
    #[error("its name does not resolve: {0}")]
    Unresolved(String),
    #[error("its version is not up")]
    VersionDown,
    #[error("it lacks the tag that exposes the app")]
    Untagged,
    #[error("it belongs to no version")]
    NoVersion,
    #[error("it is a new build, and the version's last build still has the tag")]
    NewBuild,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Address {
    Ip(IpAddr),
    Name(String),
    Invalid,
}

impl Address {
    pub fn of(instance: &Instance) -> Self {
        let text = instance.address.trim();
        let name = text.strip_suffix('.').unwrap_or(text);
        match serin_util::host_port::parse_ip(text) {
            Some(ip) => Self::Ip(ip.to_canonical()),
            None if is_host_name(name) => Self::Name(text.to_ascii_lowercase()),
            None => Self::Invalid,
        }
    }

    pub(crate) fn into_name(self) -> Option<String> {
        match self {
            Self::Name(name) => Some(name),
            Self::Ip(_) | Self::Invalid => None,
        }
    }
}

pub fn identity(instance: &Instance) -> [&str; 3] {
    [&instance.datacenter, &instance.node, &instance.id]
}

/// Returns the version that the instance's meta names.
pub fn meta_version(instance: &Instance) -> Option<&String> {
    instance.meta.get("version").filter(|id| !id.is_empty())
}

pub fn has_tag(instance: &Instance, tag: &str) -> bool {
    instance.tags.iter().any(|own| own.eq_ignore_ascii_case(tag))
}

impl Backend {
    /// Rebuilds a backend that an earlier run served. Its tags and metadata are not known.
    pub fn restored(
        [datacenter, node, id]: [String; 3],
        (address, registered_port): (String, u16),
        port: u16,
        weight: u32,
        resolved: Vec<IpAddr>,
    ) -> Self {
        let instance = Instance {
            datacenter,
            node,
            id,
            address,
            port: registered_port,
            tags: Vec::new(),
            meta: BTreeMap::new(),
            weights: Weights::default(),
            health: Health::Passing,
            on_member: false,
        };
        Self { instance: Arc::new(instance), port, weight, resolved, missed_since: None }
    }

    /// Returns a restored backend with the zone that it was in.
    pub fn in_zone(mut self, zone: Option<String>) -> Self {
        if let Some(zone) = zone {
            Arc::make_mut(&mut self.instance).meta.insert("zone".to_owned(), zone);
        }
        self
    }

    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> {
        let name = Address::of(&self.instance).into_name().unwrap_or_default();
        self.resolved.iter().map(move |&ip| Endpoint {
            address: SocketAddr::new(ip, self.port).to_string(),
            name: name.trim_end_matches('.').to_owned(),
            weight: (u64::from(self.weight) * WEIGHT_SCALE).div_ceil(self.resolved.len() as u64),
        })
    }

    /// Rebuilds the backends behind a version's endpoints. They have no datacenter and no node.
    pub fn behind(endpoints: &[Endpoint]) -> Vec<Self> {
        let mut hosts = BTreeMap::<_, (Vec<IpAddr>, u64)>::new();
        for endpoint in endpoints {
            let Ok(address) = endpoint.address.parse::<SocketAddr>() else { continue };
            let (host, _) = serin_util::host_port::split(endpoint.host());
            let (resolved, weight) = hosts.entry((host, address.port())).or_default();
            resolved.push(address.ip());
            *weight = weight.saturating_add(endpoint.weight);
        }
        let backend = |((host, port), (resolved, weight)): ((&str, u16), (_, u64))| {
            let identity = [String::new(), String::new(), format!("{host}:{port}")];
            let weight = u32::try_from(weight / WEIGHT_SCALE).unwrap_or(u32::MAX).max(1);
            Self::restored(identity, (host.to_owned(), port), port, weight, resolved)
        };
        hosts.into_iter().map(backend).collect()
    }
}

impl Backends {
    pub fn new(mut serving: Vec<Backend>, excluded: Vec<(Arc<Instance>, Exclusion)>) -> Self {
        serving.sort_by(|one, other| identity(&one.instance).cmp(&identity(&other.instance)));
        Self { endpoints: endpoints(&serving), serving, excluded, minimum_waived: false }
    }

    /// Replaces an instance that has an IP address, with the same result as [`Self::new`]. Returns
    /// `None` unless the instance is here exactly once.
    pub(crate) fn replace(
        &mut self,
        instance: &Arc<Instance>,
        admitted: Result<Backend, Exclusion>,
    ) -> Option<()> {
        let key = identity(instance);
        let serving = self.serving.partition_point(|it| identity(&it.instance) < key);
        let excluded = self.excluded.partition_point(|(it, _)| identity(it) < key);
        let count =
            self.serving[serving..].iter().take_while(|it| identity(&it.instance) == key).count();
        let mut endpoints = self.endpoints.to_vec();
        match (
            count,
            self.excluded[excluded..].iter().take_while(|(it, _)| identity(it) == key).count(),
        ) {
            (1, 0) => adjust(&mut endpoints, &self.serving.remove(serving), u64::saturating_sub),
            (0, 1) => drop(self.excluded.remove(excluded)),
            _ => return None,
        }
        match admitted {
            Ok(backend) => {
                adjust(&mut endpoints, &backend, u64::saturating_add);
                self.serving.insert(serving, backend);
            }
            Err(why) => self.excluded.insert(excluded, (instance.clone(), why)),
        }
        self.endpoints = endpoints.into();
        Some(())
    }

    /// Returns the serving backends that do not serve in `other`.
    pub fn missing_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Backend> {
        let mut others = other.serving.iter().map(|it| &it.instance).peekable();
        self.serving.iter().filter(move |Backend { instance, .. }| {
            // Most instances are shared, and then their names need no comparing.
            let order = |other: &Arc<Instance>| match Arc::ptr_eq(other, instance) {
                true => Ordering::Equal,
                false => identity(other).cmp(&identity(instance)),
            };
            while others.next_if(|other| order(other).is_lt()).is_some() {}
            others.next_if(|other| order(other).is_eq()).is_none() && !other.has(instance)
        })
    }

    pub(crate) fn enough_for(&self, version: &VersionRules) -> bool {
        let minimum = version.min_healthy.filter(|_| !self.minimum_waived);
        self.serving.len() >= minimum.unwrap_or(1).max(1)
    }

    /// Returns the version's instances, healthy or not.
    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        let serving = self.serving.iter().map(|backend| &*backend.instance);
        serving.chain(self.excluded.iter().map(|(instance, _)| &**instance))
    }

    /// Whether the instance is among the serving backends.
    pub fn has(&self, instance: &Instance) -> bool {
        self.get(instance).is_some()
    }

    pub fn get(&self, instance: &Instance) -> Option<&Backend> {
        let at =
            self.serving.binary_search_by_key(&identity(instance), |it| identity(&it.instance));
        self.serving.get(at.ok()?)
    }
}

/// Builds the endpoints. Instances at one address share one, so that a retry goes elsewhere.
fn endpoints(backends: &[Backend]) -> Arc<[Endpoint]> {
    let mut endpoints = Vec::with_capacity(backends.len());
    for backend in backends {
        endpoints.extend(backend.endpoints());
    }
    endpoints.sort_by(|one, other| one.address.cmp(&other.address));
    endpoints.dedup_by(|twin, kept| {
        let same = twin.address == kept.address;
        kept.weight += if same { twin.weight } else { 0 };
        same
    });
    endpoints.into()
}

/// Adds a backend's weight to the sorted endpoints, or takes it from them.
fn adjust(endpoints: &mut Vec<Endpoint>, backend: &Backend, change: fn(u64, u64) -> u64) {
    for own in backend.endpoints() {
        match endpoints.binary_search_by(|it| it.address.cmp(&own.address)) {
            Ok(at) => match change(endpoints[at].weight, own.weight) {
                0 => drop(endpoints.remove(at)),
                weight => endpoints[at].weight = weight,
            },
            Err(at) => endpoints.insert(at, own),
        }
    }
}
