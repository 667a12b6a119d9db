//! Rollouts that step a canary's weight up, judge it, and roll back by themselves.
//!
//! All that matters is in Consul, and each change of it is one transaction with the weights.
//! `pilot` decides, `desk` reads and writes, `controller` joins the two, and `witness` is a
//! sidecar's part.

mod adoption;
mod controller;
mod desk;
mod pilot;
mod record;
mod steps;
#[cfg(test)]
mod tests;
mod webhook;
mod witness;

pub(crate) use adoption::adopt;
pub(crate) use controller::Controller;
pub(crate) use desk::{Desk, Order, Plan};
pub(crate) use pilot::Progress;
#[cfg(feature = "proxy")]
pub(crate) use record::Evidence;
pub(crate) use record::{Event, Phase, Rollout, Summary};
pub(crate) use steps::Steps;
pub(crate) use webhook::Webhook;
pub(crate) use witness::testify;
