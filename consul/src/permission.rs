//! The ACL permission to read one thing, and the names that a reply contains.

use std::fmt;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::query::NoRows;
use crate::records::{Catalog, Instance, KvEntry, Registration};
use crate::session::Locks;

/// An empty name stands for the rule that covers every name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Permission {
    Prefix(String),
    Key(String),
    Service(String),
    Node(String),
}

/// Consul's answer to a [`Permission::request`].
#[derive(Deserialize)]
pub(crate) struct Authorization {
    #[serde(rename = "Allow")]
    pub(crate) allow: bool,
}

impl Permission {
    fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Prefix(name) | Self::Key(name) => ("key", name),
            Self::Service(name) => ("service", name),
            Self::Node(name) => ("node", name),
        }
    }

    pub(crate) fn request(&self) -> Value {
        let (resource, name) = self.parts();
        json!({"Resource": resource, "Segment": name, "Access": "read"})
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.parts()) {
            (Self::Prefix(prefix), _) => write!(f, "key:read on the prefix {prefix:?}"),
            (_, (resource, "")) => write!(f, "{resource}:read"),
            (_, (resource, name)) => write!(f, "{resource}:read on {name:?}"),
        }
    }
}

/// Data from which Consul removes the names that a token may not read.
pub(crate) trait AclFiltered {
    /// Returns the names of its keys, nodes or services, sorted and without duplicates.
    fn names(&self) -> Vec<&str>;
}

impl AclFiltered for Vec<KvEntry> {
    fn names(&self) -> Vec<&str> {
        self.iter().map(|entry| &*entry.key).collect()
    }
}

impl AclFiltered for Vec<String> {
    fn names(&self) -> Vec<&str> {
        self.iter().map(String::as_str).collect()
    }
}

impl AclFiltered for Locks {
    fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }
}

impl AclFiltered for NoRows {
    fn names(&self) -> Vec<&str> {
        Vec::new()
    }
}

impl AclFiltered for Vec<Instance> {
    fn names(&self) -> Vec<&str> {
        nodes(self.iter())
    }
}

impl AclFiltered for Vec<Registration> {
    fn names(&self) -> Vec<&str> {
        nodes(self.iter().map(|registration| &*registration.instance))
    }
}

fn nodes<'i>(instances: impl Iterator<Item = &'i Instance>) -> Vec<&'i str> {
    let mut nodes: Vec<_> = instances.map(|instance| &*instance.node).collect();
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}

impl AclFiltered for Catalog {
    fn names(&self) -> Vec<&str> {
        self.keys().map(String::as_str).collect()
    }
}
