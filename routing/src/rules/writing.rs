//! Rules as keys again.

use std::collections::BTreeMap;

use serin_routemap::KeyKind;

use super::{Rules, ScaleMode, UpstreamHost, VersionRules, groups};

impl VersionRules {
    pub(crate) fn groups_but_default(&self) -> Vec<&str> {
        let written = self.written_groups.iter().map(String::as_str);
        written.filter(|group| !groups::is_default(group)).collect()
    }

    /// For a table, as there may be thousands.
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
    /// Such as `cookie:aid_3`.
    pub fn grouping_key(&self) -> String {
        match self.key.kind() {
            KeyKind::ClientIp => "client_ip".to_owned(),
            kind => format!("{kind:?}:{}", self.key.name).to_lowercase(),
        }
    }

    /// Keys that read as these rules, but for `hosts` and `paths`: no key can say `web.*`.
    pub fn to_keys(&self) -> BTreeMap<String, String> {
        let flag = |set: bool| set.then(|| "true".to_owned());
        let host = self.upstream_host.map(|host| match host {
            UpstreamHost::Preserve => "preserve".to_owned(),
            UpstreamHost::Address => "address".to_owned(),
        });
        let exponential = self.scale_mode == ScaleMode::Exponential;
        let of_app = [
            ("groupingStrategy", Some(self.grouping_key())),
            ("scaleMode", exponential.then(|| "exponential".to_owned())),
            ("disabled", flag(self.disabled)),
            ("stripPath", flag(self.strip_path)),
            ("failoverDatacenters", Some(self.failover.join(","))),
            ("upstreamHost", host),
            ("upstreamPort", self.upstream_port.map(|port| port.to_string())),
            ("hashSalt", Some(self.salt.clone())),
        ];
        let of_versions = self.versions.iter().flat_map(|(id, version)| {
            [
                // Always written, since a version exists by its keys.
                ("disabled", Some(version.disabled.to_string())),
                ("weight", version.weight.map(|weight| weight.as_f64().to_string())),
                ("groups", Some(version.written_groups.join(","))),
                ("feature_candidate", flag(version.candidate)),
                ("minHealthy", version.min_healthy.map(|count| count.to_string())),
            ]
            .map(|(name, value)| (format!("versions/{id}/{name}"), value))
        });
        let keys = of_app.into_iter().map(|(name, value)| (name.to_owned(), value));
        let written = keys.chain(of_versions).filter_map(|(key, value)| Some((key, value?)));
        written.filter(|(_, value)| !value.is_empty()).collect()
    }
}
