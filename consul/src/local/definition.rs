//! What a node should have in the catalog, and how each of its checks is run.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::{HeaderMap, Method};
use url::Url;

use crate::catalog::{CheckRecord, CheckStatus, Locality, NodeRecord, ServiceRecord};
use crate::gossip::Identity;
use crate::tls;

/// `None` stands for the client's own token.
pub(crate) type Token = Option<Arc<str>>;

/// The services, checks and metadata of a member's own node. [`LocalNode::load`] reads them from an
/// agent's files.
#[derive(Clone, Default)]
pub struct LocalNode {
    pub(crate) services: BTreeMap<String, ServiceDefinition>,
    pub(crate) checks: BTreeMap<String, Arc<CheckDefinition>>,
    pub(crate) meta: BTreeMap<String, String>,
    pub(crate) tagged_addresses: BTreeMap<String, String>,
    pub(crate) wan_address: Option<IpAddr>,
    pub(crate) locality: Option<Locality>,
    /// This token reads the node, writes its own record, and removes what it should not have.
    pub(crate) agent_token: Token,
    /// This token writes each service or check that has none of its own.
    pub(crate) registration_token: Token,
    /// A change of a check's output alone is written about this often. Zero writes each change.
    pub(crate) output_interval: Duration,
    /// With `enable_agent_tls_for_checks`, these replace the system's authorities.
    pub(crate) tls_files: Option<tls::Files>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct ServiceDefinition {
    pub(crate) record: ServiceRecord,
    pub(crate) token: Token,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct CheckDefinition {
    /// Its status and output are left empty.
    pub(crate) record: CheckRecord,
    pub(crate) token: Token,
    pub(crate) first_status: CheckStatus,
    /// With `None`, the program itself gives the results.
    pub(crate) probe: Option<Probe>,
    pub(crate) interval: Duration,
    pub(crate) timeout: Duration,
    pub(crate) success_before_passing: u32,
    pub(crate) failures_before_warning: u32,
    pub(crate) failures_before_critical: u32,
    pub(crate) deregister_after: Option<Duration>,
    /// The output has at most this many bytes of a response's body or of an error.
    pub(crate) max_output_bytes: usize,
    pub(crate) discards_output: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Probe {
    Http(Box<HttpProbe>),
    /// The address is `host:port`.
    Tcp {
        address: String,
        tls: Option<Tls>,
    },
    Grpc {
        address: String,
        service: Option<String>,
        tls: Option<Tls>,
    },
}

#[derive(Clone, PartialEq)]
pub(crate) struct HttpProbe {
    pub(crate) url: Url,
    /// This is the URL as it was written, unless that has a password.
    pub(crate) shown_url: String,
    pub(crate) method: Method,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) follows_redirects: bool,
    pub(crate) tls: Tls,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Tls {
    pub(crate) server_name: Option<String>,
    pub(crate) is_verified: bool,
}

/// The node has a service or a check with the ID that another service needs.
#[derive(Debug, thiserror::Error)]
#[error("this node already has a service or a check for the ID {0:?}")]
pub struct ServiceClash(String);

impl LocalNode {
    /// Returns whether there is nothing to register.
    pub fn is_empty(&self) -> bool {
        self.services.is_empty()
            && self.checks.is_empty()
            && self.meta.is_empty()
            && self.tagged_addresses.is_empty()
            && self.locality.is_none()
    }

    /// Adds a service of the program itself. Its check is critical until
    /// [`Registrar::set_own_health`](super::Registrar::set_own_health) says otherwise.
    pub fn add_own_service(&mut self, name: &str, port: u16) -> Result<(), ServiceClash> {
        let (id, check_id) = (name.to_owned(), format!("service:{name}"));
        let ids = self
            .services
            .keys()
            .map(|it| (it, &id))
            .chain(self.checks.keys().map(|it| (it, &check_id)));
        if ids.into_iter().any(|(known, new)| known.eq_ignore_ascii_case(new)) {
            return Err(ServiceClash(id));
        }
        let token = self.registration_token.clone();
        let record = CheckRecord {
            id: check_id.clone(),
            name: format!("Service '{name}' check"),
            service_id: id.clone(),
            ..CheckRecord::default()
        };
        let check = CheckDefinition { record, token: token.clone(), ..CheckDefinition::default() };
        self.checks.insert(check_id, check.into());
        let record = ServiceRecord {
            id: id.clone(),
            name: id.clone(),
            port: port.into(),
            ..Default::default()
        };
        self.services.insert(id, ServiceDefinition { record, token });
        Ok(())
    }

    /// Returns the node's own record, with the addresses and the meta that an agent adds.
    pub(super) fn record(&self, Identity { id, name, address }: &Identity) -> NodeRecord {
        let (mut tagged_addresses, mut meta) = (self.tagged_addresses.clone(), self.meta.clone());
        for (network, ip) in [("lan", *address), ("wan", self.wan_address.unwrap_or(*address))] {
            let of_family = format!("{network}_ipv{}", if ip.is_ipv4() { 4 } else { 6 });
            tagged_addresses
                .extend([network.to_owned(), of_family].map(|tag| (tag, ip.to_string())));
        }
        meta.insert("consul-network-segment".to_owned(), String::new());
        let (id, name, locality) = (id.clone(), name.clone(), self.locality.clone());
        NodeRecord { id, name, address: address.to_string(), tagged_addresses, meta, locality }
    }
}
