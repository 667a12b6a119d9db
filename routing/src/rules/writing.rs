//! Converts rules back into keys and text.

use std::collections::BTreeMap;

use serin_routemap::KeyKind;

use super::{AppKey, Rules, VersionKey, VersionRules, groups};

impl VersionRules {
    pub(crate) fn groups_but_default(&self) -> Vec<&str> {
        let written = self.written_groups.iter().map(String::as_str);
        written.filter(|group| !groups::is_default(group)).collect()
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

    /// Returns keys that read back as these rules. The rollout key is left out, and so are `hosts`
    /// and `paths`, because no key value can express `web.*`.
    pub fn to_keys(&self) -> BTreeMap<String, String> {
        let of_app = AppKey::ALL.iter().map(|key| (key.name().to_owned(), (key.row().write)(self)));
        let of_versions = self.versions.iter().flat_map(|(id, version)| {
            VersionKey::ALL.iter().map(move |key| (key.of(id), (key.row().write)(version)))
        });
        let written = of_app.chain(of_versions).filter_map(|(key, value)| Some((key, value?)));
        let balancing = self.balancing.to_keys().map(|(key, value)| (key.to_owned(), value));
        written.filter(|(_, value)| !value.is_empty()).chain(balancing).collect()
    }
}
