//! The data that watches return.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock};

/// Service names, each with its sorted tags.
pub(crate) type Catalog = BTreeMap<String, Vec<String>>;

/// A key of the KV store.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KvEntry {
    /// The whole key, prefix included.
    pub key: String,
    /// The value, which is empty for a folder or a key with no value.
    pub value: Vec<u8>,
    /// The index of the write that last changed the key.
    pub modify_index: u64,
}

// The value is left out, because it may be a secret.
impl fmt::Debug for KvEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KvEntry")
            .field("key", &self.key)
            .field("value", &format_args!("{} bytes", self.value.len()))
            .field("modify_index", &self.modify_index)
            .finish()
    }
}

/// One registration of a service, identified by datacenter, node and ID together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instance {
    /// The node's datacenter; empty if Consul names none.
    pub datacenter: String,
    /// The node's name.
    pub node: String,
    /// The service ID, unique only on its node.
    pub id: String,
    /// The service's address, else the node's: an IP address or a host name.
    pub address: String,
    /// The port, or 0 if none was registered.
    pub port: u16,
    /// The service's tags, as registered.
    pub tags: Vec<String>,
    /// The service's metadata.
    pub meta: BTreeMap<String, String>,
    /// Its share of traffic, relative to other instances.
    pub weights: Weights,
    /// The worst of its node and service checks.
    pub health: Health,
    /// Whether its node is a gossip member, as a `serfHealth` check shows.
    pub on_member: bool,
}

/// An instance, with the kind of service that it was registered as.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registration {
    /// The instance. Successive results of a stream share those that have not changed.
    pub instance: Arc<Instance>,
    /// Its kind.
    pub kind: ServiceKind,
    /// The index at which it was first registered. A change of its tags or health keeps this.
    pub create_index: u64,
    /// The hash of `instance` as it was read. A watch hashes every instance at each change of one.
    digest: u64,
}

impl Registration {
    pub(crate) fn new(instance: Instance, kind: ServiceKind, create_index: u64) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self {
            digest: HASHER.hash_one(&instance),
            instance: Arc::new(instance),
            kind,
            create_index,
        }
    }
}

impl Hash for Registration {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.digest, self.kind, self.create_index).hash(state);
    }
}

impl Instance {
    pub(crate) const ZONE_KEY: &str = "consul-zone";
    pub(crate) const CHECK_KEY: &str = "consul-failing-check";

    /// Returns one of the named ports that a service may have from Consul 1.22. Case is ignored.
    ///
    /// These ports are in `meta`, as `consul-port-NAME`. Consul lets no service set such a key.
    pub fn named_port(&self, name: &str) -> Option<u16> {
        self.meta.get(&Self::port_key(name))?.parse().ok().filter(|port| *port > 0)
    }

    /// Returns the zone of the instance's `Locality`, else its meta `zone`, else its node's.
    ///
    /// A zone that the service's own meta does not state is in `meta`, as `consul-zone`.
    pub fn zone(&self) -> Option<&str> {
        let zone = |key| self.meta.get(key).map(|zone| zone.trim()).filter(|zone| !zone.is_empty());
        zone(Self::ZONE_KEY).or_else(|| zone("zone"))
    }

    /// Returns the name of the check that decides `health`, unless every check passes.
    ///
    /// The name is in `meta`, as `consul-failing-check`.
    pub fn failing_check(&self) -> Option<&str> {
        self.meta.get(Self::CHECK_KEY).map(String::as_str)
    }

    /// Returns whether the two are the same but for `health` and [the failing check](Self::failing_check).
    pub fn differs_only_in_health(&self, other: &Self) -> bool {
        let when_passing = |instance: &Self| {
            let mut instance = Self { health: Health::Passing, ..instance.clone() };
            instance.meta.remove(Self::CHECK_KEY);
            instance
        };
        when_passing(self) == when_passing(other)
    }

    pub(crate) fn port_key(name: &str) -> String {
        format!("consul-port-{}", name.to_ascii_lowercase())
    }
}

/// Whether a service is an application, or a part of Consul's service mesh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ServiceKind {
    /// An application.
    Typical,
    /// Another service's sidecar proxy. Consul gives it that service's tags and metadata, unless
    /// it has its own.
    ConnectProxy,
    /// A gateway between the meshes of two datacenters.
    MeshGateway,
    /// A gateway from the mesh to services outside it.
    TerminatingGateway,
    /// A gateway into the mesh.
    IngressGateway,
    /// The successor of the ingress gateway.
    ApiGateway,
    /// A kind that this client does not know.
    Unknown,
}

impl ServiceKind {
    /// Whether its port accepts only the mesh's mutual TLS, and so no request from outside the mesh.
    pub fn is_mesh_only(self) -> bool {
        matches!(self, Self::ConnectProxy | Self::MeshGateway | Self::TerminatingGateway)
    }
}

/// An instance's relative share of traffic, by its health.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Weights {
    /// The weight while all checks pass. It is at least 1.
    pub passing: u32,
    /// The weight while a check warns. It may be 0.
    pub warning: u32,
}

impl Default for Weights {
    fn default() -> Self {
        Self { passing: 1, warning: 1 }
    }
}

/// The state of a check or an instance, ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Health {
    /// Every check passes, or there is none.
    Passing,
    /// A check warns.
    Warning,
    /// A check fails, or has a status that this client does not know.
    Critical,
    /// An operator put the service or its node in maintenance mode.
    Maintenance,
}
