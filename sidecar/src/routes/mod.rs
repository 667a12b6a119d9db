//! Compiled routes: what filters are told, and the reasons behind it that people are shown.

mod document;
mod members;
mod summary;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serin_consul::Instance;
use serin_routemap::feed::MapId;
use serin_routemap::{App, Settings, Share, Version};

use crate::clock;
use crate::rules::{Finding, Rules, UpstreamHost, VersionRules};
pub(crate) use members::{Address, Exclusion, Member, Members, identity};
pub(crate) use summary::log_changes;

/// Successive routes share the apps that did not change.
#[derive(Clone, Default)]
pub(crate) struct Routes {
    pub(crate) apps: BTreeMap<Arc<str>, Arc<AppRoutes>>,
    /// While they are an earlier run's, the map that they were then.
    pub(crate) saved_as: Option<MapId>,
}

#[derive(Clone)]
pub(crate) struct AppRoutes {
    pub(crate) rules: Arc<Rules>,
    pub(crate) origin: Origin,
    pub(crate) upstream_host: UpstreamHost,
    /// One entry for each version of `rules`.
    pub(crate) members: BTreeMap<String, Arc<Members>>,
    /// Instances that belong to no version.
    pub(crate) unassigned: Arc<[Arc<Instance>]>,
    pub(crate) rejected: Vec<Finding>,
    pub(crate) warnings: Vec<Finding>,
    pub(crate) hold: Option<Hold>,
}

/// What makes a service an app.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    Keys,
    Tag,
}

/// Why an app's routes are not what Consul now says.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub(crate) kind: HoldKind,
    pub(crate) cause: String,
    #[serde(with = "clock::rfc3339")]
    pub(crate) since: SystemTime,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HoldKind {
    /// Nothing would be left to serve it.
    Collapse,
    /// It would not be routed at all.
    Removal,
}

/// One version, with all that is known of it.
pub(crate) struct VersionRoutes<'a> {
    pub(crate) id: &'a str,
    pub(crate) rules: &'a VersionRules,
    pub(crate) members: &'a Members,
    pub(crate) share: Share,
}

/// An app's name, with its routes before and after.
pub(crate) type AppDifference<'a> = (&'a str, Option<&'a AppRoutes>, Option<&'a AppRoutes>);

impl Routes {
    /// The apps that were removed, added or compiled again since `old`.
    pub(crate) fn since<'a>(&'a self, old: &'a Self) -> Vec<AppDifference<'a>> {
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
    pub(crate) fn versions(&self) -> impl Iterator<Item = VersionRoutes<'_>> {
        self.rules.versions.iter().zip(self.members.values()).map(|((id, rules), members)| {
            let share = Share {
                weight: self.rules.weight_of(rules).billionths(),
                up: !self.rules.disabled && !rules.disabled && members.enough_for(rules),
                candidate: rules.candidate,
                default: rules.default,
            };
            VersionRoutes { id, rules, members, share }
        })
    }

    /// The part, from 0 to 1, that the version takes of the traffic that no group claims.
    pub(crate) fn part_of(&self, version: &VersionRoutes) -> f64 {
        let up = || self.versions().map(|version| version.share).filter(|share| share.up);
        if !version.share.up {
            0.0
        } else if up().any(|share| share.default) {
            f64::from(version.share.default)
        } else {
            version.share.weight as f64
                / up().map(|share| share.weight as f64).sum::<f64>().max(1.0)
        }
    }

    /// What filters are told.
    pub(crate) fn to_app(&self) -> App {
        let rules = &self.rules;
        let settings = Settings {
            hosts: rules.hosts.clone(),
            paths: rules.paths.clone(),
            strip_path: rules.strip_path,
            key: rules.key.clone(),
            salt: rules.salt.clone(),
            disabled: rules.disabled,
            rewrite_host: self.upstream_host == UpstreamHost::Address,
            ..Settings::default()
        };
        let version = |version: VersionRoutes| {
            let (groups, endpoints) =
                (version.rules.groups.clone(), version.members.endpoints.clone());
            (version.id.to_owned(), Version { share: version.share, groups, endpoints })
        };
        App { settings, versions: self.versions().map(version).collect() }
    }
}
