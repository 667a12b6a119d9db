//! An app's rules, as its keys state them.

mod across;
mod amend;
mod client_ip;
mod findings;
mod groups;
mod keys;
mod limits;
mod pattern;
mod reading;
mod row;
#[cfg(test)]
mod tests;
mod values;
mod writing;

use serde::{Deserialize, Serialize};

pub use groups::write as write_groups;
pub(crate) use keys::affected_by;
pub use keys::{AppKey, Rules, VersionKey, VersionRules};
pub(crate) use reading::read_again;
pub use reading::{Keys, Reading, read};
pub(crate) use row::Affects;
pub use values::{ScaleMode, UpstreamHost, Weight};

/// The version that takes the instances which no other version claims.
pub(crate) const CATCH_ALL: &str = "all";

/// A problem with a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The full key, as Consul has it.
    pub key: String,
    pub cause: String,
}

impl Rules {
    fn new(app: &str) -> Self {
        Self { hosts: default_hosts(app), ..Self::default() }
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

    /// Returns the effective weight. A sole version with no groups defaults to 1, others to 0.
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

/// Returns the hosts that match the app's name, either whole or as the first label.
pub(crate) fn default_hosts(app: &str) -> Vec<String> {
    // A name must not turn into a wildcard.
    if app.contains('*') {
        return Vec::new();
    }
    let name = app.to_ascii_lowercase();
    let first_label = (!name.contains('.')).then(|| format!("{name}.*"));
    std::iter::once(name).chain(first_label).collect()
}
