//! Reading an app's keys into rules, leaving out the keys that cannot be used.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::values::{self, BadValue, Weight};
use super::{CATCH_ALL, Finding, Rules, VersionRules, groups};
use crate::text::did_you_mean;

/// Values by their key's path below the app's folder.
pub(crate) type Keys = BTreeMap<String, Vec<u8>>;

pub(crate) const HOSTS_KEY: &str = "hosts";
const FAILOVER_KEY: &str = "failoverDatacenters";

#[derive(Clone, Copy)]
enum AppKey {
    Strategy,
    ScaleMode,
    Disabled,
    Hosts,
    Paths,
    StripPath,
    Failover,
    UpstreamHost,
    UpstreamPort,
    Salt,
}

const APP_KEYS: [(&str, AppKey); 10] = [
    ("groupingStrategy", AppKey::Strategy),
    ("scaleMode", AppKey::ScaleMode),
    ("disabled", AppKey::Disabled),
    (HOSTS_KEY, AppKey::Hosts),
    ("paths", AppKey::Paths),
    ("stripPath", AppKey::StripPath),
    (FAILOVER_KEY, AppKey::Failover),
    ("upstreamHost", AppKey::UpstreamHost),
    ("upstreamPort", AppKey::UpstreamPort),
    ("hashSalt", AppKey::Salt),
];

#[derive(Clone, Copy)]
enum VersionKey {
    Groups,
    Weight,
    Candidate,
    Disabled,
    MinHealthy,
}

const VERSION_KEYS: [(&str, VersionKey); 5] = [
    ("groups", VersionKey::Groups),
    ("weight", VersionKey::Weight),
    ("feature_candidate", VersionKey::Candidate),
    ("disabled", VersionKey::Disabled),
    ("minHealthy", VersionKey::MinHealthy),
];

/// What an app's keys say.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reading {
    /// Without the rejected keys.
    pub(crate) rules: Rules,
    pub(crate) rejected: Vec<Finding>,
    pub(crate) warnings: Vec<Finding>,
}

/// `exposed` says that the app carries the tag that routes it with no versions of its own.
pub(crate) fn read(prefix: &str, app: &str, keys: &Keys, exposed: bool) -> Reading {
    let mut reader = Reader {
        folder: format!("{prefix}{app}/"),
        reading: Reading { rules: Rules::new(app), rejected: Vec::new(), warnings: Vec::new() },
        percentages: BTreeSet::new(),
    };
    for (key, value) in keys {
        if let Err(cause) = reader.key(key, value) {
            reader.reject(key, cause.to_string());
        }
    }
    if exposed && reader.reading.rules.versions.is_empty() {
        reader.version(CATCH_ALL);
    }
    reader.check_percentages();
    reader.check_groups();
    reader.check_void_weights();
    reader.reading
}

struct Reader {
    folder: String,
    reading: Reading,
    /// The versions whose weight is written with `%`.
    percentages: BTreeSet<String>,
}

impl Reader {
    fn key(&mut self, key: &str, value: &[u8]) -> Result<(), BadValue> {
        let in_version =
            key.split_once('/').filter(|(folder, _)| folder.eq_ignore_ascii_case("versions"));
        // A service ID may hold slashes, so the id runs to the last one.
        match in_version.and_then(|(_, rest)| rest.rsplit_once('/')) {
            Some((id, name)) => {
                let known = self.look_up(&VERSION_KEYS, key, name);
                if known.is_some() || !id.contains('/') {
                    self.version(id);
                }
                known.map_or(Ok(()), |known| self.version_key(id, known, values::text(value)?))
            }
            None => match self.look_up(&APP_KEYS, key, key) {
                Some(known) => self.app_key(key, known, values::text(value)?),
                None => Ok(()),
            },
        }
    }

    fn look_up<K: Copy>(&mut self, table: &[(&str, K)], key: &str, name: &str) -> Option<K> {
        let known = table.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        if known.is_none() {
            let hint = did_you_mean(name, table.iter().map(|(known, _)| *known));
            self.warn(key, format!("unknown key{hint}"));
        }
        known.map(|(_, known)| *known)
    }

    fn app_key(&mut self, key: &str, known: AppKey, text: &str) -> Result<(), BadValue> {
        let rules = &mut self.reading.rules;
        match known {
            _ if text.is_empty() => {}
            AppKey::Strategy => match values::strategy(text)? {
                Some(source) => rules.key = source,
                None => {
                    self.warn(key, format!("unknown strategy {text:?}; it acts as random_session"))
                }
            },
            AppKey::ScaleMode => match values::scale_mode(text) {
                Some(mode) => rules.scale_mode = mode,
                None => self
                    .warn(key, format!("{text:?} is not linear or exponential; it acts as linear")),
            },
            AppKey::Disabled => rules.disabled |= values::boolean(text)?,
            AppKey::Hosts => rules.hosts = values::hosts(text)?,
            AppKey::Paths => rules.paths = values::paths(text)?,
            AppKey::StripPath => rules.strip_path = values::boolean(text)?,
            AppKey::Failover => rules.failover = values::datacenters(text)?,
            AppKey::UpstreamHost => rules.upstream_host = Some(values::upstream_host(text)?),
            AppKey::UpstreamPort => rules.upstream_port = Some(values::port(text)?),
            AppKey::Salt => rules.salt = text.to_owned(),
        }
        Ok(())
    }

    fn version_key(&mut self, id: &str, known: VersionKey, text: &str) -> Result<(), BadValue> {
        let version = self.version(id);
        match known {
            _ if text.is_empty() => {}
            VersionKey::Groups => {
                let list = groups::parse(text)?;
                let miscased =
                    |group: &&String| *group != "default" && group.eq_ignore_ascii_case("default");
                let hint = list.written.iter().find(miscased).map(|group| {
                    format!(
                        "{group:?} is an exact key, as in nginx; the default group is lower case"
                    )
                });
                version.default = list.default;
                version.groups = Arc::new(list.groups);
                version.written_groups = list.written.into();
                if let Some(hint) = hint {
                    self.warn(&version_key(id, "groups"), hint);
                }
            }
            VersionKey::Weight => {
                let (weight, percentage) = values::weight(text)?;
                version.weight = Some(weight);
                if percentage {
                    self.percentages.insert(id.to_owned());
                }
            }
            VersionKey::Candidate => version.candidate = values::boolean(text)?,
            VersionKey::Disabled => version.disabled |= values::boolean(text)?,
            VersionKey::MinHealthy => version.min_healthy = Some(values::count(text)?),
        }
        Ok(())
    }

    fn check_percentages(&mut self) {
        if self.percentages.is_empty() {
            return;
        }
        let weights = self.weights();
        let total: u128 = weights.iter().map(|(_, weight)| u128::from(weight.billionths())).sum();
        let one = u128::from(Weight::ONE.billionths());
        let cause = if weights.iter().any(|(id, _)| !self.percentages.contains(id)) {
            "if one weight is a percentage, all above 0 must be".to_owned()
        } else if total != 100 * one {
            format!("the percentages total {}, not 100", total as f64 / one as f64)
        } else {
            return;
        };
        let mut faulty = std::mem::take(&mut self.percentages);
        faulty.extend(weights.into_iter().map(|(id, _)| id));
        for id in faulty {
            self.version(&id).weight = None;
            self.reject(&version_key(&id, "weight"), cause.clone());
        }
    }

    /// The first version by id keeps a group that two claim.
    fn check_groups(&mut self) {
        let mut owners = BTreeMap::new();
        for (id, version) in self.reading.rules.versions.clone() {
            let exact = version.groups.exact.iter().map(|key| Some(key.to_ascii_lowercase()));
            let claims: Vec<_> = exact.chain(version.default.then_some(None)).collect();
            if let Some((group, owner)) =
                claims.iter().find_map(|claim| owners.get_key_value(claim))
            {
                let group: &Option<String> = group;
                let group = group.as_deref().unwrap_or("default");
                self.reject(
                    &version_key(&id, "groups"),
                    format!("version {owner:?} has the group {group:?} too"),
                );
                let version = self.version(&id);
                (version.groups, version.written_groups, version.default) = Default::default();
            } else {
                owners.extend(claims.into_iter().map(|claim| (claim, id.clone())));
            }
        }
    }

    fn check_void_weights(&mut self) {
        let mut versions = self.reading.rules.versions.iter();
        let default = versions.find(|(_, version)| version.default && !version.disabled);
        let Some(default) = default.map(|(id, _)| id.clone()) else { return };
        for (id, _) in self.weights().into_iter().filter(|(id, _)| *id != default) {
            let cause =
                format!("the weight has no effect while version {default:?} has the group default");
            self.warn(&version_key(&id, "weight"), cause);
        }
    }

    /// The weights above 0.
    fn weights(&self) -> Vec<(String, Weight)> {
        let versions = self.reading.rules.versions.iter();
        let weights = versions.filter_map(|(id, version)| Some((id.clone(), version.weight?)));
        weights.filter(|(_, weight)| *weight > Weight::ZERO).collect()
    }

    fn version(&mut self, id: &str) -> &mut VersionRules {
        self.reading.rules.versions.entry(id.to_owned()).or_default()
    }

    fn reject(&mut self, key: &str, cause: String) {
        self.reading.rejected.push(Finding { key: format!("{}{key}", self.folder), cause });
    }

    fn warn(&mut self, key: &str, cause: String) {
        self.reading.warnings.push(Finding { key: format!("{}{key}", self.folder), cause });
    }
}

fn version_key(id: &str, name: &str) -> String {
    format!("versions/{id}/{name}")
}
