//! One node's records in the catalog, as its agent writes and reads them over RPC.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};

/// The status of a check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    /// The check passes.
    Passing,
    /// The check warns, as it does for the HTTP status 429.
    Warning,
    /// The check fails, or has not run yet.
    #[default]
    Critical,
}

impl CheckStatus {
    /// Every status, from the best.
    pub const ALL: [Self; 3] = [Self::Passing, Self::Warning, Self::Critical];

    /// Returns Consul's word for the status.
    pub fn word(self) -> &'static str {
        match self {
            Self::Passing => "passing",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct NodeRecord {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    #[serde(rename = "Node")]
    pub(crate) name: String,
    pub(crate) address: String,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) tagged_addresses: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) meta: BTreeMap<String, String>,
    pub(crate) locality: Option<Locality>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Locality {
    pub(crate) region: String,
    pub(crate) zone: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct ServiceRecord {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    #[serde(rename = "Service")]
    pub(crate) name: String,
    pub(crate) kind: String,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    pub(crate) tags: Vec<String>,
    pub(crate) address: String,
    pub(crate) port: i64,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) tagged_addresses: BTreeMap<String, ServiceAddress>,
    #[serde(deserialize_with = "or_empty", skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) meta: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) weights: WeightsRecord,
    pub(crate) enable_tag_override: bool,
    /// Consul 1.7 drops this field and the next.
    pub(crate) socket_path: String,
    pub(crate) locality: Option<Locality>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct ServiceAddress {
    pub(crate) address: String,
    pub(crate) port: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct WeightsRecord {
    pub(crate) passing: i64,
    pub(crate) warning: i64,
}

impl Default for WeightsRecord {
    fn default() -> Self {
        Self { passing: 1, warning: 1 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct CheckRecord {
    #[serde(rename = "CheckID")]
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) notes: String,
    /// This is empty for a check of the whole node.
    #[serde(rename = "ServiceID")]
    pub(crate) service_id: String,
    /// The catalog takes any text here.
    pub(crate) status: String,
    #[serde(deserialize_with = "any_bytes")]
    pub(crate) output: String,
    #[serde(rename = "Type")]
    pub(crate) kind: String,
    pub(crate) interval: String,
    pub(crate) timeout: String,
}

/// What the catalog has for one node, as far as a token may read it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Listed {
    pub(crate) node: Option<NodeRecord>,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) services: BTreeMap<String, ServiceRecord>,
    #[serde(skip)]
    pub(crate) checks: Vec<CheckRecord>,
}

/// One write to a node's records.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    Node,
    /// The checks are written with the service, which would count as healthy without them.
    Service(Box<ServiceRecord>, Vec<CheckRecord>),
    Check(Box<CheckRecord>),
    RemoveService(String),
    RemoveCheck(String),
}

/// Go writes an empty list or map as nil.
fn or_empty<'d, D: Deserializer<'d>, T: Deserialize<'d> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// An agent may have cut an output in the middle of a character.
fn any_bytes<'d, D: Deserializer<'d>>(from: D) -> Result<String, D::Error> {
    serde_bytes::ByteBuf::deserialize(from).map(|bytes| String::from_utf8_lossy(&bytes).into())
}
