//! The size limits on one app's rules. Any filter can apply an app that is within them.

use super::groups::GroupList;

/// A maximum, and the name of what it counts.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("it is over the limit of {0} {1}")]
pub struct Limit(pub(super) usize, &'static str);

pub(super) const KEYS: Limit = Limit(50_000, "keys in one app");
pub(super) const KEY_BYTES: Limit = Limit(1024, "bytes in a key");
pub(super) const APP_BYTES: Limit = Limit(8 << 20, "bytes in one app's keys and values");
pub(super) const VERSIONS: Limit = Limit(5000, "versions in one app");
pub(super) const LIST_ITEMS: Limit = Limit(2000, "items in a list");
pub(super) const MOUNTS: Limit = Limit(10_000, "hosts times paths");
pub(super) const NAME_BYTES: Limit = Limit(1024, "bytes in a path or name");
pub(super) const QUERY_BYTES: Limit = Limit(4096, "bytes in a query");
/// Each failover datacenter costs one more watch.
pub(super) const DATACENTERS: Limit = Limit(64, "datacenters");
pub(super) const GROUPS: Limit = Limit(200_000, "groups in one app");
pub(super) const REGEX_BYTES: Limit = Limit(16 << 10, "bytes in a regex");
pub(super) const REGEXES: Limit = Limit(10_000, "regexes in one version");
pub(super) const ALL_REGEX_BYTES: Limit = Limit(256 << 10, "bytes in one version's regexes");
const COMPILED_BYTES: Limit = Limit(1 << 20, "bytes in one version's compiled regexes");
pub(super) const REGEX_BATCHES: Limit = Limit(8, "times the regexes of one version in one app");
/// Each version with regexes has its own automaton in every filter.
pub(super) const REGEX_VERSIONS: Limit = Limit(100, "versions with regexes in one app");
pub(super) const EXPRESSION_BYTES: Limit = Limit(8 << 10, "bytes in an expression");
pub(super) const EXPRESSION_DEPTH: Limit = Limit(16, "levels of brackets and not");
pub(super) const CONDITIONS: Limit = Limit(64, "conditions in an expression");
pub(super) const EXPRESSION_REGEXES: Limit = Limit(8, "regexes in an expression");
pub(super) const EXPRESSION_REGEX_BYTES: Limit = Limit(64 << 10, "bytes in a compiled regex");
/// A request may have to be tried against every one of them.
pub(super) const EXPRESSIONS: Limit = Limit(32, "versions with match in one app");
pub(super) const LANES: Limit = Limit(256, "versions with lane in one app");
pub(super) const MIRRORS: Limit = Limit(8, "versions with mirror in one app");

impl Limit {
    pub(super) fn check(self, amount: usize) -> Result<(), Self> {
        if amount <= self.0 { Ok(()) } else { Err(self) }
    }
}

/// What an app's versions have used of the limits that they share.
#[derive(Default)]
pub(super) struct GroupBudget {
    groups: usize,
    /// The regex count, text size and compiled size of the last batch. A batch is a run of versions
    /// whose regexes together fit the limits for one version.
    batch: [usize; 3],
    full_batches: usize,
    regex_versions: usize,
}

impl GroupBudget {
    /// Counts a list that has regexes. Call it before parsing, because compiling a regex takes time
    /// even if the list is then rejected.
    pub(super) fn attempt(&mut self, list: &str) -> Result<(), Limit> {
        let starts_regex =
            |item: &str| item.trim().trim_start_matches(['"', '\'']).starts_with('~');
        if !list.split([',', '\n']).any(starts_regex) {
            return Ok(());
        }
        self.regex_versions += 1;
        REGEX_VERSIONS.check(self.regex_versions)
    }

    /// Charges the list to the budget. Nothing is charged if the list does not fit.
    pub(super) fn spend(&mut self, list: &GroupList) -> Result<(), Limit> {
        let patterns = &list.groups.patterns;
        let count = self.groups + list.groups.exact.len() + patterns.len();
        GROUPS.check(count)?;
        let own = [patterns.len(), patterns.iter().map(String::len).sum(), list.compiled_bytes];
        let together = [0, 1, 2].map(|at| self.batch[at] + own[at]);
        let mut limits = [REGEXES, ALL_REGEX_BYTES, COMPILED_BYTES].into_iter().zip(together);
        if patterns.is_empty() || limits.all(|(limit, amount)| limit.check(amount).is_ok()) {
            self.batch = together;
        } else {
            REGEX_BATCHES.check(self.full_batches + 2)?;
            self.full_batches += 1;
            self.batch = own;
        }
        self.groups = count;
        Ok(())
    }
}

#[cfg(test)]
mod tests;
