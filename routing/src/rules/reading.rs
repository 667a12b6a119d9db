//! Reads an app's keys into rules, leaving out the keys that cannot be used.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::findings::Findings;
use super::groups::{self, GroupList, ParsedLists};
use super::keys::split_version_path;
use super::limits::{self, GroupBudget};
use super::values::{self, BadValue};
use super::{
    AppKey, BalancingKey, Finding, RolloutKey, Rules, TargetingKey, VersionKey, VersionRules,
    across,
};
use crate::text::did_you_mean;

/// An app's values, by key path below the app's folder.
pub type Keys = BTreeMap<String, Vec<u8>>;

/// The result of reading an app's keys.
#[derive(Debug)]
pub struct Reading {
    /// The rules from the keys that were not rejected.
    pub rules: Rules,
    pub rejected: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// The `disabled` keys whose value is bad. They enable nothing.
    pub(super) bad_disabled_keys: BTreeSet<String>,
    parsed: ParsedLists,
    /// Whether no two versions share a group.
    groups_are_apart: bool,
}

/// Equality ignores the fields that only cache work for the next reading.
impl PartialEq for Reading {
    fn eq(&self, other: &Self) -> bool {
        (&self.rules, &self.rejected, &self.warnings, &self.bad_disabled_keys)
            == (&other.rules, &other.rejected, &other.warnings, &other.bad_disabled_keys)
    }
}

impl From<Rules> for Reading {
    fn from(rules: Rules) -> Self {
        let (rejected, warnings, bad_disabled_keys, parsed) = Default::default();
        Self { rules, rejected, warnings, bad_disabled_keys, parsed, groups_are_apart: false }
    }
}

/// Reads an app's keys. `exposed` says whether the app has the tag of `--expose-tag`.
pub fn read(prefix: &str, app: &str, keys: &Keys, exposed: bool) -> Reading {
    read_again(prefix, app, keys, exposed, &mut Rules::new(app).into())
}

/// Works like [`read`], but reuses the group lists that `earlier` parsed, and empties its cache.
pub(crate) fn read_again(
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
        bad_disabled_keys: BTreeSet::new(),
        budget: GroupBudget::default(),
        expressions: 0,
        lanes: 0,
        mirrors: 0,
        parsed: ParsedLists::new(),
        parsed_earlier: std::mem::take(&mut earlier.parsed),
    };
    reader.keys(keys);
    let Reader {
        mut rules,
        mut rejected,
        mut warnings,
        percentages,
        bad_disabled_keys,
        parsed,
        ..
    } = reader;
    across::check_mounts(&mut rules, app, &mut rejected);
    across::check_percentages(&mut rules, percentages, &mut rejected);
    let groups_are_apart = (earlier.groups_are_apart && has_no_new_groups(&rules, &earlier.rules))
        || across::check_groups(&mut rules, &mut rejected);
    across::check_void_weights(&rules, &mut warnings);
    across::check_client_ips(&rules, &mut warnings);
    across::check_cookie(&rules, &mut warnings);
    for (key, why) in rules.balancing.void_keys() {
        warnings.add(key.name(), || why.to_owned());
    }
    if exposed {
        across::add_catch_all(&mut rules);
    }
    let (rejected, warnings) = (rejected.finish(), warnings.finish());
    Reading { rules, rejected, warnings, bad_disabled_keys, parsed, groups_are_apart }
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
    bad_disabled_keys: BTreeSet<String>,
    budget: GroupBudget,
    expressions: usize,
    lanes: usize,
    mirrors: usize,
    parsed: ParsedLists,
    parsed_earlier: ParsedLists,
}

impl Reader {
    fn keys(&mut self, keys: &Keys) {
        // Keys that disable something are read first, so that no limit can exclude them.
        let (disabling, others): (Vec<_>, Vec<_>) =
            keys.iter().partition(|(key, value)| is_disabled(key, value));
        let mut bytes = 0;
        for (count, (key, value)) in (1..).zip(disabling.into_iter().chain(others)) {
            bytes += key.len() + value.len();
            if let Err(limit) = limits::KEYS.check(count).and(limits::APP_BYTES.check(bytes)) {
                return self.rejected.add(key, || format!("{limit}; later keys are not read"));
            }
            match self.key(key, value) {
                Ok(()) => {}
                Err(cause) if cause.is_tolerated() => self.warnings.add(key, || cause.to_string()),
                Err(cause) => self.rejected.add(key, || cause.to_string()),
            }
        }
    }

    fn key(&mut self, key: &str, value: &[u8]) -> Result<(), BadValue> {
        limits::KEY_BYTES.check(key.len())?;
        match split_version_path(key) {
            Some((id, name)) => self.version_key(key, id, name, value),
            None => self.app_key(key, value),
        }
    }

    fn app_key(&mut self, path: &str, value: &[u8]) -> Result<(), BadValue> {
        if let Some(key) = RolloutKey::named(path) {
            self.rollout_key(key, path, value);
            return Ok(());
        }
        if let Some(key) = BalancingKey::named(path) {
            return match values::text(value)? {
                "" => Ok(()),
                text => (key.row().read)(&mut self.rules.balancing, text),
            };
        }
        if let Some(key) = TargetingKey::named(path) {
            return match values::text(value)? {
                "" => Ok(()),
                text => (key.row().read)(&mut self.rules.targeting, text),
            };
        }
        let Some(key) = AppKey::named(path) else {
            let known = AppKey::ALL.iter().map(|key| key.name());
            let known = known.chain(BalancingKey::ALL.iter().map(|key| key.name()));
            let known = known.chain(TargetingKey::ALL.iter().map(|key| key.name()));
            let known = known.chain(RolloutKey::ALL.iter().map(|key| key.name()));
            self.warn_of_unknown(path, path, known);
            return Ok(());
        };
        if key == AppKey::Disabled && is_bad_boolean(value) {
            self.bad_disabled_keys.insert(key.name().to_owned());
        }
        match values::text(value)? {
            "" => Ok(()),
            text => (key.row().read)(&mut self.rules, text),
        }
    }

    fn rollout_key(&mut self, key: RolloutKey, path: &str, value: &[u8]) {
        let settings = Arc::make_mut(&mut self.rules.rollout_settings);
        let outcome = values::text(value).and_then(|text| match text {
            "" => Ok(()),
            text => (key.row().read)(settings, text),
        });
        if let Err(cause) = outcome {
            settings.problem.get_or_insert_with(|| format!("{path}: {:.300}", cause.to_string()));
            self.warnings.add(path, || format!("{cause}; no rollout starts until this is fixed"));
        }
    }

    fn version_key(
        &mut self,
        path: &str,
        id: &str,
        name: &str,
        value: &[u8],
    ) -> Result<(), BadValue> {
        let key = VersionKey::named(name);
        if key.is_none() {
            self.warn_of_unknown(path, name, VersionKey::ALL.iter().map(|key| key.name()));
        }
        if key.is_some() || !id.contains('/') {
            let versions = &self.rules.versions;
            limits::VERSIONS.check(versions.len() + usize::from(!versions.contains_key(id)))?;
            self.version(id);
        }
        let Some(key) = key else { return Ok(()) };
        if key == VersionKey::Disabled && is_bad_boolean(value) {
            self.bad_disabled_keys.insert(key.of(id));
        }
        match values::text(value)? {
            "" => {}
            text if key == VersionKey::Groups => self.groups(id, text)?,
            text => {
                self.count(key)?;
                (key.row().read)(self.version(id), text)?;
                if key == VersionKey::Weight && values::is_percentage(text) {
                    self.percentages.insert(id.to_owned());
                }
            }
        }
        Ok(())
    }

    /// Counts a key that only so many of an app's versions may have.
    fn count(&mut self, key: VersionKey) -> Result<(), limits::Limit> {
        let (count, limit) = match key {
            VersionKey::Match => (&mut self.expressions, limits::EXPRESSIONS),
            VersionKey::Lane => (&mut self.lanes, limits::LANES),
            VersionKey::Mirror => (&mut self.mirrors, limits::MIRRORS),
            _ => return Ok(()),
        };
        *count += 1;
        limit.check(*count)
    }

    fn warn_of_unknown(
        &mut self,
        path: &str,
        name: &str,
        known: impl Iterator<Item = &'static str>,
    ) {
        self.warnings.add(path, || format!("unknown key{}", did_you_mean(name, known)));
    }

    fn groups(&mut self, id: &str, text: &str) -> Result<(), BadValue> {
        self.budget.attempt(text)?;
        let list = self.parse_once(text)?;
        self.budget.spend(&list)?;
        let miscased = |it: &&String| *it != "default" && it.eq_ignore_ascii_case("default");
        if let Some(group) = list.written.iter().find(miscased) {
            let hint = "is an exact key, as in nginx; the default group is lower case";
            self.warnings.add(&VersionKey::Groups.of(id), || format!("{group:?} {hint}"));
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
}

/// Whether the key disables an app or a version.
fn is_disabled(key: &str, value: &[u8]) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key);
    AppKey::named(name) == Some(AppKey::Disabled)
        && values::text(value).and_then(values::boolean) == Ok(true)
}

fn is_bad_boolean(value: &[u8]) -> bool {
    !values::text(value).is_ok_and(|text| text.is_empty() || values::boolean(text).is_ok())
}
