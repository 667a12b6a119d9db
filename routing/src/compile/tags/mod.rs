//! Turns the tags of instances into apps' keys, for `--route-tags`.
//!
//! `serin.KEY=VALUE` gives a key to the app of the instance's service. Each of Fabio's routes is an
//! app of its own, such as `shop.example.com/api`, whose instances are those that carry it.

mod fabio;
mod route;
mod votes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Options, Registered};
use crate::rules::{AppKey, Finding, Keys};
use fabio::Carrier;

/// Says which kinds of tags are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RouteTags {
    pub serin: bool,
    pub fabio: bool,
}

impl RouteTags {
    pub fn are_read(self) -> bool {
        self.serin || self.fabio
    }

    pub fn include(self, tag: &str) -> bool {
        (self.serin && votes::key_in(tag).is_some())
            || (self.fabio && fabio::route_in(tag).is_some())
    }

    /// Returns whether the app is one of Fabio's routes. No folder of keys has a slash in its name.
    pub(super) fn is_route(self, app: &str) -> bool {
        self.fabio && app.contains('/')
    }
}

/// What tags say of one app.
#[derive(Default, PartialEq)]
pub(super) struct Tagged {
    pub(super) keys: Arc<Keys>,
    pub(super) rejected: Vec<Finding>,
    pub(super) warnings: Vec<Finding>,
}

/// Each app whose tags may have changed, with what they say now.
pub(super) type Changes = Vec<(String, Option<Tagged>)>;

#[derive(Default)]
pub(super) struct Tags {
    /// The services that have such tags in the catalog, once it is known.
    listed: Option<BTreeSet<String>>,
    /// The instances of every watched service. A watch gives them only once, and the service may
    /// gain its tags or its app later.
    instances: BTreeMap<String, Vec<Registered>>,
    /// The services whose instances have such tags, with the routes that they carry.
    tagged: BTreeMap<String, BTreeSet<String>>,
    routes: BTreeMap<String, Route>,
}

#[derive(Default)]
struct Route {
    by_service: BTreeMap<String, Vec<Carrier>>,
    instances: Vec<Registered>,
}

impl Tags {
    /// Returns whether the catalog and each of its tagged services have been read.
    pub(super) fn are_known(&self) -> bool {
        self.listed.as_ref().is_some_and(|all| all.iter().all(|it| self.instances.contains_key(it)))
    }

    /// Returns the services to watch for their tags. A name may come twice.
    pub(super) fn services(&self) -> impl Iterator<Item = &String> {
        self.listed.iter().flatten().chain(self.tagged.keys())
    }

    pub(super) fn needs(&self, service: &str) -> bool {
        self.tagged.contains_key(service) || self.listed.iter().any(|all| all.contains(service))
    }

    /// Returns the services that are newly listed, and whose instances are known already.
    pub(super) fn set_catalog(
        &mut self,
        catalog: &BTreeMap<String, Vec<String>>,
        options: &Options,
    ) -> Vec<String> {
        let listed = catalog.iter().filter(|(name, tags)| {
            options.routes(name)
                && !options.route_tags.is_route(name)
                && tags.iter().any(|tag| options.route_tags.include(tag))
        });
        let listed = BTreeSet::from_iter(listed.map(|(name, _)| name.clone()));
        let new = listed.iter().filter(|it| !self.needs(it) && self.instances.contains_key(*it));
        let new = new.cloned().collect();
        self.listed = Some(listed);
        new
    }

    /// With `None`, the service keeps any instances that it has, and is no longer waited for.
    pub(super) fn set_instances(&mut self, service: &str, instances: Option<&[Registered]>) {
        let known = self.instances.entry(service.to_owned()).or_default();
        if let Some(instances) = instances {
            *known = instances.to_vec();
        }
    }

    /// Returns the instances of a service or of a route.
    pub(super) fn instances_of(&self, app: &str) -> Option<&Vec<Registered>> {
        self.instances.get(app).or(self.routes.get(app).map(|route| &route.instances))
    }

    /// Forgets the instances of the services that are no longer watched.
    pub(super) fn forget_unwatched(&mut self, is_app: impl Fn(&str) -> bool) {
        let mut instances = std::mem::take(&mut self.instances);
        instances.retain(|name, _| self.needs(name) || is_app(name));
        self.instances = instances;
    }

    /// Reads the tags of a service's latest instances.
    pub(super) fn read(&mut self, service: &str, options: &Options) -> Changes {
        let Some(instances) = self.instances.get(service).filter(|_| self.needs(service)) else {
            return Vec::new();
        };
        let mut changes = vec![(service.to_owned(), of_service(instances, options.route_tags))];
        let mut carried = BTreeMap::<_, Vec<_>>::new();
        for carrier in
            instances.iter().filter(|_| options.route_tags.fabio).flat_map(fabio::carriers)
        {
            carried.entry(carrier.app.clone()).or_default().push(carrier);
        }
        let now = BTreeSet::from_iter(carried.keys().cloned());
        let before = self.tagged.remove(service).unwrap_or_default();
        if changes[0].1.is_some() || !now.is_empty() {
            self.tagged.insert(service.to_owned(), now.clone());
        }
        for app in now.union(&before) {
            let mut by_service = self.routes.remove(app).unwrap_or_default().by_service;
            by_service.remove(service);
            by_service.extend(carried.remove(app).map(|carriers| (service.to_owned(), carriers)));
            let tagged = route::compile(&by_service, options).map(|(tagged, instances)| {
                self.routes.insert(app.clone(), Route { by_service, instances });
                tagged
            });
            changes.push((app.clone(), tagged));
        }
        changes
    }
}

/// Returns what the `serin.` tags say of the service's own app. Beside Fabio's routes they are meant
/// for those, and the service must not become reachable by its name.
pub(super) fn of_service(instances: &[Registered], kinds: RouteTags) -> Option<Tagged> {
    let (keys, warnings) = kinds.serin.then(|| votes::keys(instances.iter()))?;
    let mut tags = instances.iter().flat_map(|it| &it.instance.tags);
    let has_routes = kinds.fabio && tags.any(|tag| fabio::route_in(tag).is_some());
    let has_mount =
        keys.keys().any(|key| matches!(AppKey::named(key), Some(AppKey::Hosts | AppKey::Paths)));
    (!keys.is_empty() && (has_mount || !has_routes)).then(|| Tagged {
        keys: keys.into(),
        warnings,
        rejected: Vec::new(),
    })
}
