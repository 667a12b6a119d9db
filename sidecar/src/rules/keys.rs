//! Reading an app's keys into rules, leaving out the keys that cannot be used.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::findings::Findings;
use super::limits::{self, GroupBudget};
use super::values::{self, BadValue};
use super::{CATCH_ALL, Finding, Rules, VersionRules, across, groups};
use crate::text::did_you_mean;

/// Values by their key's path below the app's folder.
pub(crate) type Keys = BTreeMap<String, Vec<u8>>;

pub(crate) const HOSTS_KEY: &str = "hosts";
pub(crate) const ROLLOUT_KEY: &str = "serinRollout";
const DISABLED_KEY: &str = "disabled";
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
    Rollout,
}

const APP_KEYS: [(&str, AppKey); 11] = [
    ("groupingStrategy", AppKey::Strategy),
    ("scaleMode", AppKey::ScaleMode),
    (DISABLED_KEY, AppKey::Disabled),
    (HOSTS_KEY, AppKey::Hosts),
    ("paths", AppKey::Paths),
    ("stripPath", AppKey::StripPath),
    (FAILOVER_KEY, AppKey::Failover),
    ("upstreamHost", AppKey::UpstreamHost),
    ("upstreamPort", AppKey::UpstreamPort),
    ("hashSalt", AppKey::Salt),
    (ROLLOUT_KEY, AppKey::Rollout),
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
    (DISABLED_KEY, VersionKey::Disabled),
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
    let findings = || Findings::new(format!("{prefix}{app}/"));
    let mut reader = Reader {
        rules: Rules::new(app),
        rejected: findings(),
        warnings: findings(),
        percentages: BTreeSet::new(),
        budget: GroupBudget::default(),
    };
    reader.keys(keys);
    if exposed && reader.rules.versions.is_empty() {
        reader.version(CATCH_ALL);
    }
    let Reader { mut rules, mut rejected, mut warnings, percentages, .. } = reader;
    across::check_mounts(&mut rules, app, &mut rejected);
    across::check_percentages(&mut rules, percentages, &mut rejected);
    across::check_groups(&mut rules, &mut rejected);
    across::check_void_weights(&rules, &mut warnings);
    Reading { rules, rejected: rejected.finish(), warnings: warnings.finish() }
}

struct Reader {
    rules: Rules,
    rejected: Findings,
    warnings: Findings,
    /// The versions whose weight is written with `%`.
    percentages: BTreeSet<String>,
    budget: GroupBudget,
}

impl Reader {
    fn keys(&mut self, keys: &Keys) {
        // The emergency switches come first, so that no limit can shut them out.
        let (switches, others): (Vec<_>, Vec<_>) =
            keys.iter().partition(|(key, value)| is_switched_off(key, value));
        let mut bytes = 0;
        for (count, (key, value)) in (1..).zip(switches.into_iter().chain(others)) {
            bytes += key.len() + value.len();
            if let Err(limit) = limits::KEYS.check(count).and(limits::APP_BYTES.check(bytes)) {
                return self.rejected.add(key, || format!("{limit}; later keys are not read"));
            }
            if let Err(cause) = self.key(key, value) {
                self.rejected.add(key, || cause.to_string());
            }
        }
    }

    fn key(&mut self, key: &str, value: &[u8]) -> Result<(), BadValue> {
        limits::KEY_BYTES.check(key.len())?;
        let in_version =
            key.split_once('/').filter(|(folder, _)| folder.eq_ignore_ascii_case("versions"));
        // A service ID may hold slashes, so the id runs to the last one.
        match in_version.and_then(|(_, rest)| rest.rsplit_once('/')) {
            Some((id, name)) => {
                let known = self.look_up(&VERSION_KEYS, key, name);
                if known.is_some() || !id.contains('/') {
                    let versions = &self.rules.versions;
                    limits::VERSIONS
                        .check(versions.len() + usize::from(!versions.contains_key(id)))?;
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
            let hint = || did_you_mean(name, table.iter().map(|(known, _)| *known));
            self.warnings.add(key, || format!("unknown key{}", hint()));
        }
        known.map(|(_, known)| *known)
    }

    fn app_key(&mut self, key: &str, known: AppKey, text: &str) -> Result<(), BadValue> {
        let rules = &mut self.rules;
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
            AppKey::Rollout => rules.rollout = Some(text.to_owned()),
            AppKey::Salt => rules.salt = text.to_owned(),
        }
        Ok(())
    }

    fn version_key(&mut self, id: &str, known: VersionKey, text: &str) -> Result<(), BadValue> {
        let version = self.rules.versions.entry(id.to_owned()).or_default();
        match known {
            _ if text.is_empty() => {}
            VersionKey::Groups => {
                self.budget.attempt(text)?;
                let list = groups::parse(text)?;
                self.budget.spend(&list.groups)?;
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

    fn version(&mut self, id: &str) -> &mut VersionRules {
        self.rules.versions.entry(id.to_owned()).or_default()
    }

    fn warn(&mut self, key: &str, cause: String) {
        self.warnings.add(key, || cause);
    }
}

/// Whether the key stops an app or a version.
fn is_switched_off(key: &str, value: &[u8]) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key);
    name.trim().eq_ignore_ascii_case(DISABLED_KEY)
        && values::text(value).and_then(values::boolean) == Ok(true)
}

pub(crate) fn version_key(id: &str, name: &str) -> String {
    format!("versions/{id}/{name}")
}
