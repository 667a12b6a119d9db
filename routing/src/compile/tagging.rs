//! Defines apps by what their instances' tags say.

use std::collections::{BTreeMap, BTreeSet};

use super::{Compiler, Registered, Service};

impl Compiler {
    pub(super) fn list_tagged(&mut self, catalog: &BTreeMap<String, Vec<String>>) {
        if self.options.route_tags.are_read() {
            for service in self.tags.set_catalog(catalog, &self.options) {
                self.read_tags(&service);
            }
            self.definitions.note_tags_known(&self.tags);
        }
    }

    /// Takes a service's instances, or `None` if they cannot be read.
    pub(super) fn follow_tags(&mut self, service: &Service, instances: Option<&[Registered]>) {
        if self.options.route_tags.are_read() && service.datacenter.is_none() && self.needs(service)
        {
            self.tags.set_instances(&service.name, instances);
            if self.read_tags(&service.name) | self.definitions.note_tags_known(&self.tags) {
                self.define(&BTreeSet::new());
            }
        }
    }

    /// Returns whether any app's definition has changed.
    fn read_tags(&mut self, service: &str) -> bool {
        let has_vanished = self.tags.instances_of(service).is_none_or(Vec::is_empty);
        let mut has_changed = false;
        for (name, tagged) in self.tags.read(service, &self.options) {
            if let Some(app) = self.apps.get_mut(&name).filter(|_| name != service) {
                let instances = self.tags.instances_of(&name).cloned().unwrap_or_default();
                app.instance_set.set(None, instances, self.now);
                app.dirty = true;
            }
            has_changed |= self.definitions.set_tagged(name, tagged, has_vanished);
        }
        has_changed
    }

    /// Gives new apps the instances that no watch will deliver. Call it after apps come or go.
    pub(super) fn supply_instances(&mut self) {
        if !self.options.route_tags.are_read() {
            return;
        }
        for (name, app) in self.apps.iter_mut().filter(|(_, app)| !app.instance_set.is_known()) {
            let of_gone_route = || self.options.route_tags.is_route(name).then(Vec::new);
            if let Some(instances) = self.tags.instances_of(name).cloned().or_else(of_gone_route) {
                app.instance_set.set(None, instances, self.now);
                app.dirty = true;
            }
        }
        self.tags.forget_unwatched(|name| self.apps.contains_key(name));
        self.definitions.forget_untagged(|name| self.apps.contains_key(name));
    }
}
