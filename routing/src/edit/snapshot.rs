//! A snapshot of one app's keys and instances in Consul.

use serin_consul::{Instance, KvEntry};

use crate::compile::{self, Options, Service};
use crate::routes::{AppRoutes, Revision};
use crate::rules::VersionKey;

pub struct AppSnapshot {
    pub(super) app: String,
    pub(super) prefix: String,
    pub(super) entries: Vec<KvEntry>,
    pub instances: Vec<(Service, Vec<Instance>)>,
    /// Why the app's local instances could not be read, if they could not.
    pub instances_error: Option<String>,
    pub allow_warning: bool,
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

    /// Returns a version's weight as written in its key, or `0` if there is none.
    pub fn written_weight(&self, id: &str) -> String {
        let keys = self.spellings(&VersionKey::Weight.of(id));
        let value = keys
            .iter()
            .filter_map(|key| self.entry(key))
            .rfind(|entry| !entry.value.trim_ascii().is_empty());
        value.map_or("0".into(), |entry| String::from_utf8_lossy(&entry.value).into_owned())
    }

    pub fn now(&self) -> AppRoutes {
        self.routes(&self.entries)
    }

    pub(super) fn routes(&self, entries: &[KvEntry]) -> AppRoutes {
        let options = Options {
            prefix: self.prefix.clone(),
            allow_warning: self.allow_warning,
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
        let folder = format!("{}{}/", self.prefix, self.app);
        let keys = self.entries.iter().map(|entry| &entry.key);
        let same =
            keys.filter(|key| key.strip_prefix(&folder).is_some_and(|it| parts(it) == parts(path)));
        Some(Vec::from_iter(same.cloned()))
            .filter(|keys| !keys.is_empty())
            .unwrap_or_else(|| vec![folder + path])
    }
}
