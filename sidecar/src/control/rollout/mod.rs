//! Rollouts that step a canary's weight up, judge it, and roll back by themselves.
//!
//! A rollout's state is in Consul, and changes in one transaction with the weights. `planner`
//! decides, `store` reads and writes, `controller` joins the two, and `counts_reporter` publishes
//! each sidecar's counts. A release is a rollout that waits for its version, and tidies up afterwards.

mod auto;
mod controller;
mod counting;
mod counts_reporter;
mod detached;
mod draft;
mod edits;
mod error;
mod evidence;
mod fleet_view;
mod planner;
mod probes;
mod progress;
mod prometheus;
mod record;
mod release;
mod scheduler;
mod store;
#[cfg(test)]
mod tests;
mod tidy;
mod undo;
mod webhook;

pub(crate) use auto::release_new_versions;
pub(crate) use controller::Controller;
pub(crate) use counts_reporter::report_counts;
pub(crate) use detached::run_detached;
pub(crate) use draft::Plan;
pub(crate) use error::Error;
#[cfg(feature = "proxy")]
pub(crate) use evidence::Evidence;
pub(crate) use progress::Progress;
pub(crate) use record::{Ending, Event, Phase, Rollout, Summary};
pub(crate) use release::Attempt;
pub(crate) use store::{Instruction, RolloutStore};
pub(crate) use webhook::Webhook;
