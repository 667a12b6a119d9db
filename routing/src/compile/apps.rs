//! Which apps are routed, and by which rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::app::AppState;
use super::definitions::is_mass_removal;
use super::serving::Serving;
use super::{Compiler, claims};
use crate::routes::Origin;
use crate::text::did_you_mean;

pub const MAX_APPS: usize = 20_000;

#[derive(Debug, thiserror::Error)]
#[error("no app {name:?} is routed here{hint}")]
pub struct UnknownApp {
    name: String,
    hint: String,
}

impl Compiler {
    /// Ends the hold of one app, or of all. Returns the names of the apps that were held.
    pub fn accept(&mut self, only: Option<&str>) -> Result<BTreeSet<String>, UnknownApp> {
        if let Some(name) = only.filter(|name| !self.apps.contains_key(*name)) {
            return Err(self.unknown_app(name));
        }
        let mut accepted = BTreeSet::new();
        for (name, app) in &mut self.apps {
            // Until Consul has answered, there are no routes to replace the held ones.
            let answered = self.definitions.are_known() && app.instance_set.is_known();
            if answered && app.hold().is_some() && only.is_none_or(|only| only == name) {
                app.serving.iter_mut().for_each(Serving::release);
                app.reassign();
                accepted.insert(name.clone());
            }
        }
        if !accepted.is_empty() || (only.is_none() && self.routes.doubtfully_empty && self.complete)
        {
            (self.has_accepted, self.routes.doubtfully_empty, self.unpublished) =
                (true, false, true);
        }
        self.define(&accepted);
        Ok(accepted)
    }

    pub(super) fn unknown_app(&self, name: &str) -> UnknownApp {
        let others = self.apps.keys().map(String::as_str).filter(|other| *other != name);
        UnknownApp { name: name.to_owned(), hint: did_you_mean(name, others) }
    }

    /// Returns how many apps are not routed because there are more than [`MAX_APPS`].
    pub fn surplus(&self) -> usize {
        self.surplus
    }

    /// Applies Consul's definitions, but keeps apps whose removal is held and not `released`.
    pub(super) fn define(&mut self, released: &BTreeSet<String>) {
        if !self.definitions.are_known() {
            return;
        }
        let withheld: BTreeSet<_> = self.withheld().difference(released).cloned().collect();
        let mut definitions = self.definitions.all();
        self.remove_apps(|name, _| !definitions.contains_key(name) && !withheld.contains(name));
        for (name, app) in &mut self.apps {
            match definitions.remove(name).filter(|_| !withheld.contains(name)) {
                Some(definition) => app.redefine(name, definition, &self.options),
                None if app.removed_at.is_some() => {}
                None => (app.removed_at, app.dirty) = (Some(self.now), true),
            }
        }
        let room = MAX_APPS.saturating_sub(self.apps.len());
        self.surplus = definitions.len().saturating_sub(room);
        for (name, definition) in definitions.into_iter().take(room) {
            let app = AppState::new(&name, definition, &self.options);
            self.apps.insert(name, app);
        }
        self.supply_instances();
        self.rules_changed = true;
    }

    pub(super) fn remove_apps(&mut self, is_gone: impl Fn(&str, &AppState) -> bool) {
        for (name, _) in self.apps.extract_if(.., |name, app| is_gone(name, app)) {
            self.unpublished |= self.routes.apps.remove(name.as_str()).is_some();
            self.unexposed.remove(&name);
            self.timers.remove(&name);
            self.app_removed = true;
        }
    }

    /// Applies a change to one app's keys that leaves the app defined.
    pub(super) fn redefine(&mut self, name: &str) {
        let app = self.apps.get_mut(name).filter(|app| app.removed_at.is_none());
        if let Some((app, definition)) = app.zip(self.definitions.of(name)) {
            app.redefine(name, definition, &self.options);
            self.rules_changed = true;
        }
    }

    /// Returns the apps that Consul no longer defines and whose removal is held.
    fn withheld(&self) -> BTreeSet<String> {
        if self.options.hold_timeout.is_zero() {
            return BTreeSet::new();
        }
        let lost = |(name, app): &(&String, &AppState)| self.definitions.has_lost(name, app.origin);
        let standing = || {
            let apps = self.apps.iter();
            apps.filter(|(_, app)| app.origin == Origin::Keys && app.removed_at.is_none())
        };
        let mass = is_mass_removal(standing().filter(lost).count(), standing().count());
        let doubtful = |(_, app): &(&String, &AppState)| {
            mass || app.origin == Origin::Tag || app.removed_at.is_some()
        };
        // An app that never had routes has none to keep.
        let routed = |(name, app): &(&String, &AppState)| {
            (!self.complete || app.serving.is_some()) && !self.unexposed.contains(*name)
        };
        // Keys that served nobody must not keep the app's tag from serving it.
        let blocks_tag = |(name, app): &(&String, &AppState)| {
            app.has_nothing_to_serve() && self.definitions.of(name).is_some()
        };
        let apps = self.apps.iter().filter(lost).filter(doubtful).filter(routed);
        let apps = apps.filter(|app| !blocks_tag(app));
        apps.map(|(name, _)| name.clone()).collect()
    }

    /// Grants hosts and paths. Unchanged apps take part only if ownership could change.
    pub(super) fn settle_hosts(&mut self) {
        let contest = std::mem::take(&mut self.app_removed)
            || self.apps.values().any(|app| app.dirty && app.disturbs_hosts());
        let concerned = |app: &AppState| contest || app.dirty;
        let apps = self.apps.iter().filter(|(_, app)| concerned(app));
        let mut claims: Vec<_> = apps.map(|(name, app)| app.claim(name)).collect();
        claims::settle(&mut claims);

        let outcomes: Vec<_> = claims.into_iter().map(|claim| (claim.mounts, claim.lost)).collect();
        let apps = self.apps.iter_mut().filter(|(_, app)| concerned(app));
        for ((name, app), (mounts, lost)) in apps.zip(outcomes) {
            app.grant(name, mounts, lost, &self.options);
            // The hosts in the app's held rules may have a new owner.
            app.dirty |= app.serving.iter().any(|it| it.is_restored() || it.hold().is_some());
        }
    }

    /// Removes from a held app's rules the hosts that another app now owns.
    pub(super) fn yield_hosts(&mut self, held: &str) {
        let Some(routes) = self.routes.apps.get(held) else { return };
        let others = self.routes.apps.iter().filter(|(name, _)| ***name != *held);
        let hosts = claims::free_hosts(&routes.rules, others.map(|(_, other)| &*other.rules));
        let serving = self.apps.get_mut(held).and_then(|app| app.serving.as_mut());
        if let Some((serving, routes)) = serving.zip(self.routes.apps.get_mut(held)) {
            Arc::make_mut(&mut serving.table.rules).hosts = hosts.clone();
            let routes = Arc::make_mut(routes);
            if let Some((_, without_override)) = &mut routes.overridden {
                Arc::make_mut(without_override).rules = serving.table.rules.clone();
            }
            Arc::make_mut(&mut routes.rules).hosts = hosts;
        }
    }
}
