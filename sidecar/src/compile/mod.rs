//! From keys, instances and addresses to routes. No I/O and no clock; only changed apps cost work.

mod app;
mod claims;
mod members;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use serin_consul::{Instance, KvEntry};
use wildmatch::WildMatch;

use crate::routes::Routes;
use crate::rules::UpstreamHost;
use app::{AppState, Definition};
use members::Network;

#[derive(Default)]
pub(crate) struct Options {
    /// Empty, or ending in a slash.
    pub(crate) prefix: String,
    /// Empty for all apps.
    pub(crate) apps: Vec<WildMatch>,
    pub(crate) expose_tag: Option<String>,
    pub(crate) allow_warning: bool,
    pub(crate) upstream_host: UpstreamHost,
    pub(crate) upstream_port: Option<u16>,
}

/// The whole current state of one thing.
pub(crate) enum Input {
    Keys(Vec<KvEntry>),
    /// The tags of every service.
    Catalog(BTreeMap<String, Vec<String>>),
    Instances(String, Vec<Instance>),
    Addresses(String, Result<Vec<IpAddr>, String>),
    /// The nodes that gossip finds failed or gone.
    LostNodes(BTreeSet<String>),
}

pub(crate) struct Compiler {
    options: Options,
    has_keys: bool,
    /// `None` until the catalog is known.
    exposed: Option<BTreeSet<String>>,
    apps: BTreeMap<String, AppState>,
    network: Network,
    routes: Routes,
    rules_changed: bool,
    app_removed: bool,
    unpublished: bool,
    complete: bool,
}

impl Compiler {
    pub(crate) fn new(options: Options) -> Self {
        Self {
            has_keys: false,
            exposed: options.expose_tag.is_none().then(BTreeSet::new),
            options,
            apps: BTreeMap::new(),
            network: Network::default(),
            routes: Routes::default(),
            rules_changed: false,
            app_removed: false,
            unpublished: true,
            complete: false,
        }
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    /// The services whose instances it needs, in order.
    pub(crate) fn services(&self) -> impl Iterator<Item = &String> + Clone {
        self.apps.keys()
    }

    /// The host names whose addresses it needs, in order.
    pub(crate) fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.network.names.keys()
    }

    pub(crate) fn handle(&mut self, input: Input) {
        match input {
            Input::Keys(entries) => {
                self.has_keys = true;
                self.define(self.by_app(entries));
            }
            Input::Catalog(services) => {
                let tag = self.options.expose_tag.as_ref();
                let tagged = services
                    .into_iter()
                    .filter(|(_, tags)| tag.is_some_and(|tag| tags.contains(tag)));
                self.exposed = Some(tagged.map(|(name, _)| name).collect());
                let keyed = self.apps.iter().filter(|(_, app)| !app.definition.0.is_empty());
                self.define(
                    keyed
                        .map(|(name, app)| (name.clone(), (app.definition.0.clone(), false)))
                        .collect(),
                );
            }
            Input::Instances(service, instances) => {
                if let Some(app) = self.apps.get_mut(&service) {
                    app.set_instances(instances);
                }
            }
            Input::LostNodes(lost) => {
                let changed = lost.symmetric_difference(&self.network.lost_nodes).collect();
                self.apps
                    .values_mut()
                    .filter(|app| app.is_on_any(&changed))
                    .for_each(AppState::reassign);
                self.network.lost_nodes = lost;
            }
            Input::Addresses(name, outcome) => {
                if let Some(known) = self.network.names.get_mut(&name) {
                    *known = Some(outcome);
                    self.apps
                        .values_mut()
                        .filter(|app| app.names.contains(&name))
                        .for_each(AppState::reassign);
                }
            }
        }
    }

    /// The routes, if they have changed. The first come only when every app's are known; after
    /// that a new app joins them when its own are.
    pub(crate) fn compile(&mut self) -> Option<Routes> {
        if !self.has_keys || self.exposed.is_none() {
            return None;
        }
        let mut names_changed = self.app_removed;
        if std::mem::take(&mut self.rules_changed) {
            self.choose_rules();
        }
        for (name, app) in self.apps.iter_mut().filter(|(_, app)| app.dirty) {
            app.dirty = false;
            names_changed |= !app.names.is_empty() || !self.network.names.is_empty();
            if let Some(routes) = app.routes(&self.network, &self.options) {
                self.routes.apps.insert(name.as_str().into(), Arc::new(routes));
                self.unpublished = true;
            }
        }
        if names_changed {
            self.collect_names();
        }
        self.complete |= self.routes.apps.len() == self.apps.len();
        (self.complete && std::mem::take(&mut self.unpublished)).then(|| self.routes.clone())
    }

    fn by_app(&self, entries: Vec<KvEntry>) -> BTreeMap<String, Definition> {
        let mut apps = BTreeMap::<String, Definition>::new();
        for entry in entries {
            let path =
                entry.key.strip_prefix(&self.options.prefix).filter(|path| !path.ends_with('/'));
            if let Some((app, key)) = path.and_then(|path| path.split_once('/')) {
                apps.entry(app.to_owned()).or_default().0.insert(key.to_owned(), entry.value);
            }
        }
        apps
    }

    fn define(&mut self, mut definitions: BTreeMap<String, Definition>) {
        for name in self.exposed.iter().flatten() {
            definitions.entry(name.clone()).or_default().1 = true;
        }
        let globs = &self.options.apps;
        definitions.retain(|name, _| {
            !name.is_empty() && (globs.is_empty() || globs.iter().any(|glob| glob.matches(name)))
        });

        for (name, _) in self.apps.extract_if(.., |name, _| !definitions.contains_key(name)) {
            self.unpublished |= self.routes.apps.remove(name.as_str()).is_some();
            self.app_removed = true;
        }
        for (name, definition) in definitions {
            match self.apps.get_mut(&name) {
                Some(app) if app.definition == definition => {}
                Some(app) => app.redefine(&name, definition, &self.options),
                None => {
                    let app = AppState::new(&name, definition, &self.options);
                    self.apps.insert(name, app);
                }
            }
        }
        self.rules_changed = true;
    }

    /// Only a change of hosts or paths concerns the apps that did not change.
    fn choose_rules(&mut self) {
        let contest = std::mem::take(&mut self.app_removed)
            || self.apps.values().any(|app| app.dirty && app.disturbs_hosts());
        let concerned = |app: &AppState| contest || app.dirty;
        let apps = self.apps.iter().filter(|(_, app)| concerned(app));
        let mut claims: Vec<_> = apps.map(|(name, app)| app.claim(name)).collect();
        claims::settle(&mut claims);

        let outcomes: Vec<_> = claims.into_iter().map(|claim| (claim.rules, claim.lost)).collect();
        let apps = self.apps.iter_mut().filter(|(_, app)| concerned(app));
        for ((name, app), (rules, lost)) in apps.zip(outcomes) {
            app.serve(name, rules, lost, &self.options);
        }
    }

    fn collect_names(&mut self) {
        let wanted: BTreeSet<_> = self.apps.values().flat_map(|app| &app.names).collect();
        let keep = |name: &String| (name.clone(), self.network.names.remove(name).flatten());
        self.network.names = wanted.into_iter().map(keep).collect();
    }
}
