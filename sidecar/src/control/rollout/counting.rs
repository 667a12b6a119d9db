//! Collects the counts of one round from every sidecar, and notices the sidecars that fall silent.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serin_routemap::feed::Counts;
use serin_verdict::Step;

use super::counts_reporter::StepCounts;
use super::planner::Observation;
use super::record::Rollout;
use crate::control::fleet::Goal;

/// A sidecar that has written no counts for this many of its intervals is missing.
const SILENT_INTERVALS: u32 = 3;

#[derive(Default)]
pub(super) struct FleetCounts {
    /// The sidecars by id. One that has left is kept, since its counts are still valid.
    sidecars: BTreeMap<String, CountingSidecar>,
}

struct CountingSidecar {
    name: String,
    counts: Option<StepCounts>,
    /// When its counts last changed. Those found along with its report do not count, as they may be old.
    heard_at: Option<SystemTime>,
    known_since: SystemTime,
    /// Whether the sidecar was silent when its report was last seen, or has vanished since.
    is_silent: bool,
}

impl FleetCounts {
    pub(super) fn take_counts(
        &mut self,
        rollout: &Rollout,
        observed: &Observation,
        now: SystemTime,
    ) {
        for (id, report) in
            observed.reports.iter().filter(|(_, report)| report.routes(&rollout.app))
        {
            let new = || CountingSidecar {
                name: report.name.clone(),
                counts: None,
                heard_at: None,
                known_since: now,
                is_silent: false,
            };
            let is_known = self.sidecars.contains_key(id);
            let sidecar = self.sidecars.entry(id.clone()).or_insert_with(new);
            if let Some(counts) =
                observed.step_counts.get(id).filter(|it| it.marker == rollout.marker())
            {
                let old = sidecar.counts.replace(counts.clone());
                if old.map_or(is_known, |old| old.beat != counts.beat) {
                    sidecar.heard_at = Some(now);
                }
            }
            // The sidecar may have counted a larger fleet than there is now.
            let stated = observed.step_counts.get(id).map_or(0, |it| it.interval_millis);
            let silence =
                observed.interval.max(Duration::from_millis(stated.into())) * SILENT_INTERVALS;
            sidecar.is_silent = sidecar.heard_at.unwrap_or(sidecar.known_since) + silence < now;
        }
        // In a large fleet, a dead sidecar's report expires before its counts are overdue.
        for sidecar in self.sidecars.values_mut() {
            sidecar.is_silent |= observed.vanished.iter().any(|it| it.name == sidecar.name);
        }
    }

    /// Sums the counts of the current step. In the last step the canary has all traffic, so the
    /// baseline comes from the step `before`.
    pub(super) fn step(&self, rollout: &Rollout, before: Option<&Step>) -> Step {
        let mut step = Step::default();
        for (id, side) in
            self.sidecars.values().flat_map(|it| &it.counts).flat_map(StepCounts::sides)
        {
            if *id == rollout.version {
                step.canary.add(&side);
            } else if rollout.baseline().any(|other| other == id) {
                step.baseline.add(&side);
            }
        }
        // Ejection must not hide a bad canary, so a request that it spared counts as a failure.
        let all = self.sidecars.values().flat_map(|it| &it.counts);
        for (bucket, spared) in all.filter_map(|it| it.diverted.get(&rollout.version)).flatten() {
            step.canary.sample.record(*bucket, &Counts { errors: *spared, ..Counts::default() });
        }
        if let Some(before) = before.filter(|_| rollout.steps.is_last(rollout.step)) {
            (step.baseline, step.borrowed) = (before.baseline.clone(), true);
        }
        step
    }

    /// Says what the verdict cannot see, if a sidecar or one of its proxies is of release 0.1.0.
    pub(super) fn caveat(&self) -> Option<String> {
        let old = self
            .sidecars
            .values()
            .find(|it| it.counts.as_ref().is_some_and(|it| !it.is_complete))?;
        Some(format!(
            "{} or one of its proxies is too old to count cut, unanswered and 4xx responses",
            old.name
        ))
    }

    /// Returns the names of the missing sidecars. A clean stop removes a sidecar's report at once.
    /// A sidecar that fell silent first was killed or cut off, and its proxies may serve uncounted.
    pub(super) fn missing(&self, rollout: &Rollout, observed: &Observation) -> Vec<String> {
        let silent =
            self.sidecars.values().filter(|sidecar| sidecar.is_silent).map(|sidecar| &sidecar.name);
        let mut names = Vec::from_iter(silent.chain(&rollout.missing).cloned());
        let is_heard = |name: &String| {
            let mut present =
                self.sidecars.iter().filter(|(id, _)| observed.reports.contains_key(*id));
            present.any(|(_, it)| it.name == *name && it.heard_at.is_some() && !it.is_silent)
        };
        names.retain(|name| !is_heard(name));
        names.sort();
        names.dedup();
        names
    }

    /// Returns what keeps the step's timer from starting, or the step from ending.
    pub(super) fn obstacle(&self, rollout: &Rollout, observed: &Observation) -> Option<String> {
        let goal =
            Goal { app: &rollout.app, index: observed.index, only_disables: false, outdated: None };
        let present = || {
            self.sidecars
                .iter()
                .filter_map(|(id, sidecar)| Some((sidecar, observed.reports.get(id)?)))
        };
        let lag = present().find_map(|(sidecar, report)| {
            Some(format!("{} to apply it: {}", sidecar.name, report.lag(&goal)?))
        });
        let unheard =
            present().find(|(sidecar, _)| sidecar.is_silent || sidecar.heard_at.is_none());
        let missing = (!rollout.missing.is_empty()).then(|| {
            format!(
                "the missing reports of {}; `serin rollout resume` goes on without them",
                rollout.missing.join(", ")
            )
        });
        let nobody = present()
            .next()
            .is_none()
            .then(|| "any sidecar to report; `serin status` says why one does not".to_owned());
        let instances_error =
            observed.instances_error.map(|cause| format!("the instances to be readable: {cause}"));
        missing
            .or(nobody)
            .or(lag)
            .or(unheard.map(|(sidecar, _)| format!("the counts of {}", sidecar.name)))
            .or(instances_error)
    }
}
