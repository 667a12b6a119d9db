//! The bodies of reads and transactions, and of their replies.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteBuf, Bytes};
use serde_json::{Value, json};

use super::call::{self, Caller};
use crate::error::Error;
use crate::operation::Operation;
use crate::query::{Block, NO_INSTANCE, NoRows, Query, Table, UNUSED_NAME};
use crate::records::{Catalog, Instance, KvEntry, Registration};
use crate::session::Locks;
use crate::wire;

/// Encodes a read. With no `block`, the leader answers, after confirming that it is still the
/// leader.
pub(super) fn read(
    caller: &Caller,
    query: &Query,
    block: Option<Block>,
    follower: bool,
) -> Vec<u8> {
    let (method, mut arguments) = match query {
        Query::Keys { prefix } => ("KVS.List", json!({"Key": prefix})),
        // The field's name is misspelt in Consul.
        Query::Folders { prefix } => ("KVS.ListKeys", json!({"Prefix": prefix, "Seperator": "/"})),
        Query::ServiceIndex { name, .. } => {
            ("Health.ServiceNodes", json!({"ServiceName": name, "Filter": NO_INSTANCE}))
        }
        Query::Service { name, .. } => ("Health.ServiceNodes", json!({"ServiceName": name})),
        Query::Catalog => ("Catalog.ListServices", json!({})),
        Query::Table { table, .. } => match table {
            Table::ServicesIndex => {
                ("Catalog.ListServices", json!({"NodeMetaFilters": {UNUSED_NAME: UNUSED_NAME}}))
            }
            Table::ChecksIndex => ("Health.NodeChecks", json!({"Node": UNUSED_NAME})),
        },
    };
    match block {
        Some(block) if !block.waits() => arguments["AllowStale"] = follower.into(),
        Some(Block { index, wait }) => {
            arguments["MinQueryIndex"] = index.into();
            arguments["MaxQueryTime"] = i64::try_from(wait.as_nanos()).unwrap_or(i64::MAX).into();
            arguments["AllowStale"] = follower.into();
        }
        None => arguments["RequireConsistent"] = true.into(),
    }
    match query.datacenter() {
        Some(name) => {
            Caller { datacenter: name.to_owned(), ..caller.clone() }.request(method, arguments)
        }
        None => caller.request(method, arguments),
    }
}

/// The reply to any read.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ReadResponse {
    /// This field is required, so that an unrelated map is not mistaken for an empty reply.
    index: u64,
    known_leader: Option<bool>,
    /// Nanoseconds since the server heard from the leader.
    last_contact: Option<i64>,
    #[serde(rename = "ResultsFilteredByACLs")]
    filtered: Option<bool>,
    /// Only Consul 1.10 and later send this field.
    backend: Option<IgnoredAny>,
    #[serde(skip)]
    streamed: Option<Vec<Registration>>,
    entries: Option<Vec<Option<Entry>>>,
    keys: Option<Vec<ByteBuf>>,
    nodes: Option<Vec<Listed>>,
    services: Option<wire::Services>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    key: Option<ByteBuf>,
    value: Option<ByteBuf>,
    modify_index: Option<u64>,
    session: Option<String>,
}

/// An entry in a list of instances. One that is malformed must not fail the whole reply.
#[derive(Deserialize)]
#[serde(untagged)]
enum Listed {
    Instance(Box<wire::ServiceNode>),
    Malformed(IgnoredAny),
}

impl ReadResponse {
    pub(super) fn from_stream(index: u64, instances: Vec<Registration>) -> Self {
        Self { index, streamed: Some(instances), ..Self::default() }
    }

    pub(super) fn is_from_stream(&self) -> bool {
        self.streamed.is_some()
    }

    pub(super) fn is_from_recent_server(&self) -> bool {
        self.backend.is_some()
    }

    pub(super) fn translate_to_wan(&mut self) {
        for listed in self.nodes.iter_mut().flatten() {
            if let Listed::Instance(instance) = listed {
                instance.translate_to_wan();
            }
        }
    }

    pub(super) fn index(&self) -> u64 {
        self.index
    }

    pub(super) fn is_filtered(&self) -> bool {
        self.filtered == Some(true)
    }

    pub(super) fn is_leaderless(&self) -> bool {
        self.known_leader == Some(false)
    }

    /// Returns whether a follower's reply is recent enough for a watch that has seen the index
    /// `seen`.
    pub(super) fn is_current(&self, seen: u64, max_stale: Duration) -> bool {
        let age = Duration::from_nanos(self.last_contact.unwrap_or(0).try_into().unwrap_or(0));
        self.known_leader == Some(true) && age <= max_stale && self.index.max(1) >= seen
    }
}

/// Data that can be taken from an RPC reply.
pub(crate) trait FromRpc {
    fn from_rpc(answer: ReadResponse) -> Self;
}

impl FromRpc for Vec<KvEntry> {
    fn from_rpc(answer: ReadResponse) -> Self {
        let convert = |entry: Entry| {
            Some(KvEntry {
                key: String::from_utf8_lossy(&entry.key?).into_owned(),
                value: entry.value.unwrap_or_default().into_vec(),
                modify_index: entry.modify_index.unwrap_or(0),
            })
        };
        let mut entries: Self =
            answer.entries.into_iter().flatten().flatten().filter_map(convert).collect();
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        entries
    }
}

impl FromRpc for Locks {
    fn from_rpc(answer: ReadResponse) -> Self {
        let lock = |it: Entry| Some((String::from_utf8_lossy(&it.key?).into_owned(), it.session));
        answer.entries.into_iter().flatten().flatten().filter_map(lock).collect()
    }
}

impl FromRpc for Vec<String> {
    fn from_rpc(answer: ReadResponse) -> Self {
        let text = |key: ByteBuf| String::from_utf8_lossy(&key).into_owned();
        let mut names: Self = answer.keys.into_iter().flatten().map(text).collect();
        names.sort();
        names
    }
}

impl FromRpc for NoRows {
    fn from_rpc(_: ReadResponse) -> Self {
        Self
    }
}

impl FromRpc for Vec<Instance> {
    fn from_rpc(answer: ReadResponse) -> Self {
        wire::instances(Vec::from_rpc(answer))
    }
}

impl FromRpc for Vec<Registration> {
    fn from_rpc(answer: ReadResponse) -> Self {
        if let Some(instances) = answer.streamed {
            return instances;
        }
        wire::registrations(answer.nodes.unwrap_or_default().into_iter().map(
            |listed| match listed {
                Listed::Instance(instance) => Ok(*instance),
                Listed::Malformed(_) => {
                    Err("a field has the wrong type or is not UTF-8".to_owned())
                }
            },
        ))
    }
}

impl FromRpc for Catalog {
    fn from_rpc(answer: ReadResponse) -> Self {
        answer.services.map(wire::Services::into_catalog).unwrap_or_default()
    }
}

#[derive(Serialize)]
#[serde(rename_all_fields = "PascalCase")]
enum TxnOp<'o> {
    #[serde(rename = "KV")]
    Key {
        verb: &'static str,
        dir_ent: NewEntry<'o>,
    },
    Node {
        verb: &'static str,
        node: Value,
    },
    Service {
        verb: &'static str,
        node: &'o str,
        service: Value,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct NewEntry<'o> {
    key: &'o str,
    value: &'o Bytes,
    modify_index: u64,
    session: &'o str,
}

impl<'o> NewEntry<'o> {
    fn new(key: &'o str, value: &'o [u8], index: Option<u64>) -> Self {
        Self { key, value: Bytes::new(value), modify_index: index.unwrap_or(0), session: "" }
    }

    fn step(self, verb: &'static str) -> TxnOp<'o> {
        TxnOp::Key { verb, dir_ent: self }
    }
}

pub(super) fn transaction(caller: &Caller, operations: &[Operation]) -> Vec<u8> {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Arguments<'o> {
        ops: Vec<TxnOp<'o>>,
    }
    let on_node = |verb, node: &str, address: &str| TxnOp::Node {
        verb,
        node: json!({"Node": node, "Address": address, "Datacenter": caller.datacenter}),
    };
    let steps = operations.iter().map(|operation| match operation {
        Operation::SetKey { key, value } => NewEntry::new(key, value, None).step("set"),
        Operation::CheckKey { key, index } => {
            let verb = if index.is_some() { "check-index" } else { "check-not-exists" };
            NewEntry::new(key, &[], *index).step(verb)
        }
        Operation::SwapKey { key, value, index } => NewEntry::new(key, value, *index).step("cas"),
        Operation::LockKey { key, value, session } => {
            NewEntry { session: &session.0, ..NewEntry::new(key, value, None) }.step("lock")
        }
        Operation::DeleteKey { key } => NewEntry::new(key, &[], None).step("delete"),
        Operation::DeleteKeys { prefix } => NewEntry::new(prefix, &[], None).step("delete-tree"),
        Operation::SetNode { node, address } => on_node("set", node, address),
        Operation::DeleteNode { node } => on_node("delete", node, ""),
        Operation::SetService { node, service, id, port } => TxnOp::Service {
            verb: "set",
            node,
            service: json!({"ID": id, "Service": service, "Port": port}),
        },
    });
    caller.request("Txn.Apply", Arguments { ops: steps.collect() })
}

/// Returns why a transaction was rolled back, if it was. The reply's header does not say.
pub(super) fn rollback(body: &[u8]) -> Result<Option<String>, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Outcome {
        errors: Option<Vec<Failure>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Failure {
        what: Option<String>,
    }
    let first = call::parse::<Outcome>(body)?.errors.into_iter().flatten().next();
    Ok(first.map(|failure| failure.what.unwrap_or_default()))
}
