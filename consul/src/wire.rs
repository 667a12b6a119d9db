//! Decodes Consul's records, which are the same on every transport. Any field may be missing or
//! null.

pub(crate) mod events;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use crate::records::{Catalog, Health, Instance, Registration, ServiceKind, Weights};

type Tags = Option<Vec<Option<String>>>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ServiceNode {
    node: Option<Node>,
    service: Option<Service>,
    checks: Option<Vec<Option<Check>>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    node: Option<String>,
    address: Option<String>,
    datacenter: Option<String>,
    tagged_addresses: Option<Tagged<String>>,
    locality: Option<Locality>,
    meta: Option<NodeMeta>,
}

/// From Consul 1.17, a node or a service may say where it runs.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Locality {
    zone: Option<String>,
}

#[derive(Deserialize)]
struct NodeMeta {
    zone: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Service {
    #[serde(rename = "ID")]
    id: Option<String>,
    service: Option<String>,
    kind: Option<String>,
    address: Option<String>,
    port: Option<i64>,
    ports: Option<Vec<Option<NamedPort>>>,
    tagged_addresses: Option<Tagged<Endpoint>>,
    tags: Tags,
    meta: Option<BTreeMap<String, Option<String>>>,
    weights: Option<ServiceWeights>,
    locality: Option<Locality>,
    create_index: Option<u64>,
}

/// From Consul 1.22, a service may have several of these in place of one port.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct NamedPort {
    name: Option<String>,
    port: Option<i64>,
    default: Option<bool>,
}

#[derive(Deserialize)]
struct Tagged<T> {
    wan: Option<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Endpoint {
    address: Option<String>,
    port: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ServiceWeights {
    passing: Option<i64>,
    warning: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Check {
    #[serde(rename = "CheckID")]
    id: Option<String>,
    name: Option<String>,
    status: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Services(Option<BTreeMap<String, Tags>>);

impl ServiceNode {
    /// Takes the addresses that are tagged `wan`, as an agent with `translate_wan_addrs` does.
    pub(crate) fn translate_to_wan(&mut self) {
        if let Some(node) = &mut self.node {
            let wan = node.tagged_addresses.take().and_then(|it| it.wan);
            node.address = filled(wan).or(node.address.take());
        }
        if let Some(service) = &mut self.service
            && let Some(wan) = service.tagged_addresses.take().and_then(|it| it.wan)
        {
            service.address = filled(wan.address).or(service.address.take());
            service.port = wan.port.filter(|port| *port != 0).or(service.port);
        }
    }

    /// Returns the instance, or the reason why the record is unusable.
    fn into_registration(self) -> Result<Registration, String> {
        let node = self.node.unwrap_or_default();
        let name = node.node.unwrap_or_default();
        let service = self.service.ok_or_else(|| format!("node {name:?} lists no service"))?;
        let id = filled(service.id).or(service.service).unwrap_or_default();
        let default = service.ports.iter().flatten().flatten().find(|it| it.default == Some(true));
        let port = service.port.filter(|port| *port != 0).or_else(|| default?.port).unwrap_or(0);
        let port =
            u16::try_from(port).map_err(|_| format!("{id:?} on node {name:?} has port {port}"))?;
        let checks = self.checks.iter().flatten().flatten();
        let named = service
            .ports
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|it| Some((Instance::port_key(&it.name?), Some(it.port?.to_string()))));
        let has_own_zone = (service.meta.as_ref().and_then(|meta| meta.get("zone")?.as_ref()))
            .is_some_and(|zone| !zone.trim().is_empty());
        let zone_of = |locality: Option<Locality>| filled(locality?.zone);
        let of_node = zone_of(node.locality).or(filled(node.meta.and_then(|meta| meta.zone)));
        let zone = zone_of(service.locality).or(of_node.filter(|_| !has_own_zone));
        let zone = zone.map(|zone| (Instance::ZONE_KEY.to_owned(), Some(zone)));
        let worst = checks.clone().max_by_key(|check| check.health());
        let health = worst.map_or(Health::Passing, Check::health);
        let failing = worst.filter(|_| health != Health::Passing).map(|check| {
            let name = filled(check.name.clone()).or(check.id.clone()).unwrap_or_default();
            (Instance::CHECK_KEY.to_owned(), Some(format!("{name:.128}")))
        });
        let meta = service.meta.into_iter().flatten().chain(named).chain(zone).chain(failing);
        let instance = Instance {
            datacenter: node.datacenter.unwrap_or_default(),
            node: name,
            id,
            address: filled(service.address).or(node.address).unwrap_or_default(),
            port,
            tags: tags(service.tags),
            meta: meta.map(|(key, value)| (key, value.unwrap_or_default())).collect(),
            weights: service.weights.map(Weights::from).unwrap_or_default(),
            on_member: checks.clone().any(|check| check.id.as_deref() == Some("serfHealth")),
            health,
        };
        let kind = kind(service.kind.as_deref().unwrap_or_default());
        Ok(Registration::new(instance, kind, service.create_index.unwrap_or(0)))
    }
}

fn filled(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn kind(name: &str) -> ServiceKind {
    match name {
        "" => ServiceKind::Typical,
        "connect-proxy" => ServiceKind::ConnectProxy,
        "mesh-gateway" => ServiceKind::MeshGateway,
        "terminating-gateway" => ServiceKind::TerminatingGateway,
        "ingress-gateway" => ServiceKind::IngressGateway,
        "api-gateway" => ServiceKind::ApiGateway,
        _ => ServiceKind::Unknown,
    }
}

impl From<ServiceWeights> for Weights {
    fn from(weights: ServiceWeights) -> Self {
        let read =
            |weight: Option<i64>| weight.map_or(1, |n| u32::try_from(n.max(0)).unwrap_or(u32::MAX));
        Self { passing: read(weights.passing).max(1), warning: read(weights.warning) }
    }
}

impl Check {
    fn health(&self) -> Health {
        // Maintenance mode is a critical check with a reserved ID.
        let id = self.id.as_deref().unwrap_or_default();
        if id == "_node_maintenance" || id.starts_with("_service_maintenance:") {
            return Health::Maintenance;
        }
        match self.status.as_deref() {
            Some("passing") => Health::Passing,
            Some("warning") => Health::Warning,
            Some("maintenance") => Health::Maintenance,
            _ => Health::Critical,
        }
    }
}

impl Services {
    /// Sorts the tags: Consul shuffles them, which would look like a change.
    pub(crate) fn into_catalog(self) -> Catalog {
        let sorted = |(name, list)| {
            let mut list = tags(list);
            list.sort_unstable();
            list.dedup();
            (name, list)
        };
        self.0.into_iter().flatten().map(sorted).collect()
    }
}

/// Returns the usable instances in a fixed order. An unusable one is logged and skipped.
pub(crate) fn registrations(
    decoded: impl Iterator<Item = Result<ServiceNode, String>>,
) -> Vec<Registration> {
    let mut instances = Vec::with_capacity(decoded.size_hint().0);
    let (mut count, mut first) = (0, None);
    for entry in decoded {
        match entry.and_then(ServiceNode::into_registration) {
            Ok(instance) => instances.push(instance),
            Err(problem) => {
                count += 1;
                first.get_or_insert(problem);
            }
        }
    }
    if let Some(first) = first {
        tracing::warn!(count, %first, "ignoring unusable instances; correct their registrations");
    }
    sorted(instances)
}

fn sorted(mut instances: Vec<Registration>) -> Vec<Registration> {
    instances.sort_by(|Registration { instance: a, .. }, Registration { instance: b, .. }| {
        (&a.datacenter, &a.node, &a.id).cmp(&(&b.datacenter, &b.node, &b.id))
    });
    instances
}

pub(crate) fn instances(registrations: Vec<Registration>) -> Vec<Instance> {
    registrations
        .into_iter()
        .map(|registration| Arc::unwrap_or_clone(registration.instance))
        .collect()
}

fn tags(tags: Tags) -> Vec<String> {
    tags.into_iter().flatten().flatten().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::msgpack;

    /// Decodes the record from both JSON and msgpack, and checks that they agree.
    fn read(record: &Value) -> Result<Registration, String> {
        let mut bytes = Vec::new();
        msgpack::encode(record, &mut bytes);
        let by_rpc = msgpack::decode::<ServiceNode>(&mut &bytes[..]).unwrap().into_registration();
        assert_eq!(ServiceNode::deserialize(record).unwrap().into_registration(), by_rpc);
        by_rpc
    }

    #[test]
    fn a_service_with_named_ports_is_reached_on_the_default_one() {
        let ports =
            json!([{"Name": "admin", "Port": 9}, {"Name": "http", "Port": 8, "Default": true}]);
        for (port, expected) in [(0, 8), (7, 7)] {
            let record = json!({"Service": {"Port": port, "Ports": ports}});
            let instance = read(&record).unwrap().instance;
            assert_eq!(instance.port, expected);
            assert_eq!(["Admin", "other"].map(|name| instance.named_port(name)), [Some(9), None]);
        }
    }

    #[test]
    fn any_field_may_be_missing_or_null_and_any_may_be_added() {
        let whole = json!({
            "Node": {"Node": "n", "Address": "h", "Datacenter": "dc1"},
            "Service": {
                "ID": "a", "Service": "web", "Address": "s", "Port": 80, "Tags": ["t"],
                "Kind": "api-gateway", "Meta": {"k": "v"}, "Weights": {"Passing": 2, "Warning": 1},
            },
            "Checks": [{"CheckID": "c", "Status": "passing"}],
        });
        for path in ["", "/Node", "/Service", "/Service/Weights", "/Checks/0"] {
            let change = |change: &dyn Fn(&mut serde_json::Map<String, Value>) -> Option<Value>| {
                let mut record = whole.clone();
                change(record.pointer_mut(path).unwrap().as_object_mut().unwrap());
                read(&record)
            };
            let novel = json!({"A": [1.5, null, {"B": -1}]});
            assert_eq!(change(&|map| map.insert("Novel".into(), novel.clone())), read(&whole));
            for field in whole.pointer(path).unwrap().as_object().unwrap().keys() {
                let missing = change(&|map| map.remove(field));
                assert_eq!(missing, change(&|map| map.insert(field.clone(), Value::Null)));
                assert_eq!(missing.is_err(), (path, &**field) == ("", "Service"), "{path}/{field}");
            }
        }
    }
}
