//! Compiled routes: what filters are told, and the reasons behind it that people are shown.

mod document;
mod summary;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use serin_consul::Instance;
use serin_routemap::{App, Endpoint, Settings, Share, Version};

use crate::rules::{Finding, Rules, UpstreamHost, VersionRules};
pub(crate) use summary::log_changes;

/// Successive routes share the apps that did not change.
#[derive(Clone, Default)]
pub(crate) struct Routes {
    pub(crate) apps: BTreeMap<Arc<str>, Arc<AppRoutes>>,
}

pub(crate) struct AppRoutes {
    pub(crate) rules: Arc<Rules>,
    pub(crate) upstream_host: UpstreamHost,
    /// One entry for each version of `rules`.
    pub(crate) members: BTreeMap<String, Arc<Members>>,
    /// Instances that belong to no version.
    pub(crate) unassigned: Arc<[Arc<Instance>]>,
    pub(crate) rejected: Vec<Finding>,
    pub(crate) warnings: Vec<Finding>,
}

/// A version's instances, in order of datacenter, node and service ID.
#[derive(Default)]
pub(crate) struct Members {
    pub(crate) serving: Vec<Member>,
    pub(crate) excluded: Vec<(Arc<Instance>, Exclusion)>,
    pub(crate) endpoints: Arc<[Endpoint]>,
}

pub(crate) struct Member {
    pub(crate) instance: Arc<Instance>,
    pub(crate) port: u16,
    pub(crate) weight: u32,
    pub(crate) resolved: Vec<IpAddr>,
}

/// Why an instance gets no traffic.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Exclusion {
    #[error("a check is critical")]
    Critical,
    #[error("a check warns")]
    Warning,
    #[error("it is in maintenance")]
    Maintenance,
    #[error("gossip finds its node failed or gone")]
    NodeLost,
    #[error("its weight in Consul is 0")]
    NoWeight,
    #[error("its address is neither an IP address nor a host name")]
    BadAddress,
    #[error("its name is being looked up")]
    Resolving,
    #[error("its name does not resolve: {0}")]
    Unresolved(String),
    #[error("its version is not up")]
    VersionDown,
    #[error("it belongs to no version")]
    NoVersion,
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

impl Members {
    pub(crate) fn enough_for(&self, version: &VersionRules) -> bool {
        self.serving.len() >= version.min_healthy.unwrap_or(1).max(1)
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
