//! An operator's edit of an app's keys: the writes that it needs, and the objections to it.

mod checks;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serin_consul::{KvEntry, Operation};

use crate::routes::AppRoutes;
use crate::rules::{Affects, AppKey, Rules, VersionKey};
pub use checks::Objection;
pub use snapshot::AppSnapshot;

/// Consul's limit on the operations in one transaction.
const MAX_OPERATIONS: usize = 64;

/// Pairs of a version id and a value, as they were typed.
pub(crate) type Values = Vec<(String, String)>;

#[derive(Default)]
pub struct Edit {
    pub weights: Values,
    pub groups: Values,
    pub strategy: Option<String>,
    pub disable: Vec<String>,
    pub enable: Vec<String>,
    pub drop_default: bool,
}

/// A dry run of an edit on the keys as they were read.
pub struct Trial<'a> {
    edit: &'a Edit,
    current: &'a AppSnapshot,
    /// The new values of the keys that change, by full key.
    writes: BTreeMap<String, String>,
    pub before: AppRoutes,
    pub after: AppRoutes,
}

impl Edit {
    /// Whether the edit only disables versions. That is an emergency action, so unrelated problems
    /// must not block it.
    pub fn only_disables(&self) -> bool {
        let Self { weights, groups, strategy, disable: _, enable, drop_default } = self;
        weights.is_empty()
            && groups.is_empty()
            && enable.is_empty()
            && strategy.is_none()
            && !drop_default
    }

    fn versions(&self) -> impl Iterator<Item = &String> {
        let Self { weights, groups, strategy: _, disable, enable, drop_default: _ } = self;
        weights.iter().chain(groups).map(|(id, _)| id).chain(disable).chain(enable)
    }

    /// Returns the values to write, by key path below the app's folder.
    fn values(&self, rules: &Rules) -> BTreeMap<String, String> {
        let Self { weights, groups, strategy, disable, enable, drop_default } = self;
        let mut values = BTreeMap::new();
        let mut set = |id: &str, key: VersionKey, value: &str| {
            values.insert(key.of(id), value.to_owned());
        };
        for (id, version) in rules.versions.iter().filter(|(_, it)| *drop_default && it.default) {
            set(id, VersionKey::Groups, &version.groups_but_default().join(","));
        }
        // A template that renders a `map` reads this key of every version, and fails without it.
        for id in self.versions().filter(|id| !rules.versions.contains_key(*id)) {
            set(id, VersionKey::Groups, "");
        }
        groups.iter().for_each(|(id, list)| set(id, VersionKey::Groups, list));
        weights.iter().for_each(|(id, weight)| set(id, VersionKey::Weight, weight));
        disable.iter().for_each(|id| set(id, VersionKey::Disabled, "true"));
        enable.iter().for_each(|id| set(id, VersionKey::Disabled, "false"));
        values.extend(strategy.clone().map(|it| (AppKey::GroupingStrategy.name().to_owned(), it)));
        values
    }

    pub fn try_on<'a>(&'a self, current: &'a AppSnapshot) -> Trial<'a> {
        let before = current.routes(&current.entries);
        let (mut entries, mut writes) = (current.entries.clone(), BTreeMap::new());
        for (path, value) in self.values(&before.rules) {
            for key in current.spellings(&path) {
                if current.entry(&key).is_none_or(|entry| entry.value != value.as_bytes()) {
                    entries.retain(|entry| entry.key != key);
                    entries.push(KvEntry {
                        key: key.clone(),
                        value: value.clone().into(),
                        modify_index: 0,
                    });
                    writes.insert(key, value.clone());
                }
            }
        }
        Trial { edit: self, current, writes, before, after: current.routes(&entries) }
    }
}

impl Trial<'_> {
    pub fn changes_nothing(&self) -> bool {
        self.writes.is_empty()
    }

    /// Returns the writes, followed by checks that the other keys of the split are unchanged.
    /// Checks are left out as needed to keep `spare` operations free in the transaction.
    pub fn operations(&self, spare: usize) -> Vec<Operation> {
        let index = |key: &String| self.current.entry(key).map(|entry| entry.modify_index);
        let writes = self.writes.iter().map(|(key, value)| Operation::SwapKey {
            key: key.clone(),
            value: value.clone().into(),
            index: index(key),
        });
        // Disabling a version must not fail because a rollout has just changed a weight.
        let versions = self.before.rules.versions.keys().filter(|_| !self.edit.only_disables());
        let of_split = VersionKey::ALL.iter().filter(|key| key.affects() == Affects::Split);
        let paths = of_split.flat_map(|key| versions.clone().map(|id| key.of(id)));
        let judged = paths.flat_map(|path| self.current.spellings(&path));
        let checks = judged.filter(|key| !self.writes.contains_key(key));
        let checks = checks.map(|key| Operation::CheckKey { index: index(&key), key });
        writes
            .chain(checks.take(MAX_OPERATIONS.saturating_sub(self.writes.len() + spare)))
            .collect()
    }
}
