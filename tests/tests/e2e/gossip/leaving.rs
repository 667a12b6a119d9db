//! Each signal and setting, side by side with a real agent.

use std::fs;

use serde_json::{Value, json};
use serin_tests::{Cluster, Security, Signal, Status, world};

use super::{NAME, assert_follows};

const ON_TERMINATE: &str = "leave_on_terminate";
const ON_INTERRUPT: &str = "skip_leave_on_interrupt";

#[test]
fn sigterm_leaves() {
    ends_as_an_agent_does(Signal::TERM, json!({}), Status::Left);
}

#[test]
fn sigint_leaves() {
    ends_as_an_agent_does(Signal::INT, json!({}), Status::Left);
}

#[test]
fn sigterm_can_be_told_not_to_leave() {
    ends_as_an_agent_does(Signal::TERM, json!({ON_TERMINATE: false}), Status::Failed);
}

#[test]
fn sigint_can_be_told_not_to_leave() {
    ends_as_an_agent_does(Signal::INT, json!({ON_INTERRUPT: true}), Status::Failed);
}

#[test]
fn sigterm_ignores_the_setting_for_sigint() {
    ends_as_an_agent_does(Signal::TERM, json!({ON_INTERRUPT: true}), Status::Left);
}

#[test]
fn sigint_ignores_the_setting_for_sigterm() {
    ends_as_an_agent_does(Signal::INT, json!({ON_TERMINATE: false}), Status::Left);
}

fn ends_as_an_agent_does(signal: Signal, settings: Value, status: Status) {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::ENCRYPTED);
    let server = cluster.server();
    let file = world.dir("config").join("agent.json");
    fs::write(&file, settings.to_string()).unwrap();
    let agent = cluster.agent("agent", settings);
    let sidecar = cluster.spawn_sidecar(NAME, |command| command.arg("--consul-config").arg(file));
    let mut sidecar = cluster.wait_until_joined(NAME, sidecar);
    let id = server.wait_for_node(NAME)["ID"].take();
    let at_start = sidecar.process.log();
    assert!(at_start.contains(ON_TERMINATE) && at_start.contains(ON_INTERRUPT));

    sidecar.process.signal(signal);
    agent.stop_by(signal);
    assert_eq!(sidecar.process.wait_for_exit(), Some(0));
    server.wait_for_member("agent", status);
    server.wait_for_member(NAME, status);
    let decisive = if signal == Signal::TERM { ON_TERMINATE } else { ON_INTERRUPT };
    assert!(sidecar.process.log()[at_start.len()..].contains(decisive));

    sidecar.respawn(&world);
    let sidecar = cluster.wait_until_joined(NAME, sidecar);
    assert_eq!(server.wait_for_node(NAME)["ID"], id);
    assert_follows(&sidecar, server, 1);
}
