//! Applies overrides. They come last, so that an app's state is the same with and without one.

use std::sync::Arc;

use super::table::Table;
use super::{Compiler, UnknownApp};
use crate::routes::{AppRoutes, Override, Unapplied};
use crate::rules::Weight;
use crate::text::did_you_mean;

#[derive(Debug, thiserror::Error)]
pub enum BadOverride {
    #[error(transparent)]
    UnknownApp(#[from] UnknownApp),
    #[error("there is no version {0:?}{1}")]
    UnknownVersion(String, String),
    #[error("version {0:?} is not up, so its weight would get no traffic: {1}")]
    NotUp(String, String),
    #[error("no version would be left to take the traffic; give one a weight, as in v1=100")]
    NothingLeft,
}

impl Compiler {
    /// Checks that the override names versions that exist, and leaves something to serve the app.
    pub fn check_override(&self, name: &str, change: &Arc<Override>) -> Result<(), BadOverride> {
        let serving = self.apps.get(name).and_then(|app| app.serving.as_ref());
        let (serving, routes) =
            serving.zip(self.routes.apps.get(name)).ok_or_else(|| self.unknown_app(name))?;
        let before = routes.without_override();
        if let Some(id) = change.versions().find(|id| before.version(id).is_none()) {
            let hint = did_you_mean(id, before.all_versions().map(|version| version.id));
            return Err(BadOverride::UnknownVersion(id.clone(), hint));
        }
        let after = apply(change, &serving.table, before.clone());
        let weighted = change.weights.iter().filter(|(_, weight)| **weight > 0.0);
        if let Some(down) = weighted.filter_map(|(id, _)| after.version(id)).find(|it| !it.share.up)
        {
            return Err(BadOverride::NotUp(down.id.to_owned(), after.why_down(&down)));
        }
        let is_void = !change.weights.is_empty() && change.weights.values().all(|it| *it == 0.0);
        if is_void || after.unserved().is_some() { Err(BadOverride::NothingLeft) } else { Ok(()) }
    }
}

/// Returns the app's routes under the override. `routes` are those that `table` gives.
pub(super) fn apply(change: &Arc<Override>, table: &Table, routes: AppRoutes) -> AppRoutes {
    let disabled = table.adjusted(change.versions(), |id, version| {
        version.disabled |= change.disable.contains(id);
    });
    let weighted = disabled.adjusted([], |id, version| {
        version.weight = Some(Weight::from_f64(change.weights.get(id).copied().unwrap_or(0.0)));
        version.by_fallback = false;
        version.set_default(false);
    });
    // If the versions that the override chose go down, Consul's split is better than an outage.
    let serving = [weighted, disabled.clone()].into_iter().find(Table::serves);
    let table = serving.or_else(|| disabled.by_fallback()).unwrap_or(disabled);

    let mut after = AppRoutes {
        fallback_since: table
            .is_by_fallback()
            .then(|| routes.fallback_since.unwrap_or(change.since)),
        rules: table.rules,
        backends: table.assignment.versions,
        ..routes.clone()
    };
    let split = |routes: &AppRoutes| {
        let used = routes.versions().filter(|version| version.part > 0.0);
        Vec::from_iter(used.map(|version| (version.id.to_owned(), version.part)))
    };
    if split(&after) != split(&routes) {
        after.unapplied = routes.unapplied.or(Some(Unapplied::Overridden));
    }
    AppRoutes { overridden: Some((change.clone(), Arc::new(routes))), ..after }
}
