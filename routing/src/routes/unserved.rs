//! Why an app's requests get 503.

use serin_routemap::feed::Reason;

use super::{AppRoutes, VersionRoutes};
use crate::text::count;

/// The most versions that a cause describes, since an app may have thousands.
const VERSIONS_DESCRIBED: usize = 3;

/// Why the requests that no group claims have nowhere to go.
#[derive(PartialEq)]
pub struct Unserved {
    pub reason: Reason,
    pub cause: String,
}

impl AppRoutes {
    /// Returns why the app is unserved, if it is. An app that is meant only for groups counts as
    /// served while a version that takes them is up.
    pub fn unserved(&self) -> Option<Unserved> {
        let up = || self.versions().filter(|version| version.share.up);
        let only_for_groups =
            || !self.rules.has_split() && up().any(|version| version.rules.takes_chosen_requests());
        if up().any(|version| version.part > 0.0) || only_for_groups() {
            return None;
        }
        if self.rules.disabled {
            return Some(Unserved { reason: Reason::Disabled, cause: "it is disabled".to_owned() });
        }
        let wanted = self.versions().filter(|it| it.share.default || it.share.weight > 0);
        let causes =
            wanted.map(|it| format!("version {:?} is not up: {}", it.id, self.why_down(&it)));
        let cause = match &Vec::from_iter(causes.take(VERSIONS_DESCRIBED))[..] {
            [] if self.backends.is_empty() => "its keys name no version".to_owned(),
            [] => "no version has a weight above 0 or the group default".to_owned(),
            causes => causes.join("; "),
        };
        let reason = if up().next().is_some() { Reason::NoWeight } else { Reason::NoVersionUp };
        Some(Unserved { reason, cause })
    }

    /// Explains why a version is not up. Call it only for such a version.
    pub fn why_down(&self, version: &VersionRoutes) -> String {
        let (healthy, needed) =
            (version.backends.serving.len(), version.rules.min_healthy.unwrap_or(1));
        match version.backends.excluded.first() {
            _ if self.rules.disabled => "the app is disabled".to_owned(),
            _ if version.rules.disabled => {
                "it is disabled; `serin set --enable` undoes that".to_owned()
            }
            _ if healthy > 0 => {
                format!("it has {} and needs {needed}", count(healthy, "healthy instance"))
            }
            Some((instance, why)) => format!("on node {:?}, {why}", instance.node),
            None => "no instance of it is registered".to_owned(),
        }
    }
}
