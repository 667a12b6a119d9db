//! One app as Consul has it now.

use serin_consul::{Instance, KvEntry};

use crate::compile::{self, Options, Service};
use crate::routes::{AppRoutes, Revision};
use crate::rules::VersionKey;

pub struct AppSnapshot {
    pub(super) app: String,
    pub(super) prefix: String,
    pub(super) entries: Vec<KvEntry>,
    pub instances: Vec<(Service, Vec<Instance>)>,
    /// Why its instances here are not known, if they are not.
    pub instances_error: Option<String>,
    pub allow_warning: bool,
    /// For an app with no keys, the end of a message that names the nearest.
    pub hint: String,
}

impl AppSnapshot {
    /// The app with these keys and no instances, so that every version looks down.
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

    /// The index of the latest write to its keys.
    pub fn index(&self) -> u64 {
        Revision::of(&self.entries).index
    }

    /// Why its instances here are not known, if they are not.
    pub fn instances_error(&self) -> Option<&str> {
        self.instances_error.as_deref()
    }

    /// A version's weight as its key has it, or 0.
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

    /// The whole keys that stand for a path below its folder. Names ignore case; a version's id does not.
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
