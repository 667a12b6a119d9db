//! Rollouts that step a canary's weight up, judge it, and roll back by themselves.
//!
//! A rollout's state is in Consul, and changes in one transaction with the weights. `planner`
//! decides, `store` reads and writes, `controller` joins the two, and `counts_reporter` publishes
//! each sidecar's counts.

mod controller;
mod counts_reporter;
mod detached;
mod planner;
mod record;
mod steps;
mod store;
#[cfg(test)]
mod tests;
mod webhook;

pub(crate) use controller::Controller;
pub(crate) use counts_reporter::report_counts;
pub(crate) use detached::run_detached;
pub(crate) use planner::Progress;
#[cfg(feature = "proxy")]
pub(crate) use record::Evidence;
pub(crate) use record::{Event, Phase, Rollout, Summary};
pub(crate) use steps::Steps;
pub(crate) use store::{Instruction, Plan, RolloutStore};
pub(crate) use webhook::Webhook;
