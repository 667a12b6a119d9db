//! From keys, instances and addresses to routes. No I/O, and it is told the time. Only changed
//! apps cost work.

mod app;
mod apps;
mod assignment;
mod claims;
mod definitions;
mod hold;
mod instances;
mod listing;
mod network;
mod preview;
mod restore;
mod reuse;
mod serving;
mod stranded;
mod table;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serin_consul::{Health, Instance, KvEntry};
use wildmatch::WildMatch;

use crate::routes::{Address, Revision, Routes};
use crate::rules::UpstreamHost;
use app::AppState;
pub use apps::{MAX_APPS, UnknownApp};
use definitions::Definitions;
pub use network::Lookup;
use network::Network;
pub use preview::preview;
use restore::Restored;
use reuse::Reuse;

#[derive(Default)]
pub struct Options {
    /// Empty, or ending in a slash.
    pub prefix: String,
    /// Empty for all apps.
    pub apps: Vec<WildMatch>,
    pub expose_tag: Option<String>,
    pub allow_warning: bool,
    pub upstream_host: UpstreamHost,
    pub upstream_port: Option<u16>,
    /// Zero turns holds off.
    pub hold_timeout: Duration,
}

impl Options {
    pub fn app_globs(&self) -> Vec<String> {
        self.apps.iter().map(ToString::to_string).collect()
    }

    fn routes(&self, app: &str) -> bool {
        !app.is_empty() && (self.apps.is_empty() || self.apps.iter().any(|glob| glob.matches(app)))
    }

    fn admits(&self, health: Health) -> bool {
        health == Health::Passing || (health == Health::Warning && self.allow_warning)
    }
}

/// An app's instances in one datacenter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Service {
    pub name: String,
    /// `None` for this one.
    pub datacenter: Option<String>,
}

impl From<&str> for Service {
    fn from(name: &str) -> Self {
        Self { name: name.to_owned(), datacenter: None }
    }
}

/// The whole current state of one thing.
pub enum Input {
    Keys(Vec<KvEntry>),
    /// All the keys of some apps, ahead of the others'.
    SomeKeys(Vec<KvEntry>),
    /// The tags of every service.
    Catalog(BTreeMap<String, Vec<String>>),
    Instances(Service, Vec<Instance>),
    /// Its instances cannot be read just now.
    Unreadable(Service),
    /// Its instances cannot be read, and waiting will not mend that.
    Refused(Service),
    /// The instances of a service that is not routed here.
    Unrouted(String, Vec<Instance>),
    Addresses(String, Lookup),
    /// The nodes that gossip finds failed or gone.
    LostNodes(BTreeSet<String>),
}

/// What an app's routes depend on, besides its own keys and instances.
#[derive(Clone, Copy)]
struct Context<'a> {
    options: &'a Options,
    network: &'a Network,
    now: SystemTime,
}

impl Context<'_> {
    fn hold_ends(&self, since: SystemTime) -> Option<SystemTime> {
        since.checked_add(self.options.hold_timeout)
    }
}

pub struct Compiler {
    options: Options,
    now: SystemTime,
    definitions: Definitions,
    apps: BTreeMap<String, AppState>,
    /// How many apps there is no room for.
    surplus: usize,
    /// When to compile an app again, with no news of it.
    timers: BTreeMap<String, SystemTime>,
    network: Network,
    reuse: Reuse,
    restored: Option<Restored>,
    /// Whether Consul has had its chance to answer before restored routes are served.
    has_stopped_waiting: bool,
    /// Whether an operator has ended holds. No earlier run's map may bring them back.
    has_accepted: bool,
    routes: Routes,
    /// The tagged services that are left out of the routes, as they expose no instance.
    unexposed: BTreeSet<String>,
    rules_changed: bool,
    app_removed: bool,
    unpublished: bool,
    complete: bool,
}

impl Compiler {
    pub fn new(options: Options) -> Self {
        Self {
            definitions: Definitions::new(&options),
            routes: Routes {
                prefix: options.prefix.as_str().into(),
                doubtfully_empty: !options.hold_timeout.is_zero(),
                ..Routes::default()
            },
            options,
            now: SystemTime::UNIX_EPOCH,
            apps: BTreeMap::new(),
            surplus: 0,
            timers: BTreeMap::new(),
            network: Network::default(),
            reuse: Reuse::default(),
            restored: None,
            has_stopped_waiting: false,
            has_accepted: false,
            unexposed: BTreeSet::new(),
            rules_changed: false,
            app_removed: false,
            unpublished: true,
            complete: false,
        }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The services whose instances it needs, in order, as names and other datacenters.
    pub fn services(&self) -> impl Iterator<Item = (&str, Option<&str>)> + Clone {
        self.apps.iter().flat_map(|(name, app)| {
            let elsewhere = app.datacenters.iter().map(|datacenter| Some(datacenter.as_str()));
            std::iter::once(None).chain(elsewhere).map(|datacenter| (name.as_str(), datacenter))
        })
    }

    pub fn needs(&self, service: &Service) -> bool {
        let (app, datacenter) = (self.apps.get(&service.name), service.datacenter.as_ref());
        app.is_some_and(|app| datacenter.is_none_or(|name| app.datacenters.contains(name)))
    }

    /// The host names whose addresses it needs, in order.
    pub fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.network.names.keys()
    }

    /// When it next needs to be told the time.
    pub fn deadline(&self) -> Option<SystemTime> {
        self.timers.values().copied().min()
    }

    pub fn set_time(&mut self, now: SystemTime) {
        self.now = now;
        for (name, _) in self.timers.extract_if(.., |_, due| *due <= now) {
            self.apps.entry(name).and_modify(|app| app.dirty = true);
        }
    }

    pub fn handle(&mut self, input: Input) {
        match input {
            Input::Keys(entries) => {
                let keys = Some(Revision::of(&entries));
                self.unpublished |= std::mem::replace(&mut self.routes.keys, keys) != keys;
                self.definitions.set_keys(entries, &self.options);
                self.define(&BTreeSet::new());
            }
            Input::SomeKeys(entries) if self.definitions.are_known() => {
                for app in self.definitions.set_some_keys(entries, &self.options) {
                    self.redefine(&app);
                }
            }
            Input::SomeKeys(_) => {}
            Input::Catalog(services) => {
                self.definitions.set_catalog(services, &self.options);
                self.define(&BTreeSet::new());
            }
            Input::Instances(service, instances) => {
                let now = self.now;
                self.change(service, |app, datacenter| {
                    app.instance_set.set(datacenter, instances, now)
                });
                self.reuse.is_due = true;
            }
            Input::Unrouted(name, instances) => {
                self.reuse.unrouted.insert(name, instances);
                self.reuse.is_due = true;
            }
            Input::Unreadable(service) => {
                self.change(service, |app, datacenter| app.instance_set.set_unreadable(datacenter));
            }
            Input::Refused(service) => self.change(service, |app, datacenter| {
                app.refused |= datacenter.is_none();
                app.instance_set.set_unreadable(datacenter);
            }),
            Input::LostNodes(lost) => {
                // Consul ignores the case of a node's name.
                let lost = BTreeSet::from_iter(lost.iter().map(|node| node.to_lowercase()));
                let changed = lost.symmetric_difference(&self.network.lost_nodes).collect();
                let apps = self.apps.values_mut();
                apps.filter(|app| app.instance_set.is_on_any(&changed))
                    .for_each(AppState::reassign);
                self.network.lost_nodes = lost;
            }
            Input::Addresses(name, outcome) => {
                if self.network.resolved(&name, outcome) {
                    let apps = self.apps.values_mut();
                    apps.filter(|app| app.instance_set.names.contains(&name))
                        .for_each(AppState::reassign);
                }
            }
        }
    }

    fn change(&mut self, service: Service, change: impl FnOnce(&mut AppState, Option<String>)) {
        if let Some(app) = self.apps.get_mut(&service.name) {
            change(app, service.datacenter);
            app.reassign();
        }
    }

    /// The routes, if they have changed. The first come only when every app's are known; after
    /// that a new app joins them when its own are.
    pub fn compile(&mut self) -> Option<Routes> {
        if !self.definitions.are_known() && !self.uses_restored() {
            return None;
        }
        loop {
            let lapsed = self.compile_apps();
            if !lapsed.is_empty() {
                self.define(&lapsed);
            } else if !self.drop_reused_addresses() {
                break;
            }
        }
        // A token that can read no service at all must not pass for an empty catalog.
        let any_is_known = || self.apps.values().any(|app| app.instance_set.is_known());
        self.complete = self.complete
            || self.uses_restored()
            || (self.is_none_pending() && (self.apps.is_empty() || any_is_known()));

        let restored = self.restored.filter(|_| !self.definitions.are_known());
        let saved_as = restored.map(|restored| restored.map);
        self.unpublished |= std::mem::replace(&mut self.routes.saved_as, saved_as) != saved_as;
        self.routes.from_filter = restored.is_some_and(|restored| restored.only_from_filter);
        self.routes.doubtfully_empty &= self.routes.apps.is_empty();
        (self.complete && std::mem::take(&mut self.unpublished))
            .then(|| Routes { pending: self.pending(), ..self.routes.clone() })
    }

    fn is_none_pending(&self) -> bool {
        self.apps.len() == self.routes.apps.len() + self.unexposed.len()
    }

    /// The apps that wait for their instances.
    fn pending(&self) -> Vec<String> {
        if self.is_none_pending() {
            return Vec::new();
        }
        let is_done =
            |name: &str| self.routes.apps.contains_key(name) || self.unexposed.contains(name);
        self.apps.keys().filter(|name| !is_done(name)).cloned().collect()
    }

    /// Returns the apps whose removal can no longer be held.
    fn compile_apps(&mut self) -> BTreeSet<String> {
        let mut names_changed = self.app_removed;
        if std::mem::take(&mut self.rules_changed) {
            self.settle_hosts();
        }
        let use_saved = self.uses_restored();
        let context = Context { options: &self.options, network: &self.network, now: self.now };
        let (mut lapsed, mut strays) = (BTreeSet::new(), Vec::new());
        for (name, app) in self.apps.iter_mut().filter(|(_, app)| app.dirty) {
            app.dirty = false;
            names_changed |=
                !app.instance_set.names.is_empty() || !context.network.names.is_empty();
            let Some(routes) = app.routes(name, &context, use_saved) else { continue };
            match app.deadline(&context) {
                Some(due) => self.timers.insert(name.clone(), due),
                None => self.timers.remove(name),
            };
            if self.definitions.are_known() && app.has_lapsed(&routes, &context) {
                lapsed.insert(name.clone());
            }
            if app.granted.as_ref().is_some_and(|granted| !granted.are_those_of(&routes.rules)) {
                strays.push(name.clone());
            }
            self.reuse.note(name, app, &context);
            if app.exposes_nothing(context.options) {
                self.unexposed.insert(name.clone());
                self.routes.apps.remove(name.as_str());
            } else {
                self.unexposed.remove(name);
                self.routes.apps.insert(name.as_str().into(), Arc::new(routes));
            }
            self.unpublished = true;
        }
        strays.iter().for_each(|name| self.yield_hosts(name));
        if names_changed || self.reuse.holders().next().is_some() {
            self.collect_names();
        }
        lapsed
    }

    fn collect_names(&mut self) {
        let context = Context { options: &self.options, network: &self.network, now: self.now };
        // A held instance may be registered again while DNS is silent.
        let held = self.reuse.holders().filter_map(|name| self.apps.get(name)?.serving.as_ref());
        let held = Vec::from_iter(held.flat_map(|it| it.doubtful_backends(&context)).cloned());
        let listed = self.apps.values().flat_map(|app| &app.instance_set.names).cloned();
        let of_held = held.iter().filter_map(|backend| Address::of(&backend.instance).into_name());
        self.network.follow_only(listed.chain(of_held).collect());
        held.iter().for_each(|backend| self.network.remember(backend));
    }
}
