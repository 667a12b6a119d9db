//! An app's routing table, and the variations of it that holds, fallbacks and overrides need.

use std::collections::BTreeMap;
use std::sync::Arc;

use serin_consul::Instance;

use super::assignment::Assignment;
use crate::routes::{Backend, Backends, Exclusion, identity};
use crate::rules::{Rules, VersionRules, Weight};

/// Rules, and the instances of their versions.
#[derive(Clone)]
pub(super) struct Table {
    pub(super) rules: Arc<Rules>,
    pub(super) assignment: Assignment,
}

impl Table {
    pub(super) fn serves(&self) -> bool {
        self.assignment.serves(&self.rules)
    }

    /// Whether the table would [serve](Self::serves) if `minHealthy` were ignored.
    pub(super) fn serves_at_all(&self) -> bool {
        self.assignment.with_traffic(&self.rules).any(|(_, backends)| !backends.serving.is_empty())
    }

    pub(super) fn backends(&self) -> impl Iterator<Item = (&String, &Backend)> {
        let versions = self.assignment.versions.iter();
        versions
            .flat_map(|(id, backends)| backends.serving.iter().map(move |backend| (id, backend)))
    }

    /// Whether the version has as many instances as it needs, whether or not it is disabled.
    pub(super) fn has_enough(&self, id: &str) -> bool {
        let version = self.rules.versions.get(id).zip(self.assignment.versions.get(id));
        version.is_some_and(|(rules, backends)| backends.enough_for(rules))
    }

    /// Returns the instances that are in maintenance or have lost the expose tag.
    pub(super) fn withdrawn(&self) -> impl Iterator<Item = &Instance> {
        let excluded = self.assignment.versions.values().flat_map(|backends| &backends.excluded);
        let off =
            excluded.filter(|(_, why)| matches!(why, Exclusion::Maintenance | Exclusion::Untagged));
        off.map(|(instance, _)| &**instance)
    }

    /// Returns a table with other rules, in which each version keeps its current instances.
    pub(super) fn under(&self, rules: Arc<Rules>) -> Self {
        let backends = |id| self.assignment.versions.get(id).cloned().unwrap_or_default();
        let versions = rules.versions.keys().map(|id| (id.clone(), backends(id))).collect();
        Self { rules, assignment: Assignment { versions, ..self.assignment.clone() } }
    }

    /// Returns the table with each version's rules changed. Those of `keyless` that have no keys
    /// become versions like the others first.
    pub(super) fn adjusted<'a>(
        &self,
        keyless: impl IntoIterator<Item = &'a String>,
        change: impl Fn(&String, &mut VersionRules),
    ) -> Self {
        let (mut rules, mut assignment) = (self.rules.to_adjust(), self.assignment.clone());
        for (id, backends) in
            keyless.into_iter().filter_map(|id| self.assignment.keyless.get_key_value(id))
        {
            let idle = VersionRules { weight: Some(Weight::ZERO), ..VersionRules::default() };
            rules.versions.entry(id.clone()).or_insert(idle);
            assignment.versions.entry(id.clone()).or_insert_with(|| backends.clone());
        }
        rules.versions.iter_mut().for_each(|(id, version)| change(id, version));
        Self { rules: Arc::new(rules), assignment }
    }

    /// Returns the table in which the fallback versions share the traffic, if any of them is up.
    pub(super) fn by_fallback(&self) -> Option<Self> {
        let Self { rules, assignment } = self;
        let keyed = rules.versions.iter().filter(|(id, it)| !it.disabled && self.has_enough(id));
        let keyless = assignment.keyless.iter();
        let keyless =
            keyless.filter(|(id, it)| !it.serving.is_empty() && !rules.versions.contains_key(*id));
        let up = keyed.map(|(id, _)| id.clone()).chain(keyless.map(|(id, _)| id.clone()));
        let chosen = rules.fallback_among(up.collect());
        (!chosen.is_empty() && !rules.disabled).then(|| {
            self.adjusted(&chosen, |id, version| {
                if chosen.contains(id) {
                    (version.weight, version.by_fallback) = (Some(Weight::ONE), true);
                }
            })
        })
    }

    pub(super) fn is_by_fallback(&self) -> bool {
        self.rules.versions.values().any(|version| version.by_fallback && !version.disabled)
    }

    /// If the table cannot serve, waives `minHealthy` for the versions that met it in `before`.
    pub(super) fn with_minimum_waived(mut self, before: &Self) -> Self {
        if !self.serves() {
            for (id, backends) in &mut self.assignment.versions {
                if self.rules.gives_traffic_to(&self.rules.versions[id]) && before.has_enough(id) {
                    Arc::make_mut(backends).minimum_waived = true;
                }
            }
        }
        self
    }

    pub(super) fn keeping(&self, keep: impl Fn(&Backend) -> bool) -> Self {
        let mut table = self.clone();
        for backends in table.assignment.versions.values_mut() {
            let serving =
                backends.serving.iter().filter(|backend| keep(backend)).cloned().collect();
            let kept = Backends::new(serving, backends.excluded.clone());
            *backends = Arc::new(Backends { minimum_waived: backends.minimum_waived, ..kept });
        }
        table
    }

    /// Returns the table with more backends. If a version gets an instance twice, the first counts.
    pub(super) fn with<'a>(&self, more: impl Iterator<Item = (&'a String, &'a Backend)>) -> Self {
        let mut added = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (id, backend) in more {
            added.entry(id).or_default().entry(identity(&backend.instance)).or_insert(backend);
        }
        let mut table = self.clone();
        for (id, backends) in &mut table.assignment.versions {
            let Some(added) = added.remove(id) else { continue };
            let mut excluded = backends.excluded.clone();
            excluded.retain(|(instance, _)| !added.contains_key(&identity(instance)));
            let new = added.into_values().filter(|backend| !backends.has(&backend.instance));
            let serving = backends.serving.iter().chain(new).cloned().collect();
            *backends = Arc::new(Backends::new(serving, excluded));
        }
        table
    }
}
