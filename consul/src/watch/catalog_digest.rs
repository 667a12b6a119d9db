//! Reduces a table of the catalog to hashes that show which services a change may affect.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::error::Error;
use crate::http::FromJson;
use crate::permission::AclFiltered;
use crate::rpc::{FromRpc, ReadResponse};

/// The key is random, so that nobody can craft a change that has the same hash as the old data.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// The node, or the instance on a node, that a row describes.
///
/// Consul matches a check to an instance by node and service ID, ignoring case. A check's service
/// name is not used here, because a node's check may have one, and it is out of date after a
/// rename.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Subject(u64);

impl Subject {
    pub(super) fn node(node: &str) -> Self {
        Self::instance(node, "")
    }

    /// An empty `id` means the node itself, as it does in a check.
    pub(super) fn instance(node: &str, id: &str) -> Self {
        Self(HASHER.hash_one((node.to_lowercase(), id.to_lowercase())))
    }
}

/// A digest of each subject's rows. It leaves out the output of checks, which changes often.
#[derive(Default, Hash)]
pub(super) struct CatalogDigest(BTreeMap<Subject, u64>);

/// A node or a check.
#[derive(Deserialize, Hash)]
#[serde(rename_all = "PascalCase")]
struct Row {
    node: Option<String>,
    address: Option<String>,
    #[serde(rename = "CheckID")]
    check_id: Option<String>,
    status: Option<String>,
    #[serde(rename = "ServiceID")]
    service_id: Option<String>,
}

impl CatalogDigest {
    pub(super) fn differences(&self, other: &Self) -> HashSet<Subject> {
        let subjects = self.0.keys().chain(other.0.keys());
        subjects.filter(|subject| self.0.get(subject) != other.0.get(subject)).copied().collect()
    }
}

impl FromJson for CatalogDigest {
    fn from_json(body: &[u8]) -> Result<Self, Error> {
        let mut catalog_digest = Self::default();
        // This is the list of services. It shows neither ports nor addresses, so it has no digest.
        if body.trim_ascii_start().starts_with(b"{") {
            return Ok(catalog_digest);
        }
        let rows: Option<Vec<Option<Row>>> = serde_json::from_slice(body)
            .map_err(|_| Error::Unexpected("not a list of nodes or checks".into()))?;
        for row in rows.into_iter().flatten().flatten() {
            let [node, id] = [&row.node, &row.service_id].map(|it| it.as_deref().unwrap_or(""));
            let digest = catalog_digest.0.entry(Subject::instance(node, id)).or_default();
            *digest = digest.wrapping_add(HASHER.hash_one(&row));
        }
        Ok(catalog_digest)
    }
}

/// A digest needs no ACL check, because each watch that it wakes makes its own.
impl AclFiltered for CatalogDigest {
    fn names(&self) -> Vec<&str> {
        Vec::new()
    }
}

/// Over RPC every watch blocks, so only a table's index is ever wanted.
impl FromRpc for CatalogDigest {
    fn from_rpc(_: ReadResponse) -> Self {
        Self::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_touches_its_instance_or_else_its_node_and_its_output_nothing() {
        let catalog_digest = |service: &str, node: &str, output: &str| {
            let json = format!(
                r#"[{{"Node":"N","ServiceID":"V1","Status":"{service}","Output":"{output}"}},
                    {{"Node":"N","ServiceName":"web","Status":"{node}"}}, null]"#
            );
            CatalogDigest::from_json(json.as_bytes()).unwrap()
        };
        let touched = |other| Vec::from_iter(catalog_digest("up", "up", "").differences(&other));
        assert_eq!(touched(catalog_digest("up", "up", "200 OK")), []);
        assert_eq!(touched(catalog_digest("down", "up", "")), [Subject::instance("n", "v1")]);
        assert_eq!(touched(catalog_digest("up", "down", "")), [Subject::node("n")]);
        assert_eq!(touched(CatalogDigest::default()).len(), 2);
    }
}
