//! Converts rules back into keys and text.

use std::collections::BTreeMap;

use serin_routemap::KeyKind;

use super::{AppKey, Rules, VersionKey, VersionRules, groups};

impl VersionRules {
    pub(crate) fn groups_but_default(&self) -> Vec<&str> {
        let written = self.written_groups.iter().map(String::as_str);
        written.filter(|group| !groups::is_default(group)).collect()
    }

    /// Describes the requests that reach the version by its `match`, `lane` or `mirror`, with the key.
    pub fn beside_weights(&self) -> impl Iterator<Item = (VersionKey, String)> + use<> {
        let all = [
            (VersionKey::Match, self.rule.as_ref().map(|rule| rule.in_brief())),
            (VersionKey::Lane, self.lane.as_ref().map(|it| format!("requests in the lane {it}"))),
            (
                VersionKey::Mirror,
                self.mirror.map(|part| format!("copies of {part} of the requests")),
            ),
        ];
        all.into_iter().filter_map(|(key, requests)| Some((key, requests?)))
    }

    /// Returns the groups shortened for a table cell, since there may be thousands.
    pub fn groups_in_brief(&self) -> String {
        const SHOWN: usize = 3;
        match &*self.written_groups {
            [] => "-".to_owned(),
            all if all.len() <= SHOWN => format!("{:.60}", all.join(",")),
            all => format!("{:.60} and {} more", all[..SHOWN].join(","), all.len() - SHOWN),
        }
    }
}

impl Rules {
    /// Returns the grouping key as text, such as `cookie:aid_3`.
    pub fn grouping_key(&self) -> String {
        match self.key.kind() {
            KeyKind::ClientIp => "client_ip".to_owned(),
            kind => format!("{kind:?}:{}", self.key.name).to_lowercase(),
        }
    }

    /// Returns the app's keys for targeting, and those of its versions.
    pub fn targeting_keys(&self) -> impl Iterator<Item = (String, String)> {
        let of_versions = self.versions.iter().flat_map(|(id, version)| {
            let keys = [VersionKey::Match, VersionKey::Lane, VersionKey::Mirror].into_iter();
            keys.filter_map(|key| (key.row().write)(version).map(|value| (key.of(id), value)))
        });
        self.targeting.to_keys().map(|(key, value)| (key.to_owned(), value)).chain(of_versions)
    }

    /// Returns keys that read back as these rules. The rollout key is left out, and so are `hosts`
    /// and `paths`, because no key value can express `web.*`.
    pub fn to_keys(&self) -> BTreeMap<String, String> {
        let of_app = AppKey::ALL.iter().map(|key| (key.name().to_owned(), (key.row().write)(self)));
        let of_versions = self.versions.iter().flat_map(|(id, version)| {
            VersionKey::ALL.iter().map(move |key| (key.of(id), (key.row().write)(version)))
        });
        let written = of_app.chain(of_versions).filter_map(|(key, value)| Some((key, value?)));
        let others = self.balancing.to_keys().chain(self.targeting.to_keys());
        let others = others.map(|(key, value)| (key.to_owned(), value));
        written.filter(|(_, value)| !value.is_empty()).chain(others).collect()
    }
}
