//! What a fleet writes to Consul, and how rollouts fare when it writes rarely.

use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use serin_tests::gate::Gate;
use serin_tests::{
    Backend, Consul, Instance, Load, Proxy, Ran, Sidecar, Stack, World, wait_until, wait_within,
    world,
};

/// Adds the reports of sidecars with another prefix, which share the servers but no rollout.
fn crowd(consul: &Consul, sidecars: usize) {
    let report = json!({"format": 1, "prefix": "other/"}).to_string();
    consul.set_all((0..sidecars).map(|at| (format!("serin/fleet/other-{at}"), report.clone())));
}

fn start_rollout(world: &World, consul: &Consul, steps: &str) {
    let args = ["rollout", "start", "web", "--to", "v2", "--detach", "--step-time", "1s"];
    let lenient = ["--latency-tolerance", "10000", "--min-requests", "20", "--steps", steps];
    Ran::of(consul.serin(world, &args).args(lenient)).says(0, &[]);
}

fn wait_for_phase(world: &World, consul: &Consul, phase: &str, deadline: Duration) -> Value {
    wait_within(deadline, phase, || {
        let status = Ran::of(&mut consul.serin(world, &["rollout", "status", "--json"])).json();
        ensure!(status["rollouts"][0]["phase"] == phase, "{status}");
        Ok(status)
    })
}

#[test]
fn controllers_make_no_raft_write_while_a_rollout_is_paused() {
    let world = world!();
    let (consul, gate) = Gate::start(&world, Proxy::BuiltIn);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let mut sidecars = [(); 4].map(|()| {
        Sidecar::spawn(&world, &world.address().to_string(), |command| {
            command.args(["--consul-addr", &gate.address().to_string(), "--controller"]);
        })
    });
    start_rollout(&world, &consul, "10,100");
    sidecars.iter_mut().for_each(|it| drop(it.process.wait_for_log(&["rollout: waiting for"])));
    Ran::of(&mut consul.serin(&world, &["rollout", "pause", "web"])).says(0, &[]);

    // Only the controller that has the lock reads it, each time that it renews its session.
    let pass = |renewals| {
        let until = gate.requests("/web/lock") + renewals;
        wait_until("the lock's renewals", || gate.requests("/web/lock") >= until);
    };
    pass(2);
    let (writes, polls) = (consul.raft_writes(), gate.requests("/web/progress"));
    pass(2);
    // The server also records its own coordinates, and checks its leadership once a minute.
    assert!(consul.raft_writes() - writes <= 2, "{} writes", consul.raft_writes() - writes);
    assert_eq!(gate.requests("/web/progress"), polls, "the other controllers poll");
}

#[test]
fn a_healthy_canary_is_promoted_when_sidecars_write_every_four_seconds() {
    let world = world!();
    let consul = Consul::start(&world);
    crowd(&consul, 80);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let stack = Stack::start_with(&world, &consul, Proxy::BuiltIn, &["--controller"]);
    let load = stack.load("web");
    Ran::of(&mut consul.serin(&world, &["set", "web", "v1=2", "--wait"])).says(0, &["Live on"]);
    start_rollout(&world, &consul, "50,100");
    let status = wait_for_phase(&world, &consul, "promoted", Duration::from_secs(90));
    assert!(!stack.sidecar.process.log().contains("missing reports"), "{status}");
    load.finish_among(&["v1", "v2"]);
}

#[test]
fn a_failing_canary_and_a_command_do_not_wait_for_a_sidecars_slot() {
    let world = world!();
    let consul = Consul::start(&world);
    // Each sidecar has a slot every four minutes.
    crowd(&consul, 4800);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let bad = Backend::failing("v2", world.address());
    consul.register(&Instance::new("web", "v2", bad.address()));
    consul.set_weights("web", &[("v2", 0)]);
    let stack = Stack::start_with(&world, &consul, Proxy::BuiltIn, &["--controller"]);
    Ran::of(&mut consul.serin(&world, &["set", "web", "v1=2", "--wait"])).says(0, &["Live on"]);
    start_rollout(&world, &consul, "50,100");
    wait_until("the first look", || stack.sidecar.process.log().contains("rollout: waiting for"));
    let _load = Load::careless(stack.proxy().address, "web");
    wait_for_phase(&world, &consul, "rolled_back", Duration::from_secs(20));
    Ran::of(&mut consul.serin(&world, &["set", "web", "v1=3", "--wait"])).says(0, &["Live on"]);
}
