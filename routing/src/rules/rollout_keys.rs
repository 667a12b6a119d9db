//! The table of the keys under `rollout/`, which hold an app's defaults for the flags of a rollout.
//!
//! They have no effect on a request, so a bad value rejects no routes and none of them is saved.

use std::time::Duration;

use super::row::{Affects, Row, key_table};
use super::steps::Steps;
use super::values::{self, BadValue};

key_table! {
    /// The settings of a rollout that flags or keys have given. The others have their defaults.
    struct RolloutSettings {
        /// The first key with a bad value, and the cause. No rollout starts until it is fixed.
        problem: Option<String>,
    }

    /// A key in the folder `rollout/` of an app.
    enum RolloutKey {
        /// The canary's percentages.
        Steps => steps: Option<Steps> = None, Row {
            name: "rollout/steps",
            affects: Affects::App,
            read: |settings, text| set(&mut settings.steps, text.parse().map_err(BadValue::Steps)),
            write: |_| None,
        };
        /// The least time for each step.
        StepTime => step_time: Option<Duration> = None, Row {
            name: "rollout/stepTime",
            affects: Affects::App,
            read: |settings, text| set(&mut settings.step_time, values::time(text)),
            write: |_| None,
        };
        /// The time after which a rollout with no verdict ends as undecided.
        Deadline => deadline: Option<Duration> = None, Row {
            name: "rollout/deadline",
            affects: Affects::App,
            read: |settings, text| set(&mut settings.deadline, values::time(text)),
            write: |_| None,
        };
        /// The percentage points by which the canary's errors may exceed the baseline's.
        ErrorTolerance => error_tolerance: Option<f64> = None, Row {
            name: "rollout/errorTolerance",
            affects: Affects::App,
            read: |settings, text| set(&mut settings.error_tolerance, values::percentage(text)),
            write: |_| None,
        };
        /// The percentage by which the canary may be slower.
        LatencyTolerance => latency_tolerance: Option<f64> = None, Row {
            name: "rollout/latencyTolerance",
            affects: Affects::App,
            read: |settings, text| set(&mut settings.latency_tolerance, values::percentage(text)),
            write: |_| None,
        };
        /// The requests that each side needs in a step.
        MinRequests => min_requests: Option<usize> = None, Row {
            name: "rollout/minRequests",
            affects: Affects::App,
            read: |settings, text| set(&mut settings.min_requests, values::count(text)),
            write: |_| None,
        };
        /// How long latency is not judged in each step.
        WarmUp => warm_up: Option<Duration> = None, Row {
            name: "rollout/warmUp",
            affects: Affects::App,
            read: |settings, text| set(&mut settings.warm_up, values::time(text)),
            write: |_| None,
        };
        /// The PromQL queries of which any result fails the canary. The key holds one.
        Check => checks: Option<Vec<String>> = None, Row {
            name: "rollout/check",
            affects: Affects::App,
            read: |settings, text| set(&mut settings.checks, values::query(text).map(|query| vec![query])),
            write: |_| None,
        };
        /// The URL of the Prometheus that runs the checks.
        Prometheus => prometheus: Option<String> = None, Row {
            name: "rollout/prometheus",
            affects: Affects::App,
            read: |settings, text| set(&mut settings.prometheus, values::url(text)),
            write: |_| None,
        };
        /// The URL that is asked before each step.
        Gate => gate: Option<String> = None, Row {
            name: "rollout/gate",
            affects: Affects::App,
            read: |settings, text| set(&mut settings.gate, values::url(text)),
            write: |_| None,
        };
        /// The percentage before whose step a person must approve.
        ApproveAt => approve_at: Option<f64> = None, Row {
            name: "rollout/approveAt",
            affects: Affects::App,
            read: |settings, text| set(&mut settings.approve_at, values::share(text)),
            write: |_| None,
        };
        /// How many unused versions keep their keys after a release.
        Keep => keep: Option<usize> = None, Row {
            name: "rollout/keep",
            affects: Affects::App,
            read: |settings, text| set(&mut settings.keep, values::count(text)),
            write: |_| None,
        };
    }
}

impl RolloutSettings {
    /// Returns these settings, with those that they lack taken from `defaults`.
    pub fn or(self, defaults: Self) -> Self {
        Self {
            steps: self.steps.or(defaults.steps),
            step_time: self.step_time.or(defaults.step_time),
            deadline: self.deadline.or(defaults.deadline),
            error_tolerance: self.error_tolerance.or(defaults.error_tolerance),
            latency_tolerance: self.latency_tolerance.or(defaults.latency_tolerance),
            min_requests: self.min_requests.or(defaults.min_requests),
            warm_up: self.warm_up.or(defaults.warm_up),
            checks: self.checks.or(defaults.checks),
            prometheus: self.prometheus.or(defaults.prometheus),
            gate: self.gate.or(defaults.gate),
            approve_at: self.approve_at.or(defaults.approve_at),
            keep: self.keep.or(defaults.keep),
            problem: self.problem.or(defaults.problem),
        }
    }
}

fn set<T>(field: &mut Option<T>, value: Result<T, BadValue>) -> Result<(), BadValue> {
    value.map(|value| *field = Some(value))
}
