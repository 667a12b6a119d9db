//! A snapshot of one app's keys and instances in Consul.

use std::collections::BTreeSet;

use serin_consul::{Instance, KvEntry};

use crate::compile::{self, Options, Registered, Service};
use crate::routes::{AppRoutes, Revision, has_tag, identity, meta_version};
use crate::rules::{VersionKey, Weight, split_version_path, values};

pub struct AppSnapshot {
    pub(super) app: String,
    pub(super) prefix: String,
    pub(super) entries: Vec<KvEntry>,
    pub instances: Vec<(Service, Vec<Registered>)>,
    /// Why the app's local instances could not be read, if they could not.
    pub instances_error: Option<String>,
    pub allow_warning: bool,
    /// The sidecars' `--expose-tag`, if it is known.
    pub expose_tag: Option<String>,
    /// The sidecars' `--route-tags`.
    pub route_tags: compile::RouteTags,
    /// For an app with no keys, a message suffix that suggests the closest app name.
    pub hint: String,
}

impl AppSnapshot {
    /// Creates a snapshot with these keys and no instances, so every version looks down.
    pub fn new(prefix: &str, app: &str, entries: Vec<KvEntry>) -> Self {
        Self {
            app: app.to_owned(),
            prefix: prefix.to_owned(),
            entries,
            instances: Vec::new(),
            instances_error: None,
            allow_warning: false,
            expose_tag: None,
            route_tags: compile::RouteTags::default(),
            hint: String::new(),
        }
    }

    /// Returns the index of the latest write to the app's keys.
    pub fn index(&self) -> u64 {
        Revision::of(&self.entries).index
    }

    /// Returns why the app's local instances could not be read, if they could not.
    pub fn instances_error(&self) -> Option<&str> {
        self.instances_error.as_deref()
    }

    /// Returns a version's weight as its key spells it, if the key gives the effective `weight`.
    /// Otherwise this returns that weight as a plain number.
    pub fn written_weight(&self, id: &str, weight: f64) -> String {
        let keys = self.spellings(&VersionKey::Weight.of(id));
        let texts = keys.iter().filter_map(|key| str::from_utf8(&self.entry(key)?.value).ok());
        let mut texts = texts.map(serin_util::text::trim_all);
        let written = texts.rfind(|text| values::weight(text) == Ok(Weight::from_f64(weight)));
        written.map_or_else(|| weight.to_string(), str::to_owned)
    }

    /// Returns the routes as the weights give them, with no fallback.
    pub fn now(&self) -> AppRoutes {
        self.routes(&self.entries)
    }

    /// Returns the routes as they would be if the version had keys. Its instances then leave any
    /// version that has them only by a tag, or as the catch-all.
    pub fn with_version(&self, id: &str) -> AppRoutes {
        let now = self.now();
        if now.rules.versions.contains_key(id) {
            return now;
        }
        let implicit =
            now.versions().filter(|it| it.rules.weight.is_none() || self.index_of(it.id) == 0);
        let weights = implicit.map(|it| (it.id, it.weight())).chain([(id, 0.0)]);
        let added = weights.map(|(id, weight)| KvEntry {
            key: self.folder() + &VersionKey::Weight.of(id),
            value: weight.to_string().into(),
            modify_index: 0,
        });
        self.routes(&Vec::from_iter(self.entries.iter().cloned().chain(added)))
    }

    /// Returns the instances in the local datacenter.
    pub fn local(&self) -> impl Iterator<Item = &Registered> {
        let here = self.instances.iter().filter(|(service, _)| service.datacenter.is_none());
        here.flat_map(|(_, instances)| instances)
    }

    /// Returns the registrations of those of `instances` that are in the local datacenter.
    pub fn registrations<'a>(
        &self,
        instances: impl Iterator<Item = &'a Instance>,
    ) -> Vec<&Registered> {
        let wanted = BTreeSet::from_iter(instances.map(identity));
        self.local().filter(|it| wanted.contains(&identity(&it.instance))).collect()
    }

    /// Whether an instance has this name as its meta `version`, a tag or its ID.
    pub fn is_carried(&self, name: &str) -> bool {
        self.instances.iter().flat_map(|(_, list)| list).any(|Registered { instance, .. }| {
            instance.id == name
                || meta_version(instance).is_some_and(|id| id == name)
                || has_tag(instance, name)
        })
    }

    /// Returns the index of the latest write to a version's keys, or 0 if it has none.
    pub fn index_of(&self, id: &str) -> u64 {
        self.entries_of(id).map(|entry| entry.modify_index).max().unwrap_or(0)
    }

    pub(super) fn entries_of(&self, id: &str) -> impl Iterator<Item = &KvEntry> {
        let folder = self.folder();
        self.entries.iter().filter(move |entry| {
            let path = entry.key.strip_prefix(&folder).and_then(split_version_path);
            path.is_some_and(|(own, _)| own == id)
        })
    }

    pub(super) fn folder(&self) -> String {
        format!("{}{}/", self.prefix, self.app)
    }

    pub(super) fn routes(&self, entries: &[KvEntry]) -> AppRoutes {
        let options = Options {
            prefix: self.prefix.clone(),
            allow_warning: self.allow_warning,
            expose_tag: self.expose_tag.clone(),
            route_tags: self.route_tags,
            ..Options::default()
        };
        compile::preview(&options, &self.app, entries, &self.instances)
    }

    pub(super) fn entry(&self, key: &str) -> Option<&KvEntry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    /// Returns the full key of each existing spelling of `path`, or the key to create if there is
    /// none. Key names ignore case, but version ids do not.
    pub(super) fn spellings(&self, path: &str) -> Vec<String> {
        fn parts(path: &str) -> (String, &str, String) {
            let (rest, name) = path.rsplit_once('/').unwrap_or(("", path));
            let (folder, id) = rest.split_once('/').unwrap_or((rest, ""));
            (folder.to_ascii_lowercase(), id, name.trim().to_ascii_lowercase())
        }
        let folder = self.folder();
        let keys = self.entries.iter().map(|entry| &entry.key);
        let same =
            keys.filter(|key| key.strip_prefix(&folder).is_some_and(|it| parts(it) == parts(path)));
        Some(Vec::from_iter(same.cloned()))
            .filter(|keys| !keys.is_empty())
            .unwrap_or_else(|| vec![folder + path])
    }
}
