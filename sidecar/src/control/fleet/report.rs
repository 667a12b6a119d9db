//! The report that each sidecar keeps in Consul. It does not track the health of instances.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serin_consul::KvEntry;
use serin_routing::routes::{Revision, Unapplied};
use serin_routing::text::count;
use wildmatch::WildMatch;

use super::revisions::Revisions;

/// The format version. Raise it only for a change that an older reader would misread.
pub(super) const FORMAT: u32 = 1;

/// This limit and the next keep a report well under Consul's limit on the size of a value.
pub(super) const MAX_APPS_LISTED: usize = 500;
pub(super) const MAX_WORKERS_LISTED: usize = 50;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub(super) format: u32,
    /// The sidecar's name. It survives a restart, so two reports may share it for a while.
    pub(crate) name: String,
    pub(crate) version: String,
    pub(super) prefix: String,
    /// The globs of the sidecar's `--apps`.
    pub(super) apps: Vec<String>,
    /// Whether `keys` covers only the keys of those apps. Release 0.1.0 reads all keys.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) only_own_keys: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) expose_tag: Option<String>,
    #[serde(default)]
    pub(super) route_tags: serin_routing::compile::RouteTags,
    /// Whether the sidecar runs with `--controller`.
    pub(super) controller: bool,
    /// The revision of the keys that the routes follow, or `None` while the sidecar starts.
    pub(crate) keys: Option<Revision>,
    /// The apps whose routes do not follow that revision, each with the reason.
    pub(super) unapplied: BTreeMap<String, Unapplied>,
    pub(super) held: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) by_fallback: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) overridden: Vec<String>,
    /// Whether `unapplied` was cut off at `MAX_APPS_LISTED`.
    pub(super) abridged: bool,
    pub(super) stale: Option<String>,
    pub(crate) workers: usize,
    /// The proxy workers that have not applied that revision.
    pub(super) behind: Vec<String>,
}

/// A change to one app's keys that a caller waits for.
pub(crate) struct Goal<'a> {
    pub(crate) app: &'a str,
    pub(crate) index: u64,
    /// Whether the change only disables. Such a change applies despite a hold or a bad value.
    pub(crate) only_disables: bool,
    /// The revisions from before a deletion, which raises no index.
    pub(crate) outdated: Option<&'a Revisions>,
}

/// Why a sidecar's proxies may not route as Consul says.
#[derive(Debug, PartialEq)]
pub(crate) enum Lag {
    Unreadable,
    Starting,
    OtherKeys,
    Stale(String),
    Unapplied(String, Unapplied),
    ByFallback(String),
    Abridged,
    Workers(Vec<String>),
    Silent,
    /// The sidecar vanished. The value is its presence key.
    Vanished(String),
}

impl Report {
    /// Returns the report of a sidecar that has applied the keys up to `index`.
    #[cfg(test)]
    pub(crate) fn sample(name: &str, index: u64) -> Self {
        Self {
            format: FORMAT,
            name: name.into(),
            keys: Some(Revision { index, count: 1 }),
            ..Self::default()
        }
    }

    /// Returns the reports in `folder` that concern `prefix`, by sidecar id.
    pub(super) fn all(entries: &[KvEntry], folder: &str, prefix: &str) -> BTreeMap<String, Self> {
        let reports = entries.iter().filter_map(|entry| {
            let id =
                entry.key.strip_prefix(folder).filter(|id| !id.is_empty() && !id.contains('/'))?;
            // An unreadable report is kept, since its sidecar may still have live proxies.
            let unreadable =
                || Self { name: id.to_owned(), prefix: prefix.to_owned(), ..Self::default() };
            Some((
                id.to_owned(),
                serde_json::from_slice(&entry.value).unwrap_or_else(|_| unreadable()),
            ))
        });
        reports.filter(|(_, report): &(_, Self)| report.prefix == prefix).collect()
    }

    pub(crate) fn routes(&self, app: &str) -> bool {
        routes(&self.apps, app)
    }

    /// Returns why this sidecar has not reached the goal, or `None` if it has.
    pub(crate) fn lag(&self, goal: &Goal) -> Option<Lag> {
        let unapplied = self.unapplied.get(goal.app);
        let outdated = goal.outdated.map(|it| it.for_sidecar(self));
        match self.keys {
            _ if self.format != FORMAT => Some(Lag::Unreadable),
            None => Some(Lag::Starting),
            Some(keys) if keys.index < goal.index || outdated == Some(keys) => {
                Some(self.stale.clone().map_or(Lag::OtherKeys, Lag::Stale))
            }
            _ if !self.behind.is_empty() => Some(Lag::Workers(self.behind.clone())),
            _ if goal.only_disables => None,
            _ if self.abridged && unapplied.is_none() => Some(Lag::Abridged),
            _ => unapplied.map(|why| Lag::Unapplied(goal.app.to_owned(), *why)),
        }
    }

    /// Returns every way in which this sidecar differs from the keys in Consul.
    pub(super) fn disagreements(&self, current: &Revisions) -> Vec<Lag> {
        let overall = match self.keys {
            _ if self.format != FORMAT => Some(Lag::Unreadable),
            None => Some(Lag::Starting),
            Some(keys) => (keys != current.for_sidecar(self)).then_some(Lag::OtherKeys),
        };
        let held = self.held.iter().map(|app| (app, &Unapplied::Held));
        let overridden = self.overridden.iter().map(|app| (app, &Unapplied::Overridden));
        let by_fallback = self.by_fallback.iter().cloned().map(Lag::ByFallback);
        let apps: BTreeMap<_, _> = self.unapplied.iter().chain(held).chain(overridden).collect();
        let apps = apps.into_iter().map(|(app, why)| Lag::Unapplied(app.clone(), *why));
        let workers = (!self.behind.is_empty()).then(|| Lag::Workers(self.behind.clone()));
        let stale = self.stale.clone().map(Lag::Stale);
        overall.into_iter().chain(stale).chain(workers).chain(apps).chain(by_fallback).collect()
    }

    pub(super) fn holds(&self) -> impl Iterator<Item = &String> {
        let of_rules = self.unapplied.iter().filter(|(_, why)| **why == Unapplied::Held);
        of_rules.map(|(app, _)| app).chain(&self.held)
    }
}

/// Returns whether a sidecar with these `--apps` globs routes the app.
pub(super) fn routes(globs: &[String], app: &str) -> bool {
    globs.is_empty() || globs.iter().any(|glob| WildMatch::new(glob).matches(app))
}

impl fmt::Display for Lag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable => {
                write!(f, "its report cannot be read; it may be from a newer serin")
            }
            Self::Starting => write!(f, "it is starting"),
            Self::OtherKeys => write!(f, "it has not read the latest keys"),
            Self::Stale(cause) => write!(f, "it is stale: {cause}"),
            Self::Unapplied(app, Unapplied::Held) => write!(f, "it holds {app:?}"),
            Self::Unapplied(app, Unapplied::Rejected) => write!(f, "it rejects a key of {app:?}"),
            Self::Unapplied(app, Unapplied::Pending) => {
                write!(f, "it has yet to read the instances of {app:?}")
            }
            Self::Unapplied(app, Unapplied::Unsupported) => {
                write!(f, "a proxy's filter is too old for a key of {app:?}")
            }
            Self::Unapplied(app, Unapplied::Overridden) => {
                write!(f, "it has an override of {app:?}")
            }
            Self::ByFallback(app) => write!(f, "it serves {app:?} by fallback"),
            Self::Abridged => write!(f, "it holds or rejects too many apps to say which"),
            Self::Workers(ids) => {
                write!(f, "{} behind: {}", count(ids.len(), "proxy worker"), ids.join(", "))
            }
            Self::Silent => {
                write!(f, "it stopped reporting; any proxies it had keep their old routes")
            }
            Self::Vanished(key) => write!(
                f,
                "it stopped reporting without a clean stop, so its proxies may keep their old \
                 routes; if they are gone, run `consul kv delete {key}`"
            ),
        }
    }
}
