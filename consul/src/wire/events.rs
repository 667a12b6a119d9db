//! The protobuf messages of Consul's subscription stream. Only the fields that serin uses are here.

use std::collections::BTreeMap;

use prost::Message;

use super::{Check, Locality, Node, NodeMeta, Service, ServiceNode, ServiceWeights};
use crate::records::Registration;

const SERVICE_HEALTH_TOPIC: i32 = 1;
const DEREGISTER: i32 = 1;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SubscribeRequest {
    #[prost(int32, tag = "1")]
    topic: i32,
    /// Servers before 1.13 read the service's name here, and later ones from `subject`.
    #[prost(string, tag = "2")]
    key: String,
    #[prost(string, tag = "3")]
    token: String,
    #[prost(uint64, tag = "4")]
    pub(crate) index: u64,
    #[prost(string, tag = "5")]
    datacenter: String,
    #[prost(message, optional, tag = "10")]
    subject: Option<Subject>,
}

#[derive(Clone, PartialEq, Message)]
struct Subject {
    #[prost(string, tag = "1")]
    key: String,
}

/// Only one field besides `index` is set.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Event {
    #[prost(uint64, tag = "1")]
    pub(crate) index: u64,
    #[prost(bool, tag = "2")]
    pub(crate) ends_snapshot: bool,
    #[prost(bool, tag = "3")]
    pub(crate) announces_snapshot: bool,
    #[prost(message, optional, tag = "4")]
    pub(crate) batch: Option<Batch>,
    #[prost(message, optional, tag = "10")]
    pub(crate) update: Option<Update>,
}

/// The events of one transaction.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Batch {
    #[prost(message, repeated, tag = "1")]
    pub(crate) events: Vec<Event>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Update {
    #[prost(int32, tag = "1")]
    operation: i32,
    #[prost(message, required, tag = "2")]
    record: Record,
}

#[derive(Clone, PartialEq, Message)]
struct Record {
    #[prost(message, required, tag = "1")]
    node: NodeRecord,
    #[prost(message, required, tag = "2")]
    service: ServiceRecord,
    #[prost(message, repeated, tag = "3")]
    checks: Vec<CheckRecord>,
}

#[derive(Clone, PartialEq, Message)]
struct NodeRecord {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "3")]
    address: String,
    #[prost(string, tag = "4")]
    datacenter: String,
    #[prost(btree_map = "string, string", tag = "6")]
    meta: BTreeMap<String, String>,
    #[prost(message, optional, tag = "10")]
    locality: Option<LocalityRecord>,
}

#[derive(Clone, PartialEq, Message)]
struct LocalityRecord {
    #[prost(string, tag = "2")]
    zone: String,
}

#[derive(Clone, PartialEq, Message)]
struct ServiceRecord {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    id: String,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, repeated, tag = "4")]
    tags: Vec<String>,
    #[prost(string, tag = "5")]
    address: String,
    #[prost(btree_map = "string, string", tag = "6")]
    meta: BTreeMap<String, String>,
    #[prost(int32, tag = "7")]
    port: i32,
    #[prost(message, optional, tag = "8")]
    weights: Option<WeightsRecord>,
    #[prost(message, required, tag = "14")]
    indexes: Indexes,
    #[prost(message, optional, tag = "19")]
    locality: Option<LocalityRecord>,
}

#[derive(Clone, PartialEq, Message)]
struct WeightsRecord {
    #[prost(int32, tag = "1")]
    passing: i32,
    #[prost(int32, tag = "2")]
    warning: i32,
}

#[derive(Clone, PartialEq, Message)]
struct Indexes {
    #[prost(uint64, tag = "1")]
    created: u64,
}

#[derive(Clone, PartialEq, Message)]
struct CheckRecord {
    #[prost(string, tag = "2")]
    id: String,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    status: String,
}

impl SubscribeRequest {
    /// Asks for a service's health, from a snapshot on.
    pub(crate) fn new(service: &str, datacenter: &str, token: Option<&str>) -> Self {
        Self {
            topic: SERVICE_HEALTH_TOPIC,
            key: service.to_owned(),
            token: token.unwrap_or_default().to_owned(),
            index: 0,
            datacenter: datacenter.to_owned(),
            subject: Some(Subject { key: service.to_owned() }),
        }
    }
}

impl Update {
    /// Returns the instance's node and ID. Consul ignores the case of both.
    pub(crate) fn key(&self) -> (String, String) {
        (self.record.node.name.to_lowercase(), self.record.service.id.to_lowercase())
    }

    /// Returns `None` if the instance has been deregistered, and an error if it is unusable.
    pub(crate) fn into_registration(self) -> Option<Result<Registration, String>> {
        let Record { mut node, service, checks } = self.record;
        let locality = |it: LocalityRecord| Locality { zone: Some(it.zone) };
        let check = |it: CheckRecord| {
            Some(Check { id: Some(it.id), name: Some(it.name), status: Some(it.status) })
        };
        let record = ServiceNode {
            node: Some(Node {
                node: Some(node.name),
                address: Some(node.address),
                datacenter: Some(node.datacenter),
                tagged_addresses: None,
                locality: node.locality.map(locality),
                meta: Some(NodeMeta { zone: node.meta.remove("zone") }),
            }),
            service: Some(Service {
                id: Some(service.id),
                service: Some(service.name),
                kind: Some(service.kind),
                address: Some(service.address),
                port: Some(service.port.into()),
                ports: None,
                tagged_addresses: None,
                tags: Some(service.tags.into_iter().map(Some).collect()),
                meta: Some(service.meta.into_iter().map(|(key, it)| (key, Some(it))).collect()),
                weights: service.weights.map(|it| ServiceWeights {
                    passing: Some(it.passing.into()),
                    warning: Some(it.warning.into()),
                }),
                locality: service.locality.map(locality),
                create_index: Some(service.indexes.created),
            }),
            checks: Some(checks.into_iter().map(check).collect()),
        };
        (self.operation != DEREGISTER).then(|| record.into_registration())
    }

    #[cfg(test)]
    pub(crate) fn of(node: &str, port: i32, status: Option<&str>) -> Self {
        let mut update = Self { operation: i32::from(status.is_none()), ..Self::default() };
        let Record { node: own, service, checks } = &mut update.record;
        (own.name, service.id, service.port) = (node.into(), "web".into(), port);
        checks.extend(status.map(|it| CheckRecord { status: it.into(), ..CheckRecord::default() }));
        update
    }
}
