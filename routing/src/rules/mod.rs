//! An app's rules, as its keys state them.

mod across;
mod amend;
mod balancing_keys;
mod client_ip;
mod expression;
mod findings;
mod groups;
mod keys;
mod limits;
mod pattern;
mod port;
mod reading;
mod releases;
mod rollout_keys;
mod row;
mod steps;
mod targeting_keys;
#[cfg(test)]
mod tests;
pub mod values;
mod writing;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serin_routemap::feed::Feature;

pub use balancing_keys::{BalancingKey, BalancingRules};
pub use expression::Match;
pub use groups::write as write_groups;
pub use keys::{AppKey, Rules, VersionKey, VersionRules};
pub(crate) use keys::{affected_by, folded, split_version_path};
pub use port::UpstreamPort;
pub(crate) use reading::read_again;
pub use reading::{Keys, Reading, read};
pub use releases::{Build, Fallback, Releases};
pub use rollout_keys::{RolloutKey, RolloutSettings};
pub(crate) use row::Affects;
pub use steps::{BadSteps, Steps};
pub use targeting_keys::{Mirror, TargetingKey, TargetingRules};
pub use values::{ScaleMode, UpstreamHost, Weight};

/// The version that takes the instances which no other version claims.
pub const CATCH_ALL: &str = "all";

const SHOWN_BYTES: usize = 200;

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

    /// Returns those of the versions that are `up` which take the traffic by fallback.
    pub(crate) fn fallback_among(&self, mut up: BTreeSet<String>) -> BTreeSet<String> {
        match &self.fallback {
            Some(Fallback::Any) => {}
            Some(Fallback::Versions(ids)) if ids.iter().any(|id| up.contains(id)) => {
                up.retain(|id| ids.contains(id));
            }
            _ if self.releases == Releases::Auto => {}
            _ => up.clear(),
        }
        up
    }

    /// Returns the tags that the scheduler gives to each new build in turn.
    pub fn canary_tags(&self) -> impl Iterator<Item = &str> {
        let written = self.canary_tags.iter().flatten().map(String::as_str);
        written.chain(self.canary_tags.is_none().then_some("canary"))
    }

    /// Returns the effective weight. A sole version that claims none defaults to 1, others to 0.
    pub fn weight_of(&self, version: &VersionRules) -> Weight {
        let alone = self.versions.len() == 1 && !version.claims_requests();
        version.weight.unwrap_or(if alone { Weight::ONE } else { Weight::ZERO })
    }
}

impl VersionRules {
    /// Whether a request can reach the version other than by its weight.
    pub fn takes_chosen_requests(&self) -> bool {
        self.candidate || self.lane.is_some() || self.claims_requests()
    }

    /// Whether the version has groups, a `match` or a `mirror`.
    pub fn claims_requests(&self) -> bool {
        !self.written_groups.is_empty() || self.rule.is_some() || self.mirror.is_some()
    }
}

/// Returns the value of the key at `path` as a log or a history may show it. A key that serin does
/// not know may hold a secret, and so may the URL of a gate.
pub fn shown_value(path: &str, value: &[u8]) -> String {
    let is_public = match split_version_path(path) {
        Some((_, name)) => VersionKey::named(name).is_some(),
        None => {
            AppKey::named(path).is_some()
                || BalancingKey::named(path).is_some()
                || TargetingKey::named(path).is_some()
                || RolloutKey::named(path).is_some_and(|key| key != RolloutKey::Gate)
        }
    };
    let text = String::from_utf8_lossy(value);
    match serin_util::text::trim_all(&text) {
        _ if !is_public => "(not shown)".to_owned(),
        text if text.len() > SHOWN_BYTES => {
            format!("{}...", &text[..text.floor_char_boundary(SHOWN_BYTES)])
        }
        text => text.to_owned(),
    }
}

/// Whether only rollouts write the key at `path`, to keep track of their own work.
pub fn is_internal(path: &str) -> bool {
    match split_version_path(path) {
        Some((_, name)) => {
            VersionKey::FOR_BUILDS.iter().any(|(_, key)| VersionKey::named(name) == Some(*key))
        }
        None => AppKey::named(path) == Some(AppKey::Rollout),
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

/// Returns the name of the key that a proxy without the feature cannot honour.
pub fn key_needing(feature: Feature) -> Option<&'static str> {
    Some(match feature {
        Feature::Balance => BalancingKey::Balance.name(),
        Feature::SlowStart => BalancingKey::SlowStart.name(),
        Feature::Timeout => BalancingKey::Timeout.name(),
        Feature::Retries => BalancingKey::Retries.name(),
        Feature::RetryOn => BalancingKey::RetryOn.name(),
        Feature::MaxRequests => BalancingKey::MaxRequests.name(),
        Feature::UpstreamProtocol => BalancingKey::UpstreamProtocol.name(),
        Feature::UpstreamTls => BalancingKey::UpstreamTls.name(),
        Feature::PreferZone => BalancingKey::PreferZone.name(),
        Feature::Match => VersionKey::Match.name(),
        Feature::TrustedSources => TargetingKey::TrustedSources.name(),
        Feature::SetCookie => TargetingKey::SetCookie.name(),
        Feature::Lane => VersionKey::Lane.name(),
        Feature::Mirror | Feature::MirrorTransport => VersionKey::Mirror.name(),
        Feature::VersionHeader => TargetingKey::VersionHeader.name(),
        Feature::RewritePath => TargetingKey::RewritePath.name(),
        Feature::PathWildcard => AppKey::Paths.name(),
        _ => return None,
    })
}
