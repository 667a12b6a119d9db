//! An app's rules, as its keys state them.

mod across;
mod amend;
mod client_ip;
mod findings;
mod groups;
mod keys;
mod limits;
mod pattern;
#[cfg(test)]
mod tests;
mod values;
mod writing;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serin_routemap::{Groups, KeyKind, KeySource};

pub use groups::write as write_groups;
pub use keys::{HOSTS_KEY, Keys, ROLLOUT_KEY, Reading, read, read_again, version_key};
pub use values::{ScaleMode, UpstreamHost, Weight};

/// The version that takes the instances which no other claims.
pub(crate) const CATCH_ALL: &str = "all";

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub key: KeySource,
    pub scale_mode: ScaleMode,
    pub disabled: bool,
    /// In order, as are the paths.
    pub hosts: Vec<String>,
    pub paths: Vec<String>,
    pub strip_path: bool,
    /// Where to look, in order, for a version that is not up here.
    pub failover: Vec<String>,
    pub upstream_host: Option<UpstreamHost>,
    pub upstream_port: Option<u16>,
    pub salt: String,
    /// Names the step of a rollout that is being judged.
    pub rollout: Option<String>,
    /// Whether `--expose-tag` routes the app. The version `all` then takes only tagged instances.
    pub exposed: bool,
    pub versions: BTreeMap<String, VersionRules>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VersionRules {
    pub weight: Option<Weight>,
    /// The groups as they were written.
    pub(crate) written_groups: Arc<[String]>,
    pub(crate) groups: Arc<Groups>,
    pub default: bool,
    pub(crate) candidate: bool,
    pub disabled: bool,
    pub min_healthy: Option<usize>,
}

/// Something wrong with a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The whole key, as Consul has it.
    pub key: String,
    pub cause: String,
}

impl Rules {
    fn new(app: &str) -> Self {
        Self {
            key: session_key(),
            scale_mode: ScaleMode::Linear,
            disabled: false,
            hosts: default_hosts(app),
            paths: vec![String::new()],
            strip_path: false,
            failover: Vec::new(),
            upstream_host: None,
            upstream_port: None,
            salt: String::new(),
            rollout: None,
            exposed: false,
            versions: BTreeMap::new(),
        }
    }

    /// Whether the version, once it is up, may get requests that no group claims.
    pub(crate) fn gives_traffic_to(&self, version: &VersionRules) -> bool {
        !self.disabled
            && !version.disabled
            && (version.default || self.weight_of(version) > Weight::ZERO)
    }

    /// Whether any version is meant for requests that no group claims, even if it is disabled now.
    pub(crate) fn has_split(&self) -> bool {
        let mut versions = self.versions.values();
        versions.any(|it| it.default || it.weight.is_some() || self.weight_of(it) > Weight::ZERO)
    }

    /// The weight that counts: an only version needs none to take everything.
    pub fn weight_of(&self, version: &VersionRules) -> Weight {
        let alone = self.versions.len() == 1 && version.written_groups.is_empty();
        version.weight.unwrap_or(if alone { Weight::ONE } else { Weight::ZERO })
    }
}

impl VersionRules {
    /// Whether a request can reach the version by a group or by its name.
    pub(crate) fn takes_chosen_requests(&self) -> bool {
        self.candidate || !self.written_groups.is_empty()
    }
}

fn session_key() -> KeySource {
    KeySource::new(KeyKind::Header, "x-correlation-id")
}

/// The host that equals the app's name, and those whose first label does.
pub(crate) fn default_hosts(app: &str) -> Vec<String> {
    // A name must not turn into a wildcard.
    if app.contains('*') {
        return Vec::new();
    }
    let name = app.to_ascii_lowercase();
    let first_label = (!name.contains('.')).then(|| format!("{name}.*"));
    std::iter::once(name).chain(first_label).collect()
}
