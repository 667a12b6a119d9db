//! How large one app's rules may be. Any filter can apply an app that is within these.

use serin_routemap::Groups;

use super::pattern;
use super::values::BadValue;

/// The most that there may be of something.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("it is over the limit of {0} {1}")]
pub(super) struct Limit(pub(super) usize, &'static str);

pub(super) const KEYS: Limit = Limit(50_000, "keys in one app");
pub(super) const KEY_BYTES: Limit = Limit(1024, "bytes in a key");
pub(super) const APP_BYTES: Limit = Limit(8 << 20, "bytes in one app's keys and values");
pub(super) const VERSIONS: Limit = Limit(5000, "versions in one app");
pub(super) const LIST_ITEMS: Limit = Limit(2000, "items in a list");
pub(super) const MOUNTS: Limit = Limit(10_000, "hosts times paths");
pub(super) const NAME_BYTES: Limit = Limit(1024, "bytes in a path or name");
/// Each is one more watch.
pub(super) const DATACENTERS: Limit = Limit(64, "datacenters");
pub(super) const GROUPS: Limit = Limit(200_000, "groups in one app");
pub(super) const REGEX_BYTES: Limit = Limit(16 << 10, "bytes in a regex");
pub(super) const REGEXES: Limit = Limit(10_000, "regexes in one app");
pub(super) const ALL_REGEX_BYTES: Limit = Limit(256 << 10, "bytes in one app's regexes");
/// Each has an automaton of its own in every filter.
pub(super) const REGEX_VERSIONS: Limit = Limit(100, "versions with regexes in one app");

impl Limit {
    pub(super) fn check(self, amount: usize) -> Result<(), Self> {
        if amount <= self.0 { Ok(()) } else { Err(self) }
    }
}

/// What an app's versions have used of the limits that they share.
#[derive(Default)]
pub(super) struct GroupBudget {
    exact: usize,
    patterns: Vec<String>,
    regex_versions: usize,
}

impl GroupBudget {
    /// Comes before a list is parsed, as compiling a regex takes time even if it is then refused.
    pub(super) fn attempt(&mut self, list: &str) -> Result<(), Limit> {
        let starts_regex =
            |item: &str| item.trim().trim_start_matches(['"', '\'']).starts_with('~');
        if !list.split([',', '\n']).any(starts_regex) {
            return Ok(());
        }
        self.regex_versions += 1;
        REGEX_VERSIONS.check(self.regex_versions)
    }

    /// Takes nothing if the groups do not fit.
    pub(super) fn spend(&mut self, groups: &Groups) -> Result<(), BadValue> {
        let exact = self.exact + groups.exact.len();
        GROUPS.check(exact + self.patterns.len() + groups.patterns.len())?;
        if !self.patterns.is_empty() && !groups.patterns.is_empty() {
            let all = [&self.patterns[..], &groups.patterns].concat();
            pattern::check(&all, |at, cause| BadValue::Pattern(all[at].clone(), cause))?;
        }
        self.exact = exact;
        self.patterns.extend_from_slice(&groups.patterns);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
