//! serin as a member of a real cluster. Scenarios marked `+ gossip` elsewhere cover its routing.

mod agent_config;
mod failures;
mod joining;
mod leaving;
mod refusals;
mod restarts;
mod servers;

use serin_tests::{Consul, Sidecar};

const NAME: &str = "edge";

/// Shows that the sidecar's watches work now. Each call needs a new `weight`.
#[track_caller]
fn assert_follows(sidecar: &Sidecar, consul: &Consul, weight: u32) {
    consul.set_weights("web", &[("v1", weight)]);
    sidecar.wait_for_routes(|routes| routes.weight("web", "v1") == Some(weight.into()));
}
