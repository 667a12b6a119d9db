//! The flags that `serin rollout start` and `serin release` share.

use std::time::Duration;

use serin_routing::rules::{RolloutSettings, Steps, values};

use crate::cli::parse_wait_time;

/// A flag that is not given takes its value from the app's key under `rollout/`, if there is one.
#[derive(clap::Args)]
#[group(skip)]
pub(in crate::cli) struct Args {
    /// The canary's percentages, up to 100 [default: as the app's scaleMode says]
    #[arg(long, value_name = "LIST")]
    steps: Option<Steps>,

    /// The least time for each step, from when the fleet has applied it [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = parse_wait_time)]
    step_time: Option<Duration>,

    /// End as undecided after this long [default: for a release, its steps and an hour]
    #[arg(long, value_name = "TIME", value_parser = parse_wait_time)]
    deadline: Option<Duration>,

    /// The percentage points by which its errors may exceed the baseline's [default: 0.5]
    #[arg(long, value_name = "POINTS", value_parser = values::percentage)]
    error_tolerance: Option<f64>,

    /// The percentage by which it may be slower [default: 25]
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    latency_tolerance: Option<f64>,

    /// The requests that the canary and the baseline each need in a step [default: 100]
    #[arg(long, value_name = "COUNT")]
    min_requests: Option<usize>,

    /// How long latency is not judged in each step, and at most half the step [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_wait_time)]
    warm_up: Option<Duration>,

    /// Fail the canary if this query has any result; $app and $version are filled in (repeats)
    #[arg(long, value_name = "PROMQL", value_parser = values::query)]
    check: Vec<String>,

    /// The Prometheus that runs the checks
    #[arg(long, value_name = "URL", value_parser = values::url)]
    prometheus: Option<String>,

    /// POST here before each step: 2xx goes on, 409 rolls back, and anything else waits
    #[arg(long, value_name = "URL", value_parser = values::url)]
    gate: Option<String>,

    /// Wait before the step to this percentage until `serin rollout approve`
    #[arg(long, value_name = "PERCENT", value_parser = values::share)]
    approve_at: Option<f64>,

    /// Return once it has started, and leave it to sidecars with --controller
    #[arg(long, hide_env = true)]
    pub(super) detach: bool,
}

impl From<Args> for RolloutSettings {
    fn from(args: Args) -> Self {
        Self {
            steps: args.steps,
            step_time: args.step_time,
            deadline: args.deadline,
            error_tolerance: args.error_tolerance,
            latency_tolerance: args.latency_tolerance,
            min_requests: args.min_requests,
            warm_up: args.warm_up,
            checks: Some(args.check).filter(|checks| !checks.is_empty()),
            prometheus: args.prometheus,
            gate: args.gate,
            approve_at: args.approve_at,
            keep: None,
            problem: None,
        }
    }
}
