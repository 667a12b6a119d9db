//! The table of routing keys. It drives reading, saving, `serin set` and the manual's check.

use std::collections::BTreeMap;
use std::sync::Arc;

use serin_routemap::{Groups, KeySource};

use super::balancing_keys::BalancingRules;
use super::expression::Match;
use super::releases::{Build, Fallback, Releases};
use super::rollout_keys::RolloutSettings;
use super::row::{Affects, Row, key_table};
use super::targeting_keys::{self, Mirror, TargetingRules};
use super::values::{self, BadValue, ScaleMode, UpstreamHost, Weight};

key_table! {
    /// An app's rules, as its keys state them.
    struct Rules {
        /// Whether `--expose-tag` routes the app. The version `all` then takes only tagged instances.
        exposed: bool,
        versions: BTreeMap<String, VersionRules>,
        /// The versions as their keys state them, if `versions` has been adjusted since.
        written_versions: Option<Arc<BTreeMap<String, VersionRules>>>,
        rollout_settings: Arc<RolloutSettings>,
        balancing: BalancingRules,
        targeting: TargetingRules,
    }

    /// A key in an app's folder.
    enum AppKey {
        /// The part of a request that holds the grouping key, which decides the user's version.
        GroupingStrategy => key: KeySource = values::session_key(), Row {
            name: "groupingStrategy",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.key, values::strategy(text)),
            write: |rules| Some(rules.grouping_key()),
        };
        /// Which steps a rollout takes by default.
        ScaleMode => scale_mode: ScaleMode = ScaleMode::Linear, Row {
            name: "scaleMode",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.scale_mode, values::scale_mode(text)),
            write: |rules| (rules.scale_mode == ScaleMode::Exponential).then(|| "exponential".into()),
        };
        /// Whether all traffic to the app is stopped.
        Disabled => disabled: bool = false, Row {
            name: "disabled",
            affects: Affects::Split,
            read: |rules, text| disable(&mut rules.disabled, text),
            write: |rules| flag(rules.disabled),
        };
        /// The app's hosts, sorted. [`Rules::new`] gives the default, which depends on the app's name.
        Hosts => hosts: Vec<String> = Vec::new(), Row {
            name: "hosts",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.hosts, values::hosts(text)),
            // No key value can express `web.*`, so hosts and paths are saved separately.
            write: |_| None,
        };
        /// The app's path prefixes, sorted. The empty one stands for `/`.
        Paths => paths: Vec<String> = vec![String::new()], Row {
            name: "paths",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.paths, values::paths(text)),
            write: |_| None,
        };
        /// Whether the path prefix is removed before a request is forwarded.
        StripPath => strip_path: bool = false, Row {
            name: "stripPath",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.strip_path, values::boolean(text)),
            write: |rules| flag(rules.strip_path),
        };
        /// The datacenters to try, in order, for a version that is not up in this one.
        Failover => failover: Vec<String> = Vec::new(), Row {
            name: "failoverDatacenters",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.failover, values::datacenters(text)),
            write: |rules| Some(rules.failover.join(",")),
        };
        /// The `Host` that instances get. `None` leaves it to `--upstream-host`.
        UpstreamHost => upstream_host: Option<UpstreamHost> = None, Row {
            name: "upstreamHost",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.upstream_host, values::upstream_host(text).map(Some)),
            write: |rules| rules.upstream_host.map(|host| host.word().into()),
        };
        /// The port to use in place of the registered one. `None` leaves it to `--upstream-port`.
        UpstreamPort => upstream_port: Option<super::UpstreamPort> = None, Row {
            name: "upstreamPort",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.upstream_port, values::port(text).map(Some)),
            write: |rules| rules.upstream_port.as_ref().map(ToString::to_string),
        };
        /// Text that goes into the hash, so that changing it picks other users for the canary.
        Salt => salt: String = String::new(), Row {
            name: "hashSalt",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.salt, Ok(text.to_owned())),
            write: |rules| Some(rules.salt.clone()),
        };
        /// The versions that take the traffic while no version with weight is up.
        Fallback => fallback: Option<Fallback> = None, Row {
            name: "fallback",
            affects: Affects::Split,
            read: |rules, text| set(&mut rules.fallback, values::fallback(text).map(Some)),
            write: |rules| rules.fallback.as_ref().map(Fallback::to_string),
        };
        /// Whether a controller releases each new version by itself.
        Releases => releases: Releases = Releases::Manual, Row {
            name: "releases",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.releases, values::releases(text)),
            write: |rules| (rules.releases == Releases::Auto).then(|| "auto".into()),
        };
        /// The tags that the scheduler gives to each new build in turn. `None` stands for `canary`.
        CanaryTags => canary_tags: Option<Vec<String>> = None, Row {
            name: "canaryTags",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.canary_tags, values::names(text).map(Some)),
            write: |rules| rules.canary_tags.as_ref().map(|tags| tags.join(",")),
        };
        /// The rollout step for which filters count requests. A rollout writes this key.
        Rollout => rollout: Option<String> = None, Row {
            name: "serinRollout",
            affects: Affects::Split,
            read: |rules, text| set(&mut rules.rollout, Ok(Some(text.to_owned()))),
            // The rollout will have moved on by the time that saved routes are used.
            write: |_| None,
        };
    }
}

key_table! {
    /// A version's rules, as its keys state them.
    struct VersionRules {
        /// The groups in the form that filters get, without the group `default`.
        groups: Arc<Groups>,
        /// Whether the version has the group `default`.
        default: bool,
        /// Whether the build that `weightFor` or `disabledFor` names has left the version.
        build_has_left: bool,
        /// Whether the version has its weight only because it is a fallback.
        by_fallback: bool,
    }

    /// A key in the folder `versions/<id>/` of an app.
    enum VersionKey {
        /// The version's relative share of the requests that no group claims.
        Weight => weight: Option<Weight> = None, Row {
            name: "weight",
            affects: Affects::Split,
            read: |version, text| set(&mut version.weight, values::weight(text).map(Some)),
            write: |version| version.weight.map(|weight| weight.as_f64().to_string()),
        };
        /// The grouping keys that the version takes, as they were written.
        Groups => written_groups: Arc<[String]> = Arc::default(), Row {
            name: "groups",
            affects: Affects::Split,
            // All of an app's lists share one budget and one cache, so `Reader::groups` reads them.
            read: |_, _| Ok(()),
            write: |version| Some(version.written_groups.join(",")),
        };
        /// Whether all traffic to the version is stopped.
        Disabled => disabled: bool = false, Row {
            name: "disabled",
            affects: Affects::Split,
            read: |version, text| disable(&mut version.disabled, text),
            // This is saved even when it is false, since a version exists only by its keys.
            write: |version| Some(version.disabled.to_string()),
        };
        /// The expression that picks requests for the version, whatever its weight.
        Match => rule: Option<Arc<Match>> = None, Row {
            name: "match",
            affects: Affects::Version,
            read: |version, text| set(&mut version.rule, Match::parse(text).map(|it| Some(it.into()))),
            write: |version| version.rule.as_ref().map(|rule| rule.text.clone()),
        };
        /// The lane that the version's requests carry, and whose requests it takes.
        Lane => lane: Option<String> = None, Row {
            name: "lane",
            affects: Affects::Version,
            read: |version, text| set(&mut version.lane, targeting_keys::lane(text).map(Some)),
            write: |version| version.lane.clone(),
        };
        /// The part of the app's requests that is copied to the version.
        Mirror => mirror: Option<Mirror> = None, Row {
            name: "mirror",
            affects: Affects::Version,
            read: |version, text| set(&mut version.mirror, Mirror::parse(text)),
            write: |version| version.mirror.as_ref().map(Mirror::to_string),
        };
        /// Whether a request may ask for the version by name.
        Candidate => candidate: bool = false, Row {
            name: "feature_candidate",
            affects: Affects::Version,
            read: |version, text| set(&mut version.candidate, values::boolean(text)),
            write: |version| flag(version.candidate),
        };
        /// How many healthy instances the version needs to be up.
        MinHealthy => min_healthy: Option<usize> = None, Row {
            name: "minHealthy",
            affects: Affects::Version,
            read: |version, text| set(&mut version.min_healthy, values::count(text).map(Some)),
            write: |version| version.min_healthy.map(|count| count.to_string()),
        };
        /// The build that the version's weight is meant for. A rollout writes this key.
        WeightFor => weight_for: Option<Build> = None, Row {
            name: "weightFor",
            affects: Affects::Version,
            read: |version, text| set(&mut version.weight_for, values::build(text).map(Some)),
            write: |version| version.weight_for.as_ref().map(Build::to_string),
        };
        /// The build that the version's `disabled` is meant for. A rollback writes this key.
        DisabledFor => disabled_for: Option<Build> = None, Row {
            name: "disabledFor",
            affects: Affects::Version,
            read: |version, text| set(&mut version.disabled_for, values::build(text).map(Some)),
            write: |version| version.disabled_for.as_ref().map(Build::to_string),
        };
    }
}

impl VersionKey {
    /// Each key that can be meant for one build, with the key that names the build.
    pub(crate) const FOR_BUILDS: [(Self, Self); 2] =
        [(Self::Weight, Self::WeightFor), (Self::Disabled, Self::DisabledFor)];

    /// Returns the key's path below the app's folder, such as `versions/v2/weight`.
    pub fn of(self, version: &str) -> String {
        format!("versions/{version}/{}", self.name())
    }
}

/// Returns the version id and the key's name, if `path` is in a version's folder.
pub(crate) fn split_version_path(path: &str) -> Option<(&str, &str)> {
    let (_, rest) = path.split_once('/').filter(|(it, _)| it.eq_ignore_ascii_case("versions"))?;
    // A service ID may hold slashes, so the id runs to the last one.
    rest.rsplit_once('/')
}

/// Returns the same text for every spelling of a key. Only a version's id has case.
pub(crate) fn folded(path: &str) -> String {
    match split_version_path(path) {
        Some((id, name)) => format!("versions/{id}/{}", name.trim().to_ascii_lowercase()),
        None => path.trim().to_ascii_lowercase(),
    }
}

/// Returns what a change to the key at `path` affects. An unknown key affects the version or app
/// whose folder it is in.
pub(crate) fn affected_by(path: &str) -> Affects {
    match split_version_path(path) {
        Some((_, name)) => VersionKey::named(name).map_or(Affects::Version, VersionKey::affects),
        None => AppKey::named(path).map_or(Affects::App, AppKey::affects),
    }
}

pub(super) fn set<T>(field: &mut T, value: Result<T, BadValue>) -> Result<(), BadValue> {
    value.map(|value| *field = value)
}

/// Reads a `disabled` key. If two spellings of the key disagree, the one that disables wins.
fn disable(disabled: &mut bool, text: &str) -> Result<(), BadValue> {
    values::boolean(text).map(|value| *disabled |= value)
}

pub(super) fn flag(is_set: bool) -> Option<String> {
    is_set.then(|| "true".to_owned())
}
