//! Routes in words, for the log and for `plan`.

use super::{AppRoutes, Routes, VersionRoutes};
use crate::text::printable;

impl AppRoutes {
    /// Such as `v1 100% on 3 instances, v2 down`.
    pub(crate) fn summary(&self) -> String {
        let describe = |version: VersionRoutes| {
            let state = match version.members.serving.len() {
                _ if version.rules.disabled => "disabled".to_owned(),
                _ if !version.share.up => "down".to_owned(),
                count => {
                    let percent = (self.part_of(&version) * 1e4).round() / 100.0;
                    format!("{percent}% on {count} instance{}", if count == 1 { "" } else { "s" })
                }
            };
            format!("{} {state}", printable(version.id))
        };
        match self.members.len() {
            _ if self.rules.disabled => "disabled".to_owned(),
            0 => "no versions".to_owned(),
            _ => self.versions().map(describe).collect::<Vec<_>>().join(", "),
        }
    }
}

/// Logs what is new: each finding once, and each app that changed.
pub(crate) fn log_changes(old: Option<&Routes>, new: &Routes, map: u64) {
    for (app, before, after) in new.since(old.unwrap_or(&Routes::default())) {
        let Some(after) = after else {
            tracing::info!(app, map, "no longer routed");
            continue;
        };
        for finding in
            after.rejected.iter().filter(|new| before.is_none_or(|old| !old.rejected.contains(new)))
        {
            tracing::error!(app, key = finding.key, "rejected: {}", finding.cause);
        }
        for finding in
            after.warnings.iter().filter(|new| before.is_none_or(|old| !old.warnings.contains(new)))
        {
            tracing::warn!(app, key = finding.key, "{}", finding.cause);
        }
        let held = |routes: &AppRoutes| routes.hold.as_ref().map(|hold| hold.cause.clone());
        match (before.and_then(held), held(after)) {
            (old, Some(cause)) if old.as_ref() != Some(&cause) => tracing::warn!(
                app,
                "held: {cause}; its last working routes stay; `serin accept` applies the change"
            ),
            (Some(_), None) => tracing::info!(app, map, "the hold has ended"),
            _ => {}
        }
        let summary = after.summary();
        if old.is_some()
            && before
                .is_none_or(|before| before.rules != after.rules || before.summary() != summary)
        {
            tracing::info!(app, map, "routes: {summary}");
        }
    }
    if old.is_none() {
        tracing::info!(apps = new.apps.len(), map, "ready");
    }
}
