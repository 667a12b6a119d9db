//! The value of `upstreamPort`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serin_consul::Instance;

/// The port to use in place of the registered one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum UpstreamPort {
    Number(u16),
    /// One of each instance's named ports, in lower case.
    Name(String),
}

impl UpstreamPort {
    pub(crate) fn of(&self, instance: &Instance) -> Option<u16> {
        match self {
            Self::Number(port) => Some(*port),
            Self::Name(name) => instance.named_port(name),
        }
    }
}

impl fmt::Display for UpstreamPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(port) => port.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}
