//! Describes what changed from one set of routes to the next.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{AppRoutes, Routes};
use crate::rules::{self, Finding, Keys};

/// The most changed keys that are listed for one app in one change.
const KEYS_LISTED: usize = 20;

#[derive(Clone, Serialize)]
pub struct Change {
    #[serde(with = "crate::rfc3339")]
    pub at: SystemTime,
    pub map: u64,
    pub app: String,
    pub level: Level,
    pub key: Option<String>,
    pub text: String,
    /// The key's values, if this is a change of a key.
    #[serde(flatten)]
    pub values: Option<Values>,
}

/// A key's value before and after a change. `None` stands for a key that does not exist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Values {
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Info,
    Warning,
    Error,
}

impl Change {
    /// Lists each new finding, each change of a hold, and each app whose routes changed. The first
    /// routes do not count as a change of routes.
    pub fn between(old: Option<&Routes>, new: &Routes, map: u64, at: SystemTime) -> Vec<Self> {
        let mut changes = Vec::new();
        for (app, before, after) in new.since(old.unwrap_or(&Routes::default())) {
            let change = |level, key, text, values| Self {
                at,
                map,
                app: app.to_owned(),
                level,
                key,
                text,
                values,
            };
            let [old_keys, new_keys] = [before, after].map(|routes| routes?.keys.as_ref());
            let keys = old_keys.zip(new_keys).filter(|(old, new)| !Arc::ptr_eq(old, new));
            for (path, values) in keys.into_iter().flat_map(|(old, new)| changed_keys(old, new)) {
                let key = format!("{}{app}/{path}", new.prefix);
                changes.push(change(Level::Info, Some(key), values.to_string(), Some(values)));
            }
            let mut tell = |level, key: Option<&String>, text| {
                changes.push(change(level, key.cloned(), text, None));
            };
            let Some(after) = after else {
                tell(Level::Info, None, "no longer routed".to_owned());
                continue;
            };
            for Finding { key, cause } in fresh(before, after, |routes| &routes.rejected) {
                tell(Level::Error, Some(key), format!("rejected: {cause}"));
            }
            for Finding { key, cause } in fresh(before, after, |routes| &routes.warnings) {
                tell(Level::Warning, Some(key), cause.clone());
            }
            // This is reported once per key, since the instances named change with their health.
            for Finding { key, cause } in &after.stranded {
                if before.is_none_or(|old| old.stranded.iter().all(|it| it.key != *key)) {
                    tell(Level::Warning, Some(key), cause.clone());
                }
            }
            match (before.and_then(AppRoutes::unserved), after.unserved()) {
                (old, Some(new)) if old.as_ref().is_none_or(|old| old.reason != new.reason) => {
                    tell(
                        Level::Warning,
                        None,
                        format!("unserved: requests get 503: {}", new.cause),
                    );
                }
                (Some(_), None) => tell(Level::Info, None, "it is served again".to_owned()),
                _ => {}
            }
            let held = |routes: &AppRoutes| routes.hold.as_ref().map(|hold| hold.cause.clone());
            match (before.and_then(held), held(after)) {
                (old, Some(cause)) if old.as_ref() != Some(&cause) => {
                    let way_out = "its last working routes stay; `serin accept APP` ends the hold";
                    tell(Level::Warning, None, format!("held: {cause}; {way_out}"));
                }
                (Some(_), None) => tell(Level::Info, None, "the hold has ended".to_owned()),
                _ => {}
            }
            let fallback = |routes: &AppRoutes| routes.fallback_versions().join(", ");
            match (before.map(fallback).unwrap_or_default(), fallback(after)) {
                (old, new) if old == new => {}
                (_, new) if new.is_empty() => {
                    tell(Level::Info, None, "the fallback has ended".to_owned())
                }
                (_, new) => {
                    let text = format!("fallback: no version with weight is up, so {new} serves");
                    tell(Level::Warning, None, text);
                }
            }
            let overridden = |routes: &AppRoutes| Some(routes.overridden.clone()?.0);
            match (before.and_then(overridden), overridden(after)) {
                (old, new) if old == new => {}
                (_, Some(new)) => tell(Level::Warning, None, format!("override: {new}")),
                (_, None) => tell(Level::Info, None, "the override has ended".to_owned()),
            }
            let summary = after.summary();
            let differs =
                |before: &AppRoutes| before.rules != after.rules || before.summary() != summary;
            if old.is_some() && before.is_none_or(differs) {
                tell(Level::Info, None, format!("routes: {summary}"));
            }
        }
        changes
    }
}

impl Values {
    pub fn of(path: &str, old: Option<&[u8]>, new: Option<&[u8]>) -> Self {
        let shown = |value| rules::shown_value(path, value);
        Self { old: old.map(shown), new: new.map(shown) }
    }
}

impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [old, new] = [&self.old, &self.new]
            .map(|value| value.as_ref().map_or("absent".to_owned(), |text| format!("{text:?}")));
        write!(f, "{old} -> {new}")
    }
}

fn changed_keys<'a>(old: &'a Keys, new: &'a Keys) -> impl Iterator<Item = (&'a String, Values)> {
    let paths = new.keys().chain(old.keys().filter(|path| !new.contains_key(*path)));
    let changed =
        paths.filter(move |path| old.get(*path) != new.get(*path) && !rules::is_internal(path));
    changed.take(KEYS_LISTED).map(move |path| {
        let [old, new] = [old, new].map(|keys| keys.get(path).map(Vec::as_slice));
        (path, Values::of(path, old, new))
    })
}

fn fresh<'a>(
    before: Option<&'a AppRoutes>,
    after: &'a AppRoutes,
    findings: fn(&AppRoutes) -> &Vec<Finding>,
) -> impl Iterator<Item = &'a Finding> {
    findings(after).iter().filter(move |new| before.is_none_or(|old| !findings(old).contains(new)))
}
