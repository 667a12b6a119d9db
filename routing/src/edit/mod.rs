//! An operator's edit of an app's keys: the writes that it needs, and the objections to it.

mod checks;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serin_consul::{KvEntry, Operation};

use crate::compile;
use crate::routes::{self, AppRoutes};
use crate::rules::{self, Affects, AppKey, Rules, VersionKey, Weight, split_version_path};
pub use checks::Objection;
pub use snapshot::AppSnapshot;

/// Consul's limit on the operations in one transaction.
pub const MAX_OPERATIONS: usize = 64;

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
    /// The version that is to have the group `default`, in place of any other.
    pub default_to: Option<String>,
    /// Pairs of a path below the app's folder and a value. An empty value deletes the key.
    pub keys: Values,
    /// The versions whose keys are all deleted.
    pub remove: Vec<String>,
}

/// A dry run of an edit on the keys as they were read.
pub struct Trial<'a> {
    edit: &'a Edit,
    current: &'a AppSnapshot,
    /// The new values of the keys that change, by full key.
    writes: BTreeMap<String, String>,
    deletions: BTreeSet<String>,
    pub before: AppRoutes,
    pub after: AppRoutes,
}

impl Edit {
    /// Whether the edit only disables versions. That is an emergency action, so unrelated problems
    /// must not block it.
    pub fn only_disables(&self) -> bool {
        let Self {
            weights,
            groups,
            strategy,
            disable: _,
            enable,
            drop_default,
            default_to,
            keys,
            remove,
        } = self;
        [weights, groups, keys].iter().all(|values| values.is_empty())
            && enable.is_empty()
            && remove.is_empty()
            && strategy.is_none()
            && default_to.is_none()
            && !drop_default
    }

    /// Whether the edit could give the app a host or a path that another app has.
    pub fn changes_hosts(&self) -> bool {
        let is_mount = |path| matches!(AppKey::named(path), Some(AppKey::Hosts | AppKey::Paths));
        self.keys.iter().any(|(path, _)| is_mount(path))
    }

    /// Returns the versions that the edit writes keys of.
    fn versions(&self) -> impl Iterator<Item = &str> {
        let Self {
            weights,
            groups,
            strategy: _,
            disable,
            enable,
            drop_default: _,
            default_to,
            keys,
            remove: _,
        } = self;
        let named = weights.iter().chain(groups).map(|(id, _)| id);
        let named = named.chain(disable).chain(enable).chain(default_to).map(String::as_str);
        let written = keys.iter().filter(|(_, value)| !value.is_empty());
        named.chain(written.filter_map(|(path, _)| Some(split_version_path(path)?.0)))
    }

    /// Returns the values to write, by key path below the app's folder. `None` deletes a key.
    fn values(&self, rules: &Rules) -> BTreeMap<String, Option<String>> {
        let Self {
            weights,
            groups,
            strategy,
            disable,
            enable,
            drop_default,
            default_to,
            keys,
            remove: _,
        } = self;
        let mut values = BTreeMap::new();
        if self.versions().next().is_some() {
            values.extend(settled_builds(rules));
        }
        let mut set = |id: &str, key: VersionKey, value: &str| {
            values.insert(key.of(id), Some(value.to_owned()));
        };
        for id in self.versions().filter(|id| !rules.versions.contains_key(*id)) {
            // A template that renders a `map` reads this key of every version, and fails without it.
            set(id, VersionKey::Groups, "");
            // An app's only version needs no weight key until there is a second one.
            let only = rules
                .versions
                .iter()
                .find(|(_, it)| it.weight.is_none() && rules.weight_of(it) > Weight::ZERO);
            only.filter(|_| weights.is_empty()).inspect(|(id, _)| set(id, VersionKey::Weight, "1"));
        }
        let moves_default = *drop_default || default_to.is_some();
        for (id, version) in rules.versions.iter().filter(|(_, it)| moves_default && it.default) {
            set(id, VersionKey::Groups, &version.groups_but_default().join(","));
        }
        if let Some(id) = default_to {
            let own = rules.versions.get(id).map(|it| it.groups_but_default()).unwrap_or_default();
            set(id, VersionKey::Groups, &[own, vec!["default"]].concat().join(","));
        }
        groups.iter().for_each(|(id, list)| set(id, VersionKey::Groups, list));
        weights.iter().for_each(|(id, weight)| set(id, VersionKey::Weight, weight));
        disable.iter().for_each(|id| set(id, VersionKey::Disabled, "true"));
        enable.iter().for_each(|id| set(id, VersionKey::Disabled, "false"));
        // What a person writes holds for every build, even if the value is the one that was there.
        values.extend(weights.iter().map(|(id, _)| (VersionKey::WeightFor.of(id), None)));
        values
            .extend(disable.iter().chain(enable).map(|id| (VersionKey::DisabledFor.of(id), None)));
        values.extend(
            strategy.clone().map(|it| (AppKey::GroupingStrategy.name().to_owned(), Some(it))),
        );
        for (path, value) in keys {
            values.insert(path.clone(), Some(value.clone()).filter(|value| !value.is_empty()));
        }
        values
    }

    pub fn try_on<'a>(&'a self, current: &'a AppSnapshot) -> Trial<'a> {
        let before = current.now();
        let removed = self.remove.iter().flat_map(|id| current.entries_of(id));
        let mut deletions = BTreeSet::from_iter(removed.map(|entry| entry.key.clone()));
        let mut writes = BTreeMap::new();
        for (path, value) in self.values(&before.rules) {
            for key in current.spellings(&path) {
                match (current.entry(&key), &value) {
                    (Some(_), None) => _ = deletions.insert(key),
                    (old, Some(new)) if old.is_none_or(|old| old.value != new.as_bytes()) => {
                        writes.insert(key, new.clone());
                    }
                    _ => {}
                }
            }
        }
        deletions.retain(|key| !writes.contains_key(key));
        let after = current.routes(&edited(&current.entries, &writes, &deletions));
        Trial { edit: self, current, writes, deletions, before, after }
    }
}

/// Returns the values that make the keys state what holds since a build left its version.
fn settled_builds(rules: &Rules) -> Vec<(String, Option<String>)> {
    let mut values = Vec::new();
    let written = rules.written_versions.iter().flat_map(|versions| versions.iter());
    for (id, old, new) in written.filter_map(|(id, old)| Some((id, old, rules.versions.get(id)?))) {
        let mut set = |key: VersionKey, value| values.push((key.of(id), value));
        if old.weight != new.weight {
            set(VersionKey::Weight, new.weight.map(|weight| weight.as_f64().to_string()));
        }
        if old.default != new.default {
            set(VersionKey::Groups, Some(new.written_groups.join(",")));
        }
        if old.disabled != new.disabled {
            set(VersionKey::Disabled, Some(new.disabled.to_string()));
        }
        if new.build_has_left {
            VersionKey::FOR_BUILDS.into_iter().for_each(|(_, for_build)| set(for_build, None));
        }
    }
    values
}

fn edited(
    entries: &[KvEntry],
    writes: &BTreeMap<String, String>,
    deletions: &BTreeSet<String>,
) -> Vec<KvEntry> {
    let kept =
        entries.iter().filter(|it| !writes.contains_key(&it.key) && !deletions.contains(&it.key));
    let written = writes.iter().map(|(key, value)| KvEntry {
        key: key.clone(),
        value: value.clone().into(),
        modify_index: u64::MAX,
    });
    kept.cloned().chain(written).collect()
}

impl Trial<'_> {
    pub fn changes_nothing(&self) -> bool {
        self.changed_keys().next().is_none()
    }

    pub fn only_deletes(&self) -> bool {
        self.writes.is_empty() && !self.deletions.is_empty()
    }

    fn changed_keys(&self) -> impl Iterator<Item = &String> {
        self.writes.keys().chain(&self.deletions)
    }

    /// Returns each key that changes, by its path below the app's folder, as a history shows it.
    pub fn changes(&self) -> Vec<(String, routes::Values)> {
        let folder = self.current.folder();
        let change = |key: &String| {
            let path = key.strip_prefix(&folder).filter(|path| !rules::is_internal(path))?;
            let old = self.current.entry(key).map(|entry| &*entry.value);
            let new = self.writes.get(key).map(String::as_bytes);
            Some((path.to_owned(), routes::Values::of(path, old, new)))
        };
        self.changed_keys().filter_map(change).collect()
    }

    /// Returns the objection if another app has a host and path that the edit asks for. `all` has
    /// the keys of every app.
    pub fn host_clash(&self, all: Vec<KvEntry>) -> Option<Objection> {
        let after = edited(&all, &self.writes, &self.deletions);
        let clash = compile::host_clash(&self.current.prefix, &self.current.app, all, after)?;
        Some(Objection::BadValue(clash.key, clash.cause))
    }

    /// Returns the changes, followed by checks that the other keys of the split are unchanged.
    /// Checks are left out as needed to keep `spare` operations free in the transaction.
    pub fn operations(&self, spare: usize) -> Vec<Operation> {
        let index = |key: &String| self.current.entry(key).map(|entry| entry.modify_index);
        let check = |key: String| Operation::CheckKey { index: index(&key), key };
        let writes = self.writes.iter().map(|(key, value)| Operation::SwapKey {
            key: key.clone(),
            value: value.clone().into(),
            index: index(key),
        });
        let deletions = self.deletions.iter().map(|key| Operation::DeleteKey { key: key.clone() });

        // Disabling a version must not fail because a rollout has just changed a weight.
        let mut versions =
            Vec::from_iter(self.before.versions().filter(|_| !self.edit.only_disables()));
        versions.sort_by_key(|it| {
            it.share.weight == 0 && !self.edit.remove.iter().any(|id| id == it.id)
        });
        let of_split = || VersionKey::ALL.iter().filter(|key| key.affects() == Affects::Split);
        let paths = versions.iter().flat_map(|version| of_split().map(|key| key.of(version.id)));
        let judged = paths.flat_map(|path| self.current.spellings(&path));
        let room = MAX_OPERATIONS.saturating_sub(self.changed_keys().count() + spare);
        let checks = judged.filter(|key| !self.writes.contains_key(key)).take(room).map(check);
        // A key is checked before it is deleted.
        writes.chain(checks).chain(deletions).collect()
    }
}
