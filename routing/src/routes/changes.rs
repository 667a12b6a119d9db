//! Describes what changed from one set of routes to the next.

use std::time::SystemTime;

use serde::Serialize;

use super::{AppRoutes, Routes};
use crate::rules::Finding;

#[derive(Clone, Serialize)]
pub struct Change {
    #[serde(with = "crate::rfc3339")]
    pub at: SystemTime,
    pub map: u64,
    pub app: String,
    pub level: Level,
    pub key: Option<String>,
    pub text: String,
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
            let mut tell = |level, key: Option<&String>, text| {
                changes.push(Self { at, map, app: app.to_owned(), level, key: key.cloned(), text });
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
                    let way_out = "its last working routes stay; `serin accept` applies the change";
                    tell(Level::Warning, None, format!("held: {cause}; {way_out}"));
                }
                (Some(_), None) => tell(Level::Info, None, "the hold has ended".to_owned()),
                _ => {}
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

fn fresh<'a>(
    before: Option<&'a AppRoutes>,
    after: &'a AppRoutes,
    findings: fn(&AppRoutes) -> &Vec<Finding>,
) -> impl Iterator<Item = &'a Finding> {
    findings(after).iter().filter(move |new| before.is_none_or(|old| !findings(old).contains(new)))
}
