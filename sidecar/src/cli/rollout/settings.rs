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

    /// Return once it has started, and leave it to sidecars with --controller
    #[arg(long, hide_env = true)]
    pub(super) detach: bool,
}

impl From<Args> for RolloutSettings {
    fn from(args: Args) -> Self {
        let Args {
            steps,
            step_time,
            deadline,
            error_tolerance,
            latency_tolerance,
            min_requests,
            detach: _,
        } = args;
        Self {
            steps,
            step_time,
            deadline,
            error_tolerance,
            latency_tolerance,
            min_requests,
            keep: None,
            problem: None,
        }
    }
}
