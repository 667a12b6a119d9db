//! One app as Consul has it now.

use serin_consul::{Error, Instance, KvEntry};

use crate::compile::{self, Options, Service};
use crate::fleet::Store;
use crate::routes::{AppRoutes, Revision};
use crate::text::did_you_mean;

pub(crate) struct Current {
    pub(super) app: String,
    pub(super) prefix: String,
    pub(super) entries: Vec<KvEntry>,
    pub(super) instances: Vec<(Service, Vec<Instance>)>,
    /// Why its instances here are not known, if they are not.
    pub(super) blind: Option<String>,
    pub(super) allow_warning: bool,
    /// For an app with no keys, the end of a message that names the nearest.
    pub(super) hint: String,
}

impl Current {
    /// Its keys alone: every version looks down.
    pub(crate) async fn keys(store: &Store, app: &str) -> Result<Self, Error> {
        let entries = store.read(&format!("{}{app}/", store.prefix)).await?;
        let mut hint = String::new();
        if entries.is_empty() {
            let all = store.read(&store.prefix).await.unwrap_or_default();
            let apps =
                all.iter().filter_map(|it| it.key.strip_prefix(&store.prefix)?.split_once('/'));
            hint = did_you_mean(app, apps.map(|(app, _)| app));
        }
        let (app, prefix) = (app.to_owned(), store.prefix.clone());
        Ok(Self {
            app,
            prefix,
            entries,
            instances: Vec::new(),
            blind: None,
            allow_warning: false,
            hint,
        })
    }

    pub(crate) async fn read(store: &Store, app: &str, allow_warning: bool) -> Result<Self, Error> {
        let mut current = Self { allow_warning, ..Self::keys(store, app).await? };
        match store.client.watch_service(app).next().await {
            Ok(instances) => current.instances.push((app.into(), instances)),
            Err(error) => current.blind = Some(error.to_string()),
        }
        for datacenter in &current.now().rules.failover {
            if current.now().versions().all(|version| version.share.up || version.rules.disabled) {
                break;
            }
            let there = store.client.watch_service_in(app, datacenter).next().await;
            let service = Service { name: app.to_owned(), datacenter: Some(datacenter.clone()) };
            current.instances.push((service, there.unwrap_or_default()));
        }
        Ok(current)
    }

    /// The index of the latest write to its keys.
    pub(crate) fn index(&self) -> u64 {
        Revision::of(&self.entries).index
    }

    /// Why its instances here are not known, if they are not.
    pub(crate) fn blind(&self) -> Option<&str> {
        self.blind.as_deref()
    }

    /// A version's weight as its key has it, or 0.
    pub(crate) fn written_weight(&self, id: &str) -> String {
        let keys = self.spellings(&crate::rules::version_key(id, "weight"));
        let value = keys
            .iter()
            .filter_map(|key| self.entry(key))
            .rfind(|entry| !entry.value.trim_ascii().is_empty());
        value.map_or("0".into(), |entry| String::from_utf8_lossy(&entry.value).into_owned())
    }

    pub(crate) fn now(&self) -> AppRoutes {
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
