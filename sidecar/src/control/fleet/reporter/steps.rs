//! Tells the steps of rollouts from other changes of rules.
//!
//! Only a controller waits for the report of a step, and it waits for the counts anyway. A command
//! may be waiting for any other change.

use std::collections::BTreeMap;
use std::sync::Arc;

use serin_routing::routes::Routes;
use serin_routing::rules::Rules;

/// The rules of every app at one time.
#[derive(Default)]
pub(super) struct AllRules(BTreeMap<Arc<str>, Arc<Rules>>);

impl AllRules {
    pub(super) fn of(routes: &Routes) -> Self {
        Self(routes.apps.iter().map(|(name, app)| (name.clone(), app.rules.clone())).collect())
    }

    /// Returns whether some app's rules have changed since, and each such app has a new step.
    pub(super) fn differ_only_by_steps_from(&self, routes: &Routes) -> bool {
        let pairs = self.0.values().zip(routes.apps.values().map(|app| &app.rules));
        let mut changed =
            pairs.filter(|(old, new)| !Arc::ptr_eq(old, new) && old != new).peekable();
        self.0.keys().eq(routes.apps.keys())
            && changed.peek().is_some()
            && changed.all(|(old, new)| new.rollout.is_some() && new.rollout != old.rollout)
    }
}
