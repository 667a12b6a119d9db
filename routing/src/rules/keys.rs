//! Reading an app's keys into rules, leaving out the keys that cannot be used.

use std::collections::{BTreeMap, BTreeSet};

use super::findings::Findings;
use super::groups::{self, GroupList, ParsedLists};
use super::limits::{self, GroupBudget};
use super::values::{self, BadValue};
use super::{Finding, Rules, VersionRules, across};
use crate::text::did_you_mean;

/// Values by their key's path below the app's folder.
pub type Keys = BTreeMap<String, Vec<u8>>;

pub const HOSTS_KEY: &str = "hosts";
pub const ROLLOUT_KEY: &str = "serinRollout";
pub(super) const DISABLED_KEY: &str = "disabled";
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
#[derive(Debug)]
pub struct Reading {
    /// Without the rejected keys.
    pub rules: Rules,
    pub rejected: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// The `disabled` keys whose value is bad. They enable nothing.
    pub(super) bad_switches: BTreeSet<String>,
    parsed: ParsedLists,
    /// Whether no two versions have one group.
    groups_are_apart: bool,
}

/// What only spares the next reading work does not count.
impl PartialEq for Reading {
    fn eq(&self, other: &Self) -> bool {
        (&self.rules, &self.rejected, &self.warnings, &self.bad_switches)
            == (&other.rules, &other.rejected, &other.warnings, &other.bad_switches)
    }
}

impl From<Rules> for Reading {
    fn from(rules: Rules) -> Self {
        let (rejected, warnings, bad_switches, parsed) = Default::default();
        Self { rules, rejected, warnings, bad_switches, parsed, groups_are_apart: false }
    }
}

/// `exposed` says that the app carries the tag of `--expose-tag`.
pub fn read(prefix: &str, app: &str, keys: &Keys, exposed: bool) -> Reading {
    read_again(prefix, app, keys, exposed, &mut Rules::new(app).into())
}

/// As [`read`], but compiles only the lists of groups that `earlier` lacks, and empties its store.
pub fn read_again(
    prefix: &str,
    app: &str,
    keys: &Keys,
    exposed: bool,
    earlier: &mut Reading,
) -> Reading {
    let findings = || Findings::new(format!("{prefix}{app}/"));
    let mut reader = Reader {
        rules: Rules { exposed, ..Rules::new(app) },
        rejected: findings(),
        warnings: findings(),
        percentages: BTreeSet::new(),
        bad_switches: BTreeSet::new(),
        budget: GroupBudget::default(),
        parsed: ParsedLists::new(),
        parsed_earlier: std::mem::take(&mut earlier.parsed),
    };
    reader.keys(keys);
    let Reader { mut rules, mut rejected, mut warnings, percentages, bad_switches, parsed, .. } =
        reader;
    across::check_mounts(&mut rules, app, &mut rejected);
    across::check_percentages(&mut rules, percentages, &mut rejected);
    let groups_are_apart = (earlier.groups_are_apart && has_no_new_groups(&rules, &earlier.rules))
        || across::check_groups(&mut rules, &mut rejected);
    across::check_void_weights(&rules, &mut warnings);
    across::check_client_ips(&rules, &mut warnings);
    if exposed {
        across::add_catch_all(&mut rules);
    }
    let (rejected, warnings) = (rejected.finish(), warnings.finish());
    Reading { rules, rejected, warnings, bad_switches, parsed, groups_are_apart }
}

fn has_no_new_groups(rules: &Rules, earlier: &Rules) -> bool {
    rules.versions.iter().all(|(id, VersionRules { written_groups, .. })| {
        written_groups.is_empty()
            || earlier.versions.get(id).is_some_and(|old| old.written_groups == *written_groups)
    })
}

struct Reader {
    rules: Rules,
    rejected: Findings,
    warnings: Findings,
    /// The versions whose weight is written with `%`.
    percentages: BTreeSet<String>,
    bad_switches: BTreeSet<String>,
    budget: GroupBudget,
    parsed: ParsedLists,
    parsed_earlier: ParsedLists,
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
                if matches!(known, Some(VersionKey::Disabled)) && is_bad_switch(value) {
                    self.bad_switches.insert(version_key(id, DISABLED_KEY));
                }
                known.map_or(Ok(()), |known| self.version_key(id, known, values::text(value)?))
            }
            None => {
                let known = self.look_up(&APP_KEYS, key, key);
                if matches!(known, Some(AppKey::Disabled)) && is_bad_switch(value) {
                    self.bad_switches.insert(DISABLED_KEY.to_owned());
                }
                known.map_or(Ok(()), |known| self.app_key(key, known, values::text(value)?))
            }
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
            VersionKey::Groups => self.groups(id, text)?,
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

    fn groups(&mut self, id: &str, text: &str) -> Result<(), BadValue> {
        self.budget.attempt(text)?;
        let list = self.parse_once(text)?;
        self.budget.spend(&list)?;
        let miscased = |it: &&String| *it != "default" && it.eq_ignore_ascii_case("default");
        if let Some(group) = list.written.iter().find(miscased) {
            let hint = "is an exact key, as in nginx; the default group is lower case";
            self.warn(&version_key(id, "groups"), format!("{group:?} {hint}"));
        }
        let version = self.version(id);
        (version.default, version.groups, version.written_groups) =
            (list.default, list.groups, list.written);
        Ok(())
    }

    fn parse_once(&mut self, text: &str) -> Result<GroupList, BadValue> {
        let parse = || self.parsed_earlier.remove(text).unwrap_or_else(|| groups::parse(text));
        self.parsed.entry(text.to_owned()).or_insert_with(parse).clone()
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

fn is_bad_switch(value: &[u8]) -> bool {
    !values::text(value).is_ok_and(|text| text.is_empty() || values::boolean(text).is_ok())
}

pub fn version_key(id: &str, name: &str) -> String {
    format!("versions/{id}/{name}")
}
