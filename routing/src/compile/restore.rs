//! Restores an earlier run's routes, from the data folder or from a filter.

use std::collections::BTreeSet;

use serin_routemap::feed::MapId;

use super::Compiler;
use super::app::AppState;
use crate::routes::{Origin, Routes};

/// Where restored routes have come from.
#[derive(Clone, Copy)]
pub(super) struct Restored {
    pub(super) map: MapId,
    /// Whether all the restored routes came from a filter, and none from the data folder.
    pub(super) only_from_filter: bool,
}

impl Compiler {
    /// Adopts an earlier run's routes as the last ones served. Each call must pass newer routes
    /// than the one before. An app whose keys have changed during this run keeps its own routes.
    pub fn restore(&mut self, earlier: &Routes) {
        self.routes.earlier = earlier.saved_as;
        self.unpublished = true;
        if self.has_accepted || *earlier.prefix != *self.options.prefix {
            return;
        }
        let usable = earlier.apps.iter().filter(|(name, app)| {
            (app.origin == Origin::Keys || self.options.reads_catalog())
                && (self.options.routes(name) || self.options.route_tags.is_route(name))
        });
        let usable = Vec::from_iter(usable);
        self.remove_apps(|name, app| !app.is_defined() && !earlier.apps.contains_key(name));
        for app in self.apps.values_mut() {
            // The earlier run's apps keep their hosts and paths in a conflict.
            app.granted.take_if(|_| !app.edited);
            app.reassign();
        }
        self.network.forget_earlier_runs();
        for &(name, routes) in &usable {
            let app =
                self.apps.entry(name.to_string()).or_insert_with(|| AppState::undefined(routes));
            if !app.edited {
                app.restore(routes);
            }
            let backends = routes.backends.values().flat_map(|backends| &backends.serving);
            backends.for_each(|backend| self.network.remember(backend));
        }
        if let Some(map) = earlier.saved_as.filter(|_| !usable.is_empty()) {
            let only_from_filter =
                earlier.from_filter && self.restored.is_none_or(|it| it.only_from_filter);
            self.restored = Some(Restored { map, only_from_filter });
        }
        // Routes that are published already cannot wait for the new apps' instances.
        self.has_stopped_waiting |= self.complete;
        self.rules_changed = true;
        self.define(&BTreeSet::new());
    }

    /// Returns the id of the latest map passed to [`Self::restore`].
    pub fn restored_map(&self) -> Option<MapId> {
        self.routes.earlier
    }

    /// Stops waiting for Consul, so that any restored routes are served.
    pub fn serve_saved(&mut self) {
        if !std::mem::replace(&mut self.has_stopped_waiting, true) && self.restored.is_some() {
            self.apps.values_mut().for_each(|app| app.dirty = true);
        }
    }

    pub(super) fn uses_restored(&self) -> bool {
        self.has_stopped_waiting && self.restored.is_some()
    }

    /// Whether restored routes are in use because Consul has yet to answer a query.
    pub fn relies_on_saved(&self) -> bool {
        let stands_in = |(name, app): (&String, &AppState)| {
            !app.instance_set.is_known() && self.routes.apps.contains_key(name.as_str())
        };
        self.uses_restored() && (!self.definitions.are_known() || self.apps.iter().any(stands_in))
    }
}
