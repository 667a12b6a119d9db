//! The right to read one thing, and which things a reply holds.

use std::fmt;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::records::Catalog;
use crate::{Instance, KvEntry, Registration};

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
pub(crate) struct Ruling {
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

/// Data that Consul filters name by name.
pub(crate) trait Guarded {
    /// Those of its keys, nodes or services, sorted and each once.
    fn names(&self) -> Vec<&str>;
}

impl Guarded for Vec<KvEntry> {
    fn names(&self) -> Vec<&str> {
        self.iter().map(|entry| &*entry.key).collect()
    }
}

impl Guarded for Vec<Instance> {
    fn names(&self) -> Vec<&str> {
        nodes(self.iter())
    }
}

impl Guarded for Vec<Registration> {
    fn names(&self) -> Vec<&str> {
        nodes(self.iter().map(|registration| &registration.instance))
    }
}

fn nodes<'i>(instances: impl Iterator<Item = &'i Instance>) -> Vec<&'i str> {
    let mut nodes: Vec<_> = instances.map(|instance| &*instance.node).collect();
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}

impl Guarded for Catalog {
    fn names(&self) -> Vec<&str> {
        self.keys().map(String::as_str).collect()
    }
}
