//! The apps that Consul defines, by keys or by a tag.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serin_consul::KvEntry;

use super::Options;
use crate::routes::{Origin, Revision};
use crate::rules::{Affects, Keys, VersionKey, affected_by, is_internal};

#[derive(Clone, Default, PartialEq)]
pub(super) struct Definition {
    pub(super) keys: Arc<Keys>,
    /// Whether the service has the expose tag.
    pub(super) exposed: bool,
}

impl Definition {
    pub(super) fn origin(&self) -> Origin {
        if self.keys.is_empty() { Origin::Tag } else { Origin::Keys }
    }
}

/// The latest keys and catalog from Consul. Each is `None` until Consul has answered.
pub(super) struct Definitions {
    keyed: Option<BTreeMap<String, Arc<Keys>>>,
    /// The index of the latest write to the keys in `keyed`.
    index: u64,
    /// The newer keys that a shard's watch has delivered for an app, with their index.
    ahead: BTreeMap<String, (u64, Arc<Keys>)>,
    /// Every service, by its name in lower case because Consul ignores case. The value is the
    /// registered name if the service has the expose tag.
    services: Option<BTreeMap<String, Option<String>>>,
}

impl Definitions {
    pub(super) fn new(options: &Options) -> Self {
        let services = options.expose_tag.is_none().then(BTreeMap::new);
        Self { keyed: None, index: 0, ahead: BTreeMap::new(), services }
    }

    pub(super) fn set_keys(&mut self, entries: Vec<KvEntry>, options: &Options) {
        let (before, index) = (self.index, Revision::of(&entries).index);
        self.index = index;
        // A lower index may mean a snapshot restore, which also undoes the newer writes.
        self.ahead.retain(|_, (own, _)| *own > index && index >= before);
        let apps = by_app(entries, options);
        let mut old = self.keyed.take().unwrap_or_default();
        let wanted = apps.into_iter().filter(|(name, _)| options.routes(name));
        let shared = wanted.map(|(name, (_, keys))| {
            let same = old.remove(&name).filter(|old| **old == keys);
            (name, same.unwrap_or_else(|| Arc::new(keys)))
        });
        self.keyed = Some(shared.collect());
    }

    /// Applies the keys from a shard's watch, which arrive sooner than the whole prefix does.
    /// Returns the names of the apps among them.
    pub(super) fn set_some_keys(
        &mut self,
        entries: Vec<KvEntry>,
        options: &Options,
    ) -> Vec<String> {
        let apps = by_app(entries, options).into_iter();
        apps.map(|(name, (index, keys))| {
            self.set_keys_of(&name, index, keys);
            name
        })
        .collect()
    }

    /// Applies one app's newer keys. A change that may affect other apps, such as new hosts or a
    /// deletion, waits for the whole prefix.
    fn set_keys_of(&mut self, name: &str, index: u64, keys: Keys) {
        if self.ahead.get(name).is_some_and(|(own, _)| *own >= index) {
            self.ahead.remove(name);
        }
        let Some(known) = self.keyed.as_ref().and_then(|apps| apps.get(name)) else { return };
        let may_go_ahead = |key: &str| affected_by(key) != Affects::App;
        if index > self.index
            && known.keys().all(|key| keys.contains_key(key) || is_internal(key))
            && keys.iter().all(|(key, value)| may_go_ahead(key) || known.get(key) == Some(value))
        {
            self.ahead.insert(name.to_owned(), (index, Arc::new(keys)));
        }
    }

    pub(super) fn set_catalog(&mut self, tags: BTreeMap<String, Vec<String>>, options: &Options) {
        let Some(tag) = &options.expose_tag else { return };
        let mut services = BTreeMap::new();
        for (name, tags) in tags {
            let exposed_as: &mut Option<_> = services.entry(name.to_lowercase()).or_default();
            if options.routes(&name) && tags.iter().any(|own| own.eq_ignore_ascii_case(tag)) {
                *exposed_as = Some(name);
            }
        }
        self.services = Some(services);
    }

    fn service(&self, name: &str) -> Option<&Option<String>> {
        self.services.as_ref().filter(|all| !all.is_empty())?.get(&name.to_lowercase())
    }

    pub(super) fn are_known(&self) -> bool {
        self.keyed.is_some() && self.services.is_some()
    }

    /// Whether the keys or the service that defined an app are gone. Removing the tag from a
    /// service does not count, because that is deliberate.
    pub(super) fn has_lost(&self, name: &str, origin: Origin) -> bool {
        let keyed = self.keyed.as_ref().is_some_and(|apps| apps.contains_key(name));
        !keyed && (origin == Origin::Keys || self.service(name).is_none())
    }

    pub(super) fn of(&self, name: &str) -> Option<Definition> {
        let keys = self.keyed.as_ref().and_then(|apps| apps.get(name));
        let keys = keys.map(|keys| self.ahead.get(name).map_or(keys, |(_, later)| later).clone());
        let exposed = self.service(name).is_some_and(Option::is_some);
        (exposed || keys.is_some()).then(|| Definition { keys: keys.unwrap_or_default(), exposed })
    }

    /// Returns every definition. A service and keys whose names differ only in case are one app.
    pub(super) fn all(&self) -> BTreeMap<String, Definition> {
        let keyed = || self.keyed.iter().flat_map(BTreeMap::keys);
        let taken = LazyCell::new(|| BTreeSet::from_iter(keyed().map(|name| name.to_lowercase())));
        let services = self.services.iter().flatten();
        let exposed =
            services.filter_map(|(folded, name)| name.as_ref().filter(|_| !taken.contains(folded)));
        keyed().chain(exposed).filter_map(|name| Some((name.clone(), self.of(name)?))).collect()
    }
}

/// Groups the keys by app, with the index of the latest write to each app's keys.
fn by_app(entries: Vec<KvEntry>, options: &Options) -> BTreeMap<String, (u64, Keys)> {
    let mut apps = BTreeMap::<String, (u64, Keys)>::new();
    let outdated = outdated_builds(&entries);
    for entry in entries.into_iter().filter(|entry| !outdated.contains(&entry.key)) {
        let path = entry.key.strip_prefix(&options.prefix).filter(|path| !path.ends_with('/'));
        if let Some((app, key)) = path.and_then(|path| path.split_once('/')) {
            let (index, keys) = apps.entry(app.to_owned()).or_default();
            *index = entry.modify_index.max(*index);
            keys.insert(key.to_owned(), entry.value);
        }
    }
    apps
}

/// Returns each `weightFor` or `disabledFor` that is older than the key which it is about. A person
/// has written that key since, and what a person writes holds for every build.
fn outdated_builds(entries: &[KvEntry]) -> BTreeSet<String> {
    let mut outdated = BTreeSet::new();
    for (key, for_build) in VersionKey::FOR_BUILDS {
        let marks = entries.iter().filter_map(|entry| {
            Some((entry.key.strip_suffix(for_build.name())?.strip_suffix('/')?, entry))
        });
        let marks = BTreeMap::from_iter(marks);
        for entry in entries.iter().take_while(|_| !marks.is_empty()) {
            let Some((folder, name)) = entry.key.rsplit_once('/') else { continue };
            let is_later = |mark: &&&KvEntry| {
                VersionKey::named(name) == Some(key) && entry.modify_index > mark.modify_index
            };
            outdated.extend(marks.get(folder).filter(is_later).map(|mark| mark.key.clone()));
        }
    }
    outdated
}

/// Whether a change that removes `removed` of `all` apps is probably an accident.
pub(super) fn is_mass_removal(removed: usize, all: usize) -> bool {
    removed == all || (all >= 4 && removed * 2 > all)
}
