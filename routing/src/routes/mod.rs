//! Compiled routes: what is sent to filters, and the explanations that operators see.

mod backends;
mod changes;
mod document;
mod overrides;
mod state;
mod summary;
mod targeting;
mod unserved;
mod zone;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serin_consul::{Instance, KvEntry};
use serin_routemap::feed::{Balancing, Feature, MapId};
use serin_routemap::{App, Endpoint, Settings, Share, Version};
use serin_util::host_port;

use crate::rules::{Finding, Keys, Rules, UpstreamHost, VersionRules, Weight};
pub use backends::{
    Address, Backend, Backends, Exclusion, WEIGHT_SCALE, has_tag, identity, meta_version,
};
pub use changes::{Change, Level, Values};
pub use overrides::Override;
pub use state::State;
pub use unserved::Unserved;

/// The routes of all apps. Successive values share the apps that did not change.
#[derive(Clone, Default)]
pub struct Routes {
    pub apps: BTreeMap<Arc<str>, Arc<AppRoutes>>,
    /// The id that the map had in an earlier run, while these routes come from that run.
    pub saved_as: Option<MapId>,
    /// Whether the routes come only from a filter, and not from the source or the data folder.
    pub from_filter: bool,
    /// The latest map of an earlier run that has been taken into account.
    pub earlier: Option<MapId>,
    /// Whether this run has never routed an app, and no operator has accepted that.
    pub doubtfully_empty: bool,
    /// The prefix of the routing keys.
    pub prefix: Arc<str>,
    /// The revision of the keys behind these routes, once Consul has answered.
    pub keys: Option<Revision>,
    /// The apps that are defined but still waiting for their instances.
    pub pending: Vec<String>,
}

/// An identifier for one state of the routing keys.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// The index of the latest write to a key. Consul's own index also changes for other reasons.
    pub index: u64,
    /// The number of keys, which reveals a deletion that leaves `index` unchanged.
    pub count: usize,
}

impl Revision {
    pub fn of(entries: &[KvEntry]) -> Self {
        let index = entries.iter().map(|entry| entry.modify_index).max();
        Self { index: index.unwrap_or(0), count: entries.len() }
    }
}

/// Why an app is not routed by the rules that its keys state.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unapplied {
    Rejected,
    Held,
    /// A proxy's filter does not understand one of the app's rules.
    Unsupported,
    Overridden,
    #[serde(other)]
    Pending,
}

#[derive(Clone)]
pub struct AppRoutes {
    pub rules: Arc<Rules>,
    pub origin: Origin,
    pub upstream_host: UpstreamHost,
    /// The zone in which the traffic is to stay, if the app has `preferZone` and the sidecar a zone.
    pub zone: Option<Arc<str>>,
    /// The backends of each version, with one entry for every version in `rules`.
    pub backends: BTreeMap<String, Arc<Backends>>,
    /// The backends of the versions that have no keys, and are known only by their meta.
    pub keyless: Arc<BTreeMap<String, Arc<Backends>>>,
    /// The app's keys, or `None` if Consul has not given them in this run.
    pub(crate) keys: Option<Arc<Keys>>,
    /// Since when the app is served by fallback, if it is.
    pub fallback_since: Option<SystemTime>,
    /// The override in force, and the routes that the app would have without it.
    pub overridden: Option<(Arc<Override>, Arc<Self>)>,
    /// The instances that belong to no version with keys.
    pub unassigned: Arc<[Arc<Instance>]>,
    pub rejected: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// Warnings about healthy instances that get no traffic, each naming the key to set.
    pub stranded: Vec<Finding>,
    pub hold: Option<Hold>,
    pub unapplied: Option<Unapplied>,
}

/// What makes a service an app.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Keys,
    Tag,
}

/// A hold, which keeps an app's previous routes in place of what Consul now says.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hold {
    pub kind: HoldKind,
    pub cause: String,
    #[serde(with = "crate::rfc3339")]
    pub since: SystemTime,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldKind {
    /// The change would leave nothing to serve the app.
    Collapse,
    /// The change would remove the app.
    Removal,
}

/// One version's rules, backends and share of the traffic.
pub struct VersionRoutes<'a> {
    pub id: &'a str,
    pub rules: &'a VersionRules,
    pub backends: &'a Backends,
    pub share: Share,
    /// The version's fraction, from 0 to 1, of the traffic that no group claims.
    pub part: f64,
}

impl VersionRoutes<'_> {
    /// Returns the effective weight, in the unit in which it is written.
    pub fn weight(&self) -> f64 {
        self.share.weight as f64 / Weight::ONE.billionths() as f64
    }
}

/// An app's name, with its routes before and after.
pub(crate) type AppDifference<'a> = (&'a str, Option<&'a AppRoutes>, Option<&'a AppRoutes>);

impl Routes {
    pub fn has_version(&self, app: &str, version: &str) -> bool {
        self.apps.get(app).is_some_and(|app| app.backends.contains_key(version))
    }

    pub fn only(&self, app: &str) -> Self {
        let found = self.apps.get_key_value(app).map(|(name, app)| (name.clone(), app.clone()));
        Self { apps: found.into_iter().collect(), ..Self::default() }
    }

    pub fn unapplied(&self) -> impl Iterator<Item = (&str, Unapplied)> {
        let routed = self.apps.iter().filter_map(|(name, app)| Some((&**name, app.unapplied?)));
        routed.chain(self.pending.iter().map(|name| (name.as_str(), Unapplied::Pending)))
    }

    /// Returns the apps that were removed, added or compiled again since `old`.
    pub fn since<'a>(&'a self, old: &'a Self) -> Vec<AppDifference<'a>> {
        let mut differences = Vec::new();
        let mut before = old.apps.iter().peekable();
        for (name, app) in &self.apps {
            while let Some((name, gone)) = before.next_if(|(old, _)| *old < name) {
                differences.push((&**name, Some(&**gone), None));
            }
            let old = before.next_if(|(old, _)| *old == name).map(|(_, old)| old);
            if !old.is_some_and(|old| Arc::ptr_eq(old, app)) {
                differences.push((&**name, old.map(|old| &**old), Some(&**app)));
            }
        }
        differences.extend(before.map(|(name, gone)| (&**name, Some(&**gone), None)));
        differences
    }
}

impl AppRoutes {
    /// Rebuilds an earlier run's routes, of which only the rules and the instances are known.
    pub fn restored(
        rules: Rules,
        origin: Origin,
        backends: BTreeMap<String, Arc<Backends>>,
        hold: Option<Hold>,
    ) -> Self {
        Self {
            rules: Arc::new(rules),
            origin,
            upstream_host: UpstreamHost::default(),
            zone: None,
            backends,
            keyless: Arc::default(),
            keys: None,
            fallback_since: None,
            overridden: None,
            unassigned: Arc::default(),
            rejected: Vec::new(),
            warnings: Vec::new(),
            stranded: Vec::new(),
            hold,
            unapplied: None,
        }
    }

    pub fn versions(&self) -> impl Iterator<Item = VersionRoutes<'_>> {
        let all = self.rules.versions.iter().zip(self.backends.values());
        let all = all.map(|((id, rules), backends)| {
            let share = Share {
                weight: self.rules.weight_of(rules).billionths(),
                up: !self.rules.disabled && !rules.disabled && backends.enough_for(rules),
                candidate: rules.candidate,
                default: rules.default,
            };
            VersionRoutes { id, rules, backends, share, part: 0.0 }
        });
        let up = all.clone().map(|version| version.share).filter(|share| share.up);
        let has_default = up.clone().any(|share| share.default);
        let total = up.map(|share| share.weight as f64).sum::<f64>().max(1.0);
        all.map(move |version| {
            let part = match version.share {
                Share { up: false, .. } => 0.0,
                Share { default, .. } if has_default => f64::from(default),
                Share { weight, .. } => weight as f64 / total,
            };
            VersionRoutes { part, ..version }
        })
    }

    /// Returns the versions that have keys, and then those that have none.
    pub fn all_versions(&self) -> impl Iterator<Item = VersionRoutes<'_>> {
        static NO_KEYS: LazyLock<VersionRules> = LazyLock::new(VersionRules::default);
        let keyless = self.keyless.iter().filter(|(id, _)| !self.backends.contains_key(*id));
        self.versions().chain(keyless.map(|(id, backends)| {
            let up = !self.rules.disabled && backends.enough_for(&NO_KEYS);
            let share = Share { up, ..Share::default() };
            VersionRoutes { id, rules: &NO_KEYS, backends, share, part: 0.0 }
        }))
    }

    pub fn version(&self, id: &str) -> Option<VersionRoutes<'_>> {
        self.all_versions().find(|version| version.id == id)
    }

    /// Returns the versions that are serving by fallback.
    pub fn fallback_versions(&self) -> Vec<&str> {
        let used = self.versions().filter(|it| it.rules.by_fallback && it.part > 0.0);
        used.map(|version| version.id).collect()
    }

    /// Returns the versions that would serve by fallback if no version with weight were up.
    pub fn fallback_candidates(&self) -> BTreeSet<String> {
        let up = self.all_versions().filter(|version| version.share.up);
        self.rules.fallback_among(up.map(|version| version.id.to_owned()).collect())
    }

    /// Returns the routes as they would be with no override. Only those are saved.
    pub fn without_override(&self) -> &Self {
        self.overridden.as_ref().map_or(self, |(_, routes)| routes)
    }

    /// Returns what a filter must understand to route the app as its keys say.
    pub fn needs(&self, name: &str) -> impl Iterator<Item = Feature> + use<> {
        let zone = self.zone.as_ref().map(|_| Feature::PreferZone);
        let balancing = self.rules.balancing.for_filters(name).needs().chain(zone);
        let key = self.rules.key.kind().into();
        std::iter::once(key).chain(balancing).chain(self.rules.targeting_needs())
    }

    /// Returns a version's endpoints, each with the name that may replace a request's `Host`.
    pub fn endpoints_of(&self, backends: &Backends) -> Arc<[Endpoint]> {
        if self.upstream_host != UpstreamHost::AddressAndPort {
            return backends.endpoints.clone();
        }
        let with_port = |endpoint: &Endpoint| {
            let port = host_port::split(&endpoint.address).1.unwrap_or_default();
            Endpoint { name: format!("{}:{port}", endpoint.host()), ..endpoint.clone() }
        };
        backends.endpoints.iter().map(with_port).collect()
    }

    /// Returns the app's balancing, in the form that is sent to filters.
    pub fn balancing(&self, name: &str) -> Balancing {
        let mut balancing = self.rules.balancing.for_filters(name);
        if let Some(zone) = &self.zone {
            let preferred =
                self.versions().filter_map(|it| Some((it.id.to_owned(), it.preferred(zone)?)));
            balancing.preferred.extend(preferred);
        }
        balancing
    }

    /// Returns the app in the form that is sent to filters.
    pub fn to_app(&self) -> App {
        // These patterns name every field, so that a new key does not compile until it is handled.
        let Rules {
            key,
            disabled,
            hosts,
            paths,
            strip_path,
            salt,
            rollout,
            scale_mode: _,
            failover: _,
            upstream_host: _,
            upstream_port: _,
            exposed: _,
            fallback: _,
            releases: _,
            canary_tags: _,
            rollout_settings: _,
            balancing: _,
            targeting: _,
            written_versions: _,
            versions: _,
        } = &*self.rules;
        let settings = Settings {
            hosts: hosts.clone(),
            paths: paths.clone(),
            strip_path: *strip_path,
            key: key.clone(),
            salt: salt.clone(),
            disabled: *disabled,
            rewrite_host: self.upstream_host != UpstreamHost::Preserve,
            count_buckets: rollout.is_some(),
        };
        let version = |VersionRoutes { id, rules, backends, share, part: _ }| {
            let VersionRules {
                groups,
                weight: _,
                written_groups: _,
                disabled: _,
                candidate: _,
                rule: _,
                lane: _,
                mirror: _,
                min_healthy: _,
                default: _,
                weight_for: _,
                disabled_for: _,
                build_has_left: _,
                by_fallback: _,
            } = rules;
            let (groups, endpoints) = (groups.clone(), self.endpoints_of(backends));
            (id.to_owned(), Version { share, groups, endpoints })
        };
        App { settings, versions: self.versions().map(version).collect() }
    }
}
