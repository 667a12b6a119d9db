//! Follows what a scheduler such as Nomad does to a rollout's instances.

use std::time::SystemTime;

use serin_routing::edit::AppSnapshot;
use serin_routing::routes::{AppRoutes, Exclusion};

use super::record::{Ending, Phase, Rollout};

/// How many of a build's instances are remembered. A promotion retags them all.
const INSTANCES_KEPT: usize = 16;

impl Rollout {
    /// Counts the instances that the canary has now as part of its build.
    pub(super) fn take_in_instances(&mut self, current: &AppSnapshot, routes: &AppRoutes) {
        let Some((build, canary)) = self.build.as_mut().zip(routes.version(&self.version)) else {
            return;
        };
        if canary.rules.build_has_left && !build.instances.is_empty() {
            return;
        }
        let serving = canary.backends.serving.iter().map(|backend| &*backend.instance);
        let waiting =
            canary.backends.excluded.iter().filter(|(_, why)| *why != Exclusion::NewBuild);
        for it in current.registrations(serving.chain(waiting.map(|(instance, _)| &**instance))) {
            build.registered_until = build.registered_until.max(it.create_index);
            if build.instances.len() < INSTANCES_KEPT && !build.instances.contains(&it.create_index)
            {
                build.instances.push(it.create_index);
            }
        }
    }

    /// Returns the rollout's end if the build that it was judging no longer has the canary's tag.
    pub(super) fn after_its_build_left(
        &self,
        current: &AppSnapshot,
        routes: &AppRoutes,
        now: SystemTime,
    ) -> Option<Self> {
        let build = self.build.as_ref().filter(|_| current.instances_error().is_none())?;
        routes.version(&self.version).filter(|canary| canary.rules.build_has_left)?;
        let has_build = |id: &&String| {
            let instances = routes.backends.get(*id).into_iter().flat_map(|it| it.instances());
            current
                .registrations(instances)
                .iter()
                .any(|it| build.instances.contains(&it.create_index))
        };
        Some(match self.baseline().find(has_build) {
            Some(id) => {
                let cause = format!("by the scheduler, which has retagged its instances as {id:?}");
                self.clone().ended(Ending::Retagged, cause, None, now)
            }
            None => self.clone().entering(Phase::RolledBack, LOST_INSTANCES.to_owned(), None, now),
        })
    }

    /// Whether the scheduler has removed every instance that a release still needs to compare with.
    pub(super) fn has_lost_its_baseline(&self, routes: &AppRoutes) -> bool {
        let mut baseline = self.baseline().filter_map(|id| routes.version(id));
        self.release.is_some()
            && !self.is_pending
            && !self.steps.is_last(self.step)
            && baseline.all(|version| version.backends.instances().next().is_none())
    }
}

pub(super) const LOST_INSTANCES: &str = "the canary has lost its instances";
