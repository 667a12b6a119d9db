//! The apps that Consul defines, by keys or by tags.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serin_consul::KvEntry;

use super::Options;
use super::definition::Definition;
use super::tags::{Tagged, Tags};
use crate::routes::{Origin, Revision};
use crate::rules::{Affects, Keys, VersionKey, affected_by, is_internal};

/// What has become of an app's tags.
#[derive(PartialEq)]
enum TagState {
    Present(Arc<Tagged>),
    /// The service has lost all its instances, which may be an accident.
    Vanished(Arc<Tagged>),
    /// The instances no longer have the tags, which is deliberate.
    Withdrawn,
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
    /// The apps that have or lately had tags for `--route-tags`, by [`tag_key`].
    tagged: BTreeMap<String, (String, TagState)>,
    awaits_tags: bool,
}

impl Definitions {
    pub(super) fn new(options: &Options) -> Self {
        let services = options.expose_tag.is_none().then(BTreeMap::new);
        let (ahead, tagged, awaits_tags) =
            (BTreeMap::new(), BTreeMap::new(), options.route_tags.are_read());
        Self { keyed: None, index: 0, ahead, services, tagged, awaits_tags }
    }

    /// Returns whether the first reading of all tags has just ended.
    pub(super) fn note_tags_known(&mut self, tags: &Tags) -> bool {
        let has_ended = self.awaits_tags && tags.are_known();
        self.awaits_tags &= !has_ended;
        has_ended
    }

    /// Returns whether that changes anything.
    pub(super) fn set_tagged(
        &mut self,
        name: String,
        tagged: Option<Tagged>,
        has_vanished: bool,
    ) -> bool {
        let old = self.tag_state(&name);
        let new = match (tagged, old) {
            (Some(tagged), _) => TagState::Present(tagged.into()),
            (None, None | Some(TagState::Withdrawn)) => return false,
            (None, Some(TagState::Present(last) | TagState::Vanished(last))) if has_vanished => {
                TagState::Vanished(last.clone())
            }
            (None, Some(_)) => TagState::Withdrawn,
        };
        let has_changed = old != Some(&new);
        if has_changed {
            self.tagged.insert(tag_key(&name), (name, new));
        }
        has_changed
    }

    /// Forgets the tags that are gone, unless their app is still there.
    pub(super) fn forget_untagged(&mut self, is_app: impl Fn(&str) -> bool) {
        self.tagged
            .retain(|_, (name, state)| matches!(state, TagState::Present(_)) || is_app(name));
    }

    fn tag_state(&self, name: &str) -> Option<&TagState> {
        Some(&Some(&self.tagged).filter(|all| !all.is_empty())?.get(&tag_key(name))?.1)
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
        self.keyed.is_some() && self.services.is_some() && !self.awaits_tags
    }

    /// Whether the keys or the service that defined an app are gone. Removing the tag from a
    /// service does not count, because that is deliberate.
    pub(super) fn has_lost(&self, name: &str, origin: Origin) -> bool {
        let keyed = self.keyed.as_ref().is_some_and(|apps| apps.contains_key(name));
        let is_gone = || match self.tag_state(name) {
            Some(state) => matches!(state, TagState::Vanished(_)),
            None => self.service(name).is_none(),
        };
        !keyed && (origin == Origin::Keys || is_gone())
    }

    pub(super) fn of(&self, name: &str) -> Option<Definition> {
        let keys = self.keyed.as_ref().and_then(|apps| apps.get(name));
        let keys = keys.map(|keys| self.ahead.get(name).map_or(keys, |(_, later)| later).clone());
        let exposed = self.service(name).is_some_and(Option::is_some);
        let tagged = match self.tag_state(name) {
            Some(TagState::Present(tagged)) => Some(tagged.clone()),
            Some(TagState::Vanished(last)) if keys.is_some() => Some(last.clone()),
            _ => None,
        };
        (exposed || keys.is_some() || tagged.is_some()).then(|| Definition {
            keys: keys.unwrap_or_default(),
            exposed,
            tagged,
        })
    }

    /// Returns every definition. A service and keys whose names differ only in case are one app.
    pub(super) fn all(&self) -> BTreeMap<String, Definition> {
        let keyed = || self.keyed.iter().flat_map(BTreeMap::keys);
        let taken = LazyCell::new(|| BTreeSet::from_iter(keyed().map(|name| name.to_lowercase())));
        let services = self.services.iter().flatten();
        let exposed =
            services.filter_map(|(folded, name)| name.as_ref().filter(|_| !taken.contains(folded)));
        let tagged = self.tagged.iter().filter(|(folded, _)| !taken.contains(*folded));
        let names = keyed().chain(exposed).chain(tagged.map(|(_, (name, _))| name));
        names.filter_map(|name| Some((name.clone(), self.of(name)?))).collect()
    }
}

/// Consul ignores the case of a service's name, but the path of one of Fabio's routes has case.
fn tag_key(app: &str) -> String {
    if app.contains('/') { app.to_owned() } else { app.to_lowercase() }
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
