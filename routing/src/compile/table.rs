//! One way to route an app, and the variations of it that a hold needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serin_consul::Instance;

use super::members::Membership;
use crate::routes::{Exclusion, Member, Members, identity};
use crate::rules::Rules;

/// Rules, and the instances of their versions.
#[derive(Clone)]
pub(super) struct Table {
    pub(super) rules: Arc<Rules>,
    pub(super) membership: Membership,
}

impl Table {
    pub(super) fn serves(&self) -> bool {
        self.membership.serves(&self.rules)
    }

    /// Like [`serves`](Self::serves), whatever `minHealthy` asks.
    pub(super) fn serves_at_all(&self) -> bool {
        self.membership.with_traffic(&self.rules).any(|(_, members)| !members.serving.is_empty())
    }

    pub(super) fn members(&self) -> impl Iterator<Item = (&String, &Member)> {
        let versions = self.membership.versions.iter();
        versions.flat_map(|(id, members)| members.serving.iter().map(move |member| (id, member)))
    }

    /// Whether the version has as many instances as it needs, whether or not it is disabled.
    pub(super) fn has_enough(&self, id: &str) -> bool {
        let version = self.rules.versions.get(id).zip(self.membership.versions.get(id));
        version.is_some_and(|(rules, members)| members.enough_for(rules))
    }

    /// The instances that are in maintenance, or have lost the tag that exposes them.
    pub(super) fn switched_off(&self) -> impl Iterator<Item = &Instance> {
        let excluded = self.membership.versions.values().flat_map(|members| &members.excluded);
        let off =
            excluded.filter(|(_, why)| matches!(why, Exclusion::Maintenance | Exclusion::Untagged));
        off.map(|(instance, _)| &**instance)
    }

    /// Other rules, whose versions have the instances that they have here.
    pub(super) fn under(&self, rules: Arc<Rules>) -> Self {
        let members = |id| self.membership.versions.get(id).cloned().unwrap_or_default();
        let versions = rules.versions.keys().map(|id| (id.clone(), members(id))).collect();
        Self { rules, membership: Membership { versions, ..self.membership.clone() } }
    }

    /// If nothing else serves, the versions that had enough instances `before` serve with fewer.
    pub(super) fn with_minimum_waived(mut self, before: &Self) -> Self {
        if !self.serves() {
            for (id, members) in &mut self.membership.versions {
                if self.rules.gives_traffic_to(&self.rules.versions[id]) && before.has_enough(id) {
                    Arc::make_mut(members).minimum_waived = true;
                }
            }
        }
        self
    }

    pub(super) fn keeping(&self, keep: impl Fn(&Member) -> bool) -> Self {
        let mut table = self.clone();
        for members in table.membership.versions.values_mut() {
            let serving = members.serving.iter().filter(|member| keep(member)).cloned().collect();
            let kept = Members::new(serving, members.excluded.clone());
            *members = Arc::new(Members { minimum_waived: members.minimum_waived, ..kept });
        }
        table
    }

    /// With more instances for some versions. Of two mentions in one version, the first counts.
    pub(super) fn with<'a>(&self, more: impl Iterator<Item = (&'a String, &'a Member)>) -> Self {
        let mut added = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (id, member) in more {
            added.entry(id).or_default().entry(identity(&member.instance)).or_insert(member);
        }
        let mut table = self.clone();
        for (id, members) in &mut table.membership.versions {
            let Some(added) = added.remove(id) else { continue };
            let mut excluded = members.excluded.clone();
            excluded.retain(|(instance, _)| !added.contains_key(&identity(instance)));
            let new = added.into_values().filter(|member| !members.has(&member.instance));
            let serving = members.serving.iter().chain(new).cloned().collect();
            *members = Arc::new(Members::new(serving, excluded));
        }
        table
    }
}
