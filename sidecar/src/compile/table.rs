//! One way to route an app, and the variations of it that a hold needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serin_consul::{Health, Instance};

use super::members::Membership;
use crate::routes::{Member, Members, identity};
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

    pub(super) fn in_maintenance(&self) -> impl Iterator<Item = &Instance> {
        let excluded = self.membership.versions.values().flat_map(|members| &members.excluded);
        excluded.map(|(instance, _)| &**instance).filter(|it| it.health == Health::Maintenance)
    }

    pub(super) fn disabled_as(&self, live: &Rules) -> Self {
        let mut table = self.clone();
        Arc::make_mut(&mut table.rules).disable_as(live);
        table
    }

    pub(super) fn keeping(&self, keep: impl Fn(&Member) -> bool) -> Self {
        let mut table = self.clone();
        for members in table.membership.versions.values_mut() {
            let serving = members.serving.iter().filter(|member| keep(member)).cloned().collect();
            *members = Arc::new(Members::new(serving, members.excluded.clone()));
        }
        table
    }

    /// With more instances. Of two mentions of one instance, the first counts.
    pub(super) fn with<'a>(&self, more: impl Iterator<Item = (&'a String, Member)>) -> Self {
        let owned = |instance: &Instance| identity(instance).map(str::to_owned);
        let mut seen = BTreeSet::from_iter(self.members().map(|(_, it)| owned(&it.instance)));
        let mut added = BTreeMap::<_, Vec<_>>::new();
        for (id, member) in more.filter(|(_, member)| seen.insert(owned(&member.instance))) {
            added.entry(id).or_default().push(member);
        }
        let mut table = self.clone();
        for (id, members) in &mut table.membership.versions {
            let mut serving = added.remove(id).unwrap_or_default();
            serving.extend(members.serving.iter().cloned());
            let mut excluded = members.excluded.clone();
            excluded.retain(|(instance, _)| !seen.contains(&owned(instance)));
            *members = Arc::new(Members::new(serving, excluded));
        }
        table
    }
}
