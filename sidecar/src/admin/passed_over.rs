//! Says which headers and groups could have decided a request, and why they did not.

use serin_routemap::{Decision, Request, Router, Rule};
use serin_routing::routes::{AppRoutes, VersionRoutes};

/// An app may have thousands of versions with groups.
const VERSIONS_LISTED: usize = 20;

pub(super) struct Case<'a, R> {
    pub(super) router: &'a Router,
    pub(super) name: &'a str,
    pub(super) app: &'a AppRoutes,
    pub(super) request: &'a R,
    /// This is `None` if the request is refused.
    pub(super) decision: Option<&'a Decision<'a>>,
}

impl<R: Request> Case<'_, R> {
    /// Returns a sentence for each header, cookie and version that was passed over.
    pub(super) fn passed_over(&self) -> Vec<String> {
        let named = [
            ("the header X-Serin-Version", self.request.header("x-serin-version")),
            ("the cookie serin_version", self.request.cookie("serin_version")),
        ];
        let named = named.into_iter().filter_map(|(place, id)| {
            let id = String::from_utf8_lossy(id?.trim_ascii()).into_owned();
            Some(format!("{place} names {id}, which {}", self.why_not_named(&id)?))
        });
        let key = self.app.rules.key.read(self.request);
        let groups = self.app.versions().filter_map(|it| self.why_not_grouped(&it, &key));
        named.chain(self.why_not_in_lane()).chain(groups.take(VERSIONS_LISTED)).collect()
    }

    fn why_not_named(&self, id: &str) -> Option<&'static str> {
        match self.app.version(id) {
            None => Some("is no version of this app"),
            Some(version) if !version.rules.candidate => Some("is not a feature_candidate"),
            Some(version) if !version.share.up => Some("is not up"),
            Some(_) => None,
        }
    }

    fn why_not_in_lane(&self) -> Option<String> {
        let mut names_lane = false;
        self.request.each_header("baggage", &mut |header| {
            let mut entries = header.split(|byte| *byte == b',');
            names_lane |= entries.any(|entry| entry.trim_ascii().starts_with(b"serin-lane="));
        });
        let decision = self.decision.filter(|it| names_lane && !it.has_untrusted_lane())?;
        (!matches!(decision.rule(), Rule::Candidate | Rule::Lane))
            .then(|| "the header baggage names a lane in which no version is up".to_owned())
    }

    fn why_not_grouped(&self, version: &VersionRoutes, key: &[u8]) -> Option<String> {
        let VersionRoutes { id, rules, share, .. } = version;
        if rules.written_groups.is_empty() || self.decision.is_some_and(|it| it.version() == *id) {
            return None;
        }
        let claim = match self.router.has_group_for(self.name, id, key) {
            true => format!("a group of {id} has the key"),
            false if share.default => format!("{id} has the group default"),
            false => return Some(format!("no group of {id} has the key")),
        };
        Some(match share.up {
            true => format!("{claim}, but an earlier rule decided"),
            false => format!("{claim}, but {id} is not up"),
        })
    }
}
