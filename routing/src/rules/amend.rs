//! Changes rules after they are read, as when an app keeps older rules beside its newer keys.

use std::borrow::Cow;
use std::sync::Arc;

use super::{AppKey, Reading, Rules, VersionKey, VersionRules, Weight};

impl Rules {
    /// Disables everything that `newer` disables. This overrides every bad value and every hold.
    pub(crate) fn disable_as(&mut self, newer: &Self) {
        self.disabled |= newer.disabled;
        for (id, new) in newer.versions.iter().filter(|(_, version)| version.disabled) {
            // A version that these rules lack is added, or its instances could serve under `all`.
            if !self.versions.contains_key(id) {
                self.write_out_weight();
            }
            let version = self.versions.entry(id.clone()).or_default();
            (version.disabled, version.disabled_for) = (true, new.disabled_for.clone());
        }
    }

    /// Enables the versions that the newer keys enable and give traffic to.
    pub(crate) fn enable_as(&mut self, newer: &Reading) {
        let is_clear = |key: &str| !newer.bad_disabled_keys.contains(key);
        self.disabled &= newer.rules.disabled || !is_clear(AppKey::Disabled.name());
        for (id, version) in self.versions.iter_mut().filter(|(_, version)| version.disabled) {
            let wanted = newer.rules.versions.get(id).filter(|it| newer.rules.gives_traffic_to(it));
            version.disabled = wanted.is_none() || !is_clear(&VersionKey::Disabled.of(id));
        }
    }

    /// Returns these rules with the weights, the group `default` and the `disabled` values of the
    /// newer keys. A weight that is bad or missing stays as it is.
    pub(crate) fn with_split_of(&self, newer: &Reading) -> Self {
        let mut rules = self.clone();
        rules.write_out_weight();
        let has_default = newer.rules.versions.values().any(|version| version.default);
        for (id, new) in &newer.rules.versions {
            let is_doubtful = newer.bad_disabled_keys.contains(&VersionKey::Disabled.of(id));
            let version = rules.versions.entry(id.clone()).or_default();
            version.weight = new.weight.or(version.weight);
            version.disabled |= is_doubtful;
        }
        for (id, version) in rules.versions.iter_mut().filter(|_| has_default) {
            version.set_default(newer.rules.versions.get(id).is_some_and(|new| new.default));
        }
        rules.enable_as(newer);
        rules.disable_as(&newer.rules);
        rules
    }

    /// Returns a copy whose versions may be changed, and from which [`Self::as_written`] gives
    /// these rules back.
    pub(crate) fn to_adjust(&self) -> Self {
        let mut rules = self.clone();
        rules.written_versions.get_or_insert_with(|| Arc::new(self.versions.clone()));
        rules.write_out_weight();
        rules
    }

    /// Returns the rules without what a fallback, a new build or an override has changed.
    pub(crate) fn as_written(&self) -> Cow<'_, Self> {
        let Some(versions) = self.written_versions.as_deref().cloned() else {
            return Cow::Borrowed(self);
        };
        Cow::Owned(Self { versions, written_versions: None, ..self.clone() })
    }

    /// Makes a sole version's implicit weight explicit, so that it survives adding a version.
    fn write_out_weight(&mut self) {
        let weight = self.versions.values().next().map(|first| self.weight_of(first));
        if let Some(mut first) = self.versions.first_entry().filter(|_| weight > Some(Weight::ZERO))
        {
            first.get_mut().weight = weight;
        }
    }
}

impl VersionRules {
    /// Adds or removes the group `default`.
    pub(crate) fn set_default(&mut self, default: bool) {
        if std::mem::replace(&mut self.default, default) != default {
            let groups = self.groups_but_default().into_iter();
            let groups = groups.chain(default.then_some("default")).map(str::to_owned);
            self.written_groups = Arc::from_iter(groups);
        }
    }
}
