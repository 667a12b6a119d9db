//! Compiles keys, instances and addresses into routes. It does no I/O, and the caller supplies the
//! time. Only the apps that changed are compiled again.

mod app;
mod apps;
mod assignment;
mod builds;
mod claims;
mod definition;
mod definitions;
mod health;
mod hold;
mod instances;
mod listing;
mod network;
mod overrides;
mod preview;
mod restore;
mod reuse;
mod serving;
mod stranded;
mod table;
mod tagging;
mod tags;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serin_consul::{Health, Instance, KvEntry, Registration};
use wildmatch::WildMatch;

use crate::routes::{Address, Override, Revision, Routes};
use crate::rules::UpstreamHost;
use app::AppState;
pub use apps::{MAX_APPS, UnknownApp};
use definitions::Definitions;
pub use network::Lookup;
use network::Network;
pub use overrides::BadOverride;
pub use preview::{host_clash, preview};
use restore::Restored;
use reuse::Reuse;
pub use tags::RouteTags;
use tags::Tags;

#[derive(Clone, Default)]
pub struct Options {
    /// The key prefix, which is empty or ends in a slash.
    pub prefix: String,
    /// The name patterns of the apps to route. An empty list routes all apps.
    pub apps: Vec<WildMatch>,
    pub expose_tag: Option<String>,
    pub route_tags: RouteTags,
    pub allow_warning: bool,
    pub upstream_host: UpstreamHost,
    pub upstream_port: Option<u16>,
    /// The zone in which apps with `preferZone` keep their traffic.
    pub zone: Option<Arc<str>>,
    /// The time limit of a hold. Zero turns holds off.
    pub hold_timeout: Duration,
}

impl Options {
    pub fn app_globs(&self) -> Vec<String> {
        self.apps.iter().map(ToString::to_string).collect()
    }

    /// Returns whether `apps` selects this app.
    pub fn routes(&self, app: &str) -> bool {
        !app.is_empty() && (self.apps.is_empty() || self.apps.iter().any(|glob| glob.matches(app)))
    }

    /// Returns whether the tags in the catalog decide which services are routed.
    pub fn reads_catalog(&self) -> bool {
        self.expose_tag.is_some() || self.route_tags.are_read()
    }

    /// Returns whether the tag makes its service routed.
    pub fn is_routing_tag(&self, tag: &str) -> bool {
        self.route_tags.include(tag)
            || self.expose_tag.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(tag))
    }

    fn admits(&self, health: Health) -> bool {
        health == Health::Passing || (health == Health::Warning && self.allow_warning)
    }
}

/// An app's instances in one datacenter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Service {
    pub name: String,
    /// The datacenter's name, or `None` for the local one.
    pub datacenter: Option<String>,
}

impl From<&str> for Service {
    fn from(name: &str) -> Self {
        Self { name: name.to_owned(), datacenter: None }
    }
}

/// An instance, and the index at which Consul first registered it.
#[derive(Clone)]
pub struct Registered {
    pub instance: Arc<Instance>,
    /// This is 0 if the source has no indexes.
    pub create_index: u64,
}

impl From<Instance> for Registered {
    fn from(instance: Instance) -> Self {
        Self { instance: Arc::new(instance), create_index: 0 }
    }
}

impl From<Registration> for Registered {
    fn from(Registration { instance, create_index, .. }: Registration) -> Self {
        Self { instance, create_index }
    }
}

/// An update for the compiler. Each one replaces the previous state of its subject.
pub enum Input {
    Keys(Vec<KvEntry>),
    /// All the keys of a few apps, delivered ahead of the whole prefix.
    SomeKeys(Vec<KvEntry>),
    /// The tags of every service.
    Catalog(BTreeMap<String, Vec<String>>),
    /// The instances from a source that has no indexes, such as a file.
    Instances(Service, Vec<Instance>),
    Registered(Service, Vec<Registered>),
    /// An app's override. An empty or expired one has no effect.
    Override(String, Arc<Override>),
    /// The service's instances cannot be read for now.
    Unreadable(Service),
    /// The service's instances cannot be read, and waiting will not fix that.
    Refused(Service),
    /// The instances of a service that is not routed here.
    Unrouted(String, Vec<Instance>),
    Addresses(String, Lookup),
    /// The nodes that gossip reports as failed or departed.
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
    tags: Tags,
    apps: BTreeMap<String, AppState>,
    /// The number of apps that are not routed because of [`MAX_APPS`].
    surplus: usize,
    /// When each app must be compiled again, even if no input changes.
    timers: BTreeMap<String, SystemTime>,
    overrides: BTreeMap<String, Arc<Override>>,
    network: Network,
    reuse: Reuse,
    restored: Option<Restored>,
    /// Whether the wait for Consul is over, so that restored routes may be served.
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
            tags: Tags::default(),
            now: SystemTime::UNIX_EPOCH,
            apps: BTreeMap::new(),
            surplus: 0,
            timers: BTreeMap::new(),
            overrides: BTreeMap::new(),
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

    /// Returns the services whose instances are needed, as sorted pairs of name and datacenter. The
    /// local datacenter is `None`.
    pub fn services(&self) -> impl Iterator<Item = (&str, Option<&str>)> + Clone {
        let apps = self.apps.iter().filter(|(name, _)| !self.options.route_tags.is_route(name));
        let of_apps = apps.flat_map(|(name, app)| {
            let elsewhere = app.datacenters.iter().map(|datacenter| Some(datacenter.as_str()));
            std::iter::once(None).chain(elsewhere).map(|datacenter| (name.as_str(), datacenter))
        });
        let others = self.tags.services().filter(|name| !self.apps.contains_key(*name));
        let others = BTreeSet::from_iter(others.map(|name| (name.as_str(), None)));
        let (mut of_apps, mut others) =
            (of_apps.peekable(), Vec::from_iter(others).into_iter().peekable());
        std::iter::from_fn(move || {
            let is_next = |other: &_| of_apps.peek().is_none_or(|next| other < next);
            others.next_if(is_next).or_else(|| of_apps.next())
        })
    }

    pub fn needs(&self, service: &Service) -> bool {
        let app = self.apps.get(&service.name);
        match &service.datacenter {
            Some(name) => app.is_some_and(|app| app.datacenters.contains(name)),
            None => app.is_some() || self.tags.needs(&service.name),
        }
    }

    /// Returns the host names whose addresses are needed, sorted.
    pub fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.network.names.keys()
    }

    /// Returns when [`Self::set_time`] must next be called.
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
                self.list_tagged(&services);
                self.definitions.set_catalog(services, &self.options);
                self.define(&BTreeSet::new());
            }
            Input::Override(name, change) => {
                self.overrides.insert(name.clone(), change);
                self.overrides.retain(|_, it| !it.is_empty() && it.until > self.now);
                self.apps.entry(name).and_modify(|app| app.dirty = true);
            }
            Input::Instances(service, instances) => {
                let instances = instances.into_iter().map(Registered::from).collect();
                self.handle(Input::Registered(service, instances));
            }
            Input::Registered(service, instances) => {
                self.follow_tags(&service, Some(&instances));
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
            Input::Refused(service) => {
                self.follow_tags(&service, None);
                self.change(service, |app, datacenter| {
                    app.refused |= datacenter.is_none();
                    app.instance_set.set_unreadable(datacenter);
                });
            }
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
            app.dirty = true;
        }
    }

    /// Returns the routes if they have changed. The first routes wait until every app's routes are
    /// known. After that, a new app is added as soon as its own routes are known.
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
        // A token that cannot read any service must not be mistaken for an empty catalog.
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

    /// Returns the apps that are waiting for their instances.
    fn pending(&self) -> Vec<String> {
        if self.is_none_pending() {
            return Vec::new();
        }
        let is_done =
            |name: &str| self.routes.apps.contains_key(name) || self.unexposed.contains(name);
        self.apps.keys().filter(|name| !is_done(name)).cloned().collect()
    }

    /// Compiles the changed apps, and returns those whose removal can no longer be held.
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
            let change = self.overrides.get(name).filter(|change| change.until > self.now);
            match app.deadline(&context).into_iter().chain(change.map(|it| it.until)).min() {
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
                let routes = match change.zip(app.serving.as_ref()) {
                    Some((change, serving)) => overrides::apply(change, &serving.table, routes),
                    None => routes,
                };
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
        // A held instance may register again while DNS is not answering.
        let held = self.reuse.holders().filter_map(|name| self.apps.get(name)?.serving.as_ref());
        let held = Vec::from_iter(held.flat_map(|it| it.doubtful_backends(&context)).cloned());
        let listed = self.apps.values().flat_map(|app| &app.instance_set.names).cloned();
        let of_held = held.iter().filter_map(|backend| Address::of(&backend.instance).into_name());
        self.network.follow_only(listed.chain(of_held).collect());
        held.iter().for_each(|backend| self.network.remember(backend));
    }
}
