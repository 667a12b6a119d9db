//! Decides what a running rollout does next. It does no I/O, and the caller passes in the time.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serin_routing::routes::{AppRoutes, State};
use serin_routing::rules::AppKey;
use serin_verdict::{Step, Verdict, assess};

use super::counting::FleetCounts;
use super::counts_reporter::StepCounts;
use super::evidence::Evidence;
use super::probes::{Answers, Awaited, GateAnswer};
use super::progress::Progress;
use super::prometheus::CheckOutcome;
use super::record::{Ending, Phase, Rollout};
use super::scheduler::LOST_INSTANCES;
use crate::control::fleet::{Report, Vanished};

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
    /// How often a sidecar writes its counts, in a fleet of this size.
    pub(super) interval: Duration,
    pub(super) vanished: Vec<Vanished>,
    pub(super) answers: Answers,
}

pub(super) enum NextAction {
    Wait(Progress),
    /// The controller should write this new state of the rollout.
    Write(Box<Rollout>),
}

/// Plans a rollout's next action. It remembers only the current round, and only in memory, so a
/// controller that takes over restarts the step's timer.
#[derive(Default)]
pub(super) struct StepPlanner {
    marker: String,
    fleet: FleetCounts,
    applied_at: Option<SystemTime>,
    /// When the canary's first request of the step was seen. The warm-up runs from then.
    first_request_at: Option<SystemTime>,
    after_warm_up: Option<Step>,
    /// Since when the step has been waiting only for the checks, approval or the gate. An answer
    /// from before then does not count.
    ready_since: Option<SystemTime>,
    pub(super) awaited: Option<Awaited>,
}

/// Why a step cannot end yet, or what ends the rollout.
enum Hindrance {
    Waiting(String),
    StepTime(Duration),
    /// The deadline does not apply to a wait for a person.
    Approval,
    Fault(String),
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
        self.fleet.take_counts(rollout, observed, now);
        let mut steps = rollout.passed_steps();
        let step = self.current_step(rollout, steps.last(), now);
        let evidence =
            Some(Evidence::of(&step)).filter(|it| it.canary.requests.max(it.baseline.requests) > 0);
        steps.push(step);
        let verdict =
            if rollout.is_pending { Verdict::Healthy } else { assess(&steps, &rollout.tolerances) };

        let (caveat, missing) = (self.fleet.caveat(), self.fleet.missing(rollout, observed));
        let write = |rollout| NextAction::Write(Box::new(rollout));
        let enter = |phase, cause| write(rollout.clone().entering(phase, cause, evidence, now));
        let end = |ending, cause| write(rollout.clone().ended(ending, cause, evidence, now));
        let passed = |cause: &str| {
            Vec::from_iter([cause].into_iter().chain(caveat.as_deref())).join(", but ")
        };
        if let Some(cause) = interference(rollout, observed.app) {
            return enter(Phase::Paused, cause);
        }
        let is_readable = observed.instances_error.is_none();
        let is_up = |id: &String| observed.app.versions().any(|it| it.id == id && it.share.up);
        let can_go_back = !is_readable || rollout.baseline().any(is_up);
        self.awaited = None;
        let hindrance = match (verdict, &observed.answers.checks) {
            _ if is_readable && !is_up(&rollout.version) && !can_go_back => {
                Some(Hindrance::Waiting("any version to be up again".to_owned()))
            }
            _ if is_readable && !is_up(&rollout.version) => {
                Some(Hindrance::Fault(LOST_INSTANCES.to_owned()))
            }
            (Verdict::Worse(measure), _) => Some(Hindrance::Fault(measure.complaint().to_owned())),
            (_, Some((_, CheckOutcome::Failing(check)))) => {
                Some(Hindrance::Fault(format!("a check has failed: {check}")))
            }
            _ if is_readable && rollout.has_lost_its_baseline(observed.app) => {
                let cause = "the scheduler has replaced all other instances, so it was not judged";
                return end(Ending::Unjudged, cause.to_owned());
            }
            _ if missing != rollout.missing => {
                return write(Rollout { missing, ..rollout.clone() });
            }
            _ => self.hindrance(rollout, observed, verdict, now),
        };

        let is_overdue = can_go_back
            && rollout.is_overdue(now)
            && !matches!(hindrance, Some(Hindrance::Approval));
        let (waiting_for, remaining) = match hindrance {
            Some(Hindrance::Fault(fault)) if can_go_back => return enter(Phase::RolledBack, fault),
            Some(Hindrance::Fault(fault)) => {
                return enter(Phase::Paused, format!("{fault}, but no earlier version is up"));
            }
            Some(Hindrance::Waiting(cause)) => (cause, None),
            Some(Hindrance::StepTime(left)) => ("the step's time to pass".to_owned(), Some(left)),
            Some(Hindrance::Approval) => {
                let percent = rollout.steps.percent(rollout.next_step());
                (format!("`serin rollout approve`, before the step to {percent}%"), None)
            }
            None if rollout.is_pending => {
                let cause = "the first step is allowed".to_owned();
                return write(rollout.clone().advanced(None).entering(
                    Phase::Running,
                    cause,
                    None,
                    now,
                ));
            }
            None if rollout.steps.is_last(rollout.step) => {
                return enter(Phase::Promoted, passed("every step has passed"));
            }
            None => {
                let cause = passed(&format!("{}% has passed", rollout.percent()));
                return write(rollout.clone().advanced(steps.pop()).entering(
                    Phase::Running,
                    cause,
                    evidence,
                    now,
                ));
            }
        };
        if is_overdue {
            return end(
                Ending::Undecided,
                format!("undecided at its deadline, while waiting for {waiting_for}"),
            );
        }
        let remaining_seconds = remaining.map(|left| left.as_secs_f64().ceil() as u64);
        NextAction::Wait(Progress { waiting_for, remaining_seconds, evidence, caveat })
    }

    /// Returns the step's counts so far, without the latency of its warm-up.
    fn current_step(&mut self, rollout: &Rollout, before: Option<&Step>, now: SystemTime) -> Step {
        let mut step = self.fleet.step(rollout, before);
        if step.canary.figures().requests > 0
            && *self.first_request_at.get_or_insert(now) + rollout.warm_up() <= now
        {
            let at_its_end =
                || if rollout.warm_up().is_zero() { Step::default() } else { step.clone() };
            self.after_warm_up.get_or_insert_with(at_its_end);
        }
        step.discard_warm_up(self.after_warm_up.as_ref());
        step
    }

    /// Returns what keeps the step from ending, in the order in which it has to be met.
    fn hindrance(
        &mut self,
        rollout: &Rollout,
        observed: &Observation,
        verdict: Verdict,
        now: SystemTime,
    ) -> Option<Hindrance> {
        let ready_since = self.ready_since.take().unwrap_or(now);
        if let Some(hindrance) =
            self.within_step(rollout, observed, verdict, now).filter(|_| !rollout.is_pending)
        {
            return Some(hindrance);
        }
        self.ready_since = Some(ready_since);
        let Answers { checks, gate } = &observed.answers;
        let mut wait = |awaited, cause: String| {
            self.awaited = Some(awaited);
            Some(Hindrance::Waiting(cause))
        };
        match checks {
            _ if rollout.conditions.checks.is_empty() || rollout.is_pending => {}
            Some((_, CheckOutcome::Unknown(cause))) => {
                return wait(Awaited::Checks, format!("Prometheus: {cause}"));
            }
            Some((asked, _)) if *asked >= ready_since => {}
            _ => return wait(Awaited::Checks, "Prometheus".to_owned()),
        }
        match gate {
            _ if rollout.steps.is_last(rollout.step) => None,
            _ if rollout.next_step_needs_approval() => Some(Hindrance::Approval),
            _ if rollout.conditions.gate.is_none() => None,
            Some((_, GateAnswer::Refused)) => {
                Some(Hindrance::Fault("the gate has refused the next step".to_owned()))
            }
            Some((_, GateAnswer::Undecided(cause))) => {
                wait(Awaited::Gate, format!("the gate: {cause}"))
            }
            Some((asked, GateAnswer::Open)) if *asked >= ready_since => None,
            _ => wait(Awaited::Gate, "the gate".to_owned()),
        }
    }

    fn within_step(
        &mut self,
        rollout: &Rollout,
        observed: &Observation,
        verdict: Verdict,
        now: SystemTime,
    ) -> Option<Hindrance> {
        if let Some(obstacle) = self.fleet.obstacle(rollout, observed) {
            return Some(Hindrance::Waiting(obstacle));
        }
        let elapsed = now.duration_since(*self.applied_at.get_or_insert(now)).unwrap_or_default();
        Some(match verdict {
            _ if elapsed < rollout.step_time() => {
                Hindrance::StepTime(rollout.step_time() - elapsed)
            }
            Verdict::Healthy => return None,
            Verdict::InDoubt(measure) => Hindrance::Waiting(format!(
                "more traffic, as it may be that {}",
                measure.complaint()
            )),
            _ => Hindrance::Waiting(format!(
                "enough traffic: at least {} requests to each side, from many users",
                rollout.tolerances.min_requests
            )),
        })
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
        default
            .filter(|_| !rollout.is_pending)
            .map(|version| format!("version {:?} now has the group default", version.id))
    }
}
