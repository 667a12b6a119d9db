//! Decides what a running rollout does next. It does no I/O, and the caller passes in the time.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serin_routing::routes::{AppRoutes, State};
use serin_routing::rules::AppKey;
use serin_verdict::{Measure, Period, Verdict, judge};

use super::counts_reporter::StepCounts;
use super::record::{Ending, Evidence, Phase, Rollout};
use super::scheduler::LOST_INSTANCES;
use crate::control::fleet::{Goal, Report};

/// Sidecars write their counts every second. One that has not for this long is missing.
const SILENCE: Duration = Duration::from_secs(3);

/// The latest state of the app and the fleet, as read from Consul.
pub(super) struct Observation<'a> {
    pub(super) app: &'a AppRoutes,
    /// The index of the last write to the app's keys.
    pub(super) index: u64,
    /// The error from reading the app's instances, if there was one.
    pub(super) instances_error: Option<&'a str>,
    /// The sidecars' reports. This map and `step_counts` are keyed by sidecar id.
    pub(super) reports: BTreeMap<String, Report>,
    pub(super) step_counts: BTreeMap<String, StepCounts>,
}

pub(super) enum NextAction {
    Wait(Progress),
    /// The controller should write this new state of the rollout.
    Write(Box<Rollout>),
}

/// What a rollout is waiting for, and the evidence so far.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Progress {
    pub(crate) waiting_for: String,
    pub(crate) remaining: Option<Duration>,
    pub(crate) evidence: Option<Evidence>,
}

/// Plans a rollout's next action. It remembers only the current round, and only in memory, so a
/// controller that takes over restarts the step's timer.
#[derive(Default)]
pub(super) struct StepPlanner {
    marker: String,
    applied_at: Option<SystemTime>,
    /// The sidecars by id. One that has left is kept, since its counts are still valid.
    sidecars: BTreeMap<String, CountingSidecar>,
}

struct CountingSidecar {
    name: String,
    counts: Option<StepCounts>,
    /// When its counts last changed. The first counts seen do not set this, as they may be old.
    heard_at: Option<SystemTime>,
    known_since: SystemTime,
    /// Whether the sidecar was silent when its report was last seen.
    is_silent: bool,
}

impl StepPlanner {
    pub(super) fn next_action(
        &mut self,
        rollout: &Rollout,
        observed: &Observation,
        now: SystemTime,
    ) -> NextAction {
        if self.marker != rollout.marker() {
            *self = Self { marker: rollout.marker(), ..Self::default() };
        }
        self.take_counts(rollout, observed, now);
        let periods = [&rollout.periods[..], &[self.period(rollout)]].concat();
        let evidence = periods
            .last()
            .map(Evidence::of)
            .filter(|it| it.canary.requests.max(it.baseline.requests) > 0);
        let enter = |rollout: Rollout, phase, cause| {
            NextAction::Write(Box::new(rollout.entering(phase, cause, evidence, now)))
        };
        let wait = |waiting_for: String, remaining| {
            NextAction::Wait(Progress { waiting_for, remaining, evidence })
        };

        if let Some(cause) = interference(rollout, observed.app) {
            return enter(rollout.clone(), Phase::Paused, cause);
        }
        let is_up = |id: &String| observed.app.versions().any(|it| it.id == id && it.share.up);
        let can_go_back = observed.instances_error.is_some() || rollout.baseline().any(is_up);
        let verdict = judge(&periods, &rollout.tolerances);
        let fault = match verdict {
            _ if observed.instances_error.is_none() && !is_up(&rollout.version) && !can_go_back => {
                return wait("any version to be up again".to_owned(), None);
            }
            _ if observed.instances_error.is_none() && !is_up(&rollout.version) => {
                Some(LOST_INSTANCES)
            }
            Verdict::Worse(measure) => Some(describe_failure(measure)),
            _ => None,
        };
        match fault {
            Some(fault) if can_go_back => {
                return enter(rollout.clone(), Phase::RolledBack, fault.to_owned());
            }
            Some(fault) => {
                return enter(
                    rollout.clone(),
                    Phase::Paused,
                    format!("{fault}, but no earlier version is up"),
                );
            }
            None => {}
        }

        if observed.instances_error.is_none() && rollout.has_lost_its_baseline(observed.app) {
            let cause = "the scheduler has replaced all other instances, so it was not judged";
            let ended = rollout.clone().ended(Ending::Unjudged, cause.to_owned(), evidence, now);
            return NextAction::Write(Box::new(ended));
        }
        let wait = |waiting_for: String, remaining| {
            if !can_go_back || !rollout.is_overdue(now) {
                return wait(waiting_for, remaining);
            }
            let cause = format!("undecided at its deadline, while waiting for {waiting_for}");
            NextAction::Write(Box::new(rollout.clone().ended(
                Ending::Undecided,
                cause,
                evidence,
                now,
            )))
        };

        let missing = self.missing(rollout, observed);
        if missing != rollout.missing {
            return NextAction::Write(Box::new(Rollout { missing, ..rollout.clone() }));
        }
        if let Some(obstacle) = self.obstacle(rollout, observed) {
            return wait(obstacle, None);
        }
        let elapsed = now.duration_since(*self.applied_at.get_or_insert(now)).unwrap_or_default();
        match verdict {
            _ if elapsed < rollout.step_time() => {
                wait("the step's time to pass".to_owned(), Some(rollout.step_time() - elapsed))
            }
            Verdict::InDoubt(measure) => {
                wait(format!("more traffic, as it may be that {}", describe_failure(measure)), None)
            }
            Verdict::Healthy if rollout.steps.is_last(rollout.step) => {
                enter(rollout.clone(), Phase::Promoted, "every step has passed".to_owned())
            }
            Verdict::Healthy => {
                let cause = format!("{}% has passed", rollout.percent());
                enter(
                    Rollout { step: rollout.step + 1, periods, ..rollout.clone() },
                    Phase::Running,
                    cause,
                )
            }
            _ => wait(
                format!(
                    "enough traffic: {} requests to each side, from many users",
                    rollout.tolerances.min_requests
                ),
                None,
            ),
        }
    }

    fn take_counts(&mut self, rollout: &Rollout, observed: &Observation, now: SystemTime) {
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
            let sidecar = self.sidecars.entry(id.clone()).or_insert_with(new);
            if let Some(counts) = observed.step_counts.get(id).filter(|it| it.marker == self.marker)
            {
                let old = sidecar.counts.replace(counts.clone());
                sidecar.heard_at =
                    old.filter(|old| old.beat != counts.beat).map(|_| now).or(sidecar.heard_at);
            }
            sidecar.is_silent = sidecar.heard_at.unwrap_or(sidecar.known_since) + SILENCE < now;
        }
    }

    /// Sums the counts of the current step. In the last step the canary has all traffic, so the
    /// baseline comes from the step before.
    fn period(&self, rollout: &Rollout) -> Period {
        let mut period = Period::default();
        for (id, sample) in
            self.sidecars.values().flat_map(|it| &it.counts).flat_map(|it| &it.versions)
        {
            if *id == rollout.version {
                period.canary.add(sample);
            } else if rollout.parts.get(id).is_some_and(|part| *part > 0.0) {
                period.baseline.add(sample);
            }
        }
        if let Some(before) = rollout.periods.last().filter(|_| rollout.steps.is_last(rollout.step))
        {
            (period.baseline, period.borrowed) = (before.baseline.clone(), true);
        }
        period
    }

    /// Returns the names of the missing sidecars. A clean stop removes a sidecar's report at once.
    /// A sidecar that fell silent first was killed or cut off, and its proxies may serve uncounted.
    fn missing(&self, rollout: &Rollout, observed: &Observation) -> Vec<String> {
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
    fn obstacle(&self, rollout: &Rollout, observed: &Observation) -> Option<String> {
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

fn describe_failure(measure: Measure) -> &'static str {
    match measure {
        Measure::Latency => "the canary is slower than the baseline",
        _ => "the canary fails more requests than the baseline",
    }
}

/// Describes how someone else has changed the app's keys since the rollout wrote them.
fn interference(rollout: &Rollout, app: &AppRoutes) -> Option<String> {
    let expected: BTreeMap<_, f64> =
        rollout.weights().into_iter().map(|(id, it)| (id, it.parse().unwrap_or(0.0))).collect();
    let weight = |id: &str| {
        app.rules.versions.get(id).map_or(0.0, |version| app.rules.weight_of(version).as_f64())
    };
    let mut ids = expected.keys().chain(app.rules.versions.keys());
    let moved = ids.find(|id| (weight(id) - expected.get(*id).unwrap_or(&0.0)).abs() > 1e-8);
    let default = app.versions().find(|version| version.rules.default && !version.rules.disabled);
    if let Some(id) = moved {
        Some(format!("somebody else has changed the weight of {id:?}"))
    } else if app
        .versions()
        .any(|it| it.id == rollout.version && app.state_of(&it) == State::Disabled)
    {
        Some("somebody has disabled the canary".to_owned())
    } else if app.rules.rollout != Some(rollout.marker()) {
        Some(format!("somebody has changed the key {}", AppKey::Rollout.name()))
    } else {
        default.map(|version| format!("version {:?} now has the group default", version.id))
    }
}

impl Progress {
    pub(super) fn of(waiting_for: impl ToString) -> Self {
        Self { waiting_for: waiting_for.to_string(), remaining: None, evidence: None }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.remaining {
            Some(time) => write!(f, "{} s to go", time.as_secs_f64().ceil()),
            None => write!(f, "waiting for {}", self.waiting_for),
        }?;
        self.evidence.iter().try_for_each(|evidence| write!(f, " ({evidence})"))
    }
}
