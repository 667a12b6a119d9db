//! The values of the keys that releases read and write.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The format of a [`Build`]. Raise it only for a change that an older reader would misread.
const BUILD_FORMAT: u32 = 1;

/// The versions that take the traffic while no version with weight is up.
#[derive(Clone, Debug, PartialEq)]
pub enum Fallback {
    Any,
    Versions(Vec<String>),
}

/// Who starts an app's releases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Releases {
    #[default]
    Manual,
    /// A controller releases each new version once it is healthy.
    Auto,
}

/// One build of a version whose name is a tag that the scheduler gives to each new build in turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub(super) format: u32,
    /// The build's instances are those that Consul had registered by this index.
    pub registered_until: u64,
    /// The versions that get the build's traffic once none of its instances has the tag.
    pub heirs: Vec<String>,
    /// The round of the rollout that wrote this. It makes each value new, and Consul moves a key's
    /// index only for a new value.
    pub round: String,
}

impl Build {
    pub fn new(registered_until: u64, heirs: Vec<String>, round: String) -> Self {
        Self { format: BUILD_FORMAT, registered_until, heirs, round }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|build: &Self| build.format == BUILD_FORMAT)
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).unwrap_or_default())
    }
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any"),
            Self::Versions(ids) => f.write_str(&ids.join(",")),
        }
    }
}
