//! A deadline, a team's own checks, a gate and an approval.

use serde_json::Value;
use serin_tests::{Backend, Crowd, Flaw, Prometheus, Proxy, world};

use super::{ANY_LATENCY, Scene, assert_ends};

fn quick(steps: &str) -> String {
    format!("--steps {steps} --step-time 1s --min-requests 20 {ANY_LATENCY}")
}

#[test]
fn too_little_traffic_at_the_deadline_is_undecided_and_disables_nothing() {
    let world = world!();
    let scene = Scene::start(&world, Proxy::BuiltIn);
    let _app = scene.deploy("web", Flaw::None);
    let mut running = scene.roll_out("web", "--steps 50,100 --step-time 1s --deadline 3s", &[]);
    assert_ends(&mut running, 1, "undecided at its deadline");
    scene.stack.wait_until_live(|routes| routes.weight("web", "v2") == Some(0.0));
    assert_eq!(scene.stack.serving("web"), ["v1"]);
    assert_eq!(scene.stack.client().backend(serin_tests::Request::to("web").user("tester")), "v2");
}

#[test]
fn prometheus_fails_a_canary_and_holds_the_step_while_it_cannot_answer() {
    let world = world!();
    let scene = Scene::start(&world, Proxy::BuiltIn);
    let (_app, address) = (scene.deploy("web", Flaw::None), world.address());
    let _visit = Crowd::USUAL.visit(scene.stack.proxy(), "web");
    let flags = format!("{} --prometheus http://{address}", quick("50,100"));

    let harmless = "serin_request_errors_total{app=$app, version=$version} > 0";
    let failing = "serin_requests_total{app=$app, version=\"$version\"} > 10";
    let mut running = scene.roll_out("web", &flags, &["--check", harmless, "--check", failing]);
    running.wait_for_log(&["waiting for Prometheus: "]);
    assert_eq!(scene.canary_weight("web"), 50.0);
    scene.run(&["rollout", "pause", "web"]).says(0, &[]);
    let _prometheus = Prometheus::start(&world, address, &scene.stack.sidecar);
    Prometheus::wait_for_a_sample(address, "serin_requests_total");
    scene.run(&["rollout", "resume", "web"]).says(1, &[]);
    let filled = r#"a check has failed: serin_requests_total{app="web", version="v2"} > 10"#;
    assert_ends(&mut running, 1, filled);

    scene.run(&["set", "web", "--enable", "v2", "--wait"]).says(0, &[]);
    for (check, words) in [("up{", "parse error"), ("1", "a scalar")] {
        let mut running = scene.roll_out("web", &flags, &["--check", check]);
        running.wait_for_log(&["waiting for Prometheus: ", words]);
        assert_eq!(scene.canary_weight("web"), 50.0);
        scene.run(&["rollout", "abort", "web"]).says(0, &[]);
        assert_eq!(running.wait_for_exit(), Some(1));
        scene.run(&["set", "web", "--enable", "v2", "--wait"]).says(0, &[]);
    }
    assert_ends(&mut scene.roll_out("web", &flags, &["--check", harmless]), 0, "every step");
}

#[test]
fn a_gate_is_asked_before_each_step_and_a_person_before_the_chosen_one() {
    let world = world!();
    let scene = Scene::start(&world, Proxy::BuiltIn);
    let _app = scene.deploy("web", Flaw::None);
    let _visit = Crowd::USUAL.visit(scene.stack.proxy(), "web");
    let gate = Backend::flawed("gate", world.address(), Flaw::Status(503));
    let flags =
        format!("{} --approve-at 50 --gate http://{}/a-secret", quick("30,60,100"), gate.address());

    let mut running = scene.roll_out("web", &flags, &[]);
    running.wait_for_log(&["waiting for the gate: it answered 503"]);
    assert_eq!(scene.canary_weight("web"), 0.0);
    let asked: Value = serde_json::from_slice(&gate.bodies()[0]).unwrap();
    assert_eq!([&asked["app"], &asked["version"]], ["web", "v2"]);
    assert_eq!(asked["percent"], 30.0);

    gate.change_flaw(Flaw::Status(204));
    running.wait_for_log(&["`serin rollout approve`, before the step to 60%"]);
    assert_eq!(scene.canary_weight("web"), 30.0);
    gate.change_flaw(Flaw::Status(409));
    scene.run(&["rollout", "approve", "web"]).says(0, &[]);
    assert_ends(&mut running, 1, "rolled back: the gate has refused");
    assert_eq!(scene.canary_weight("web"), 0.0);
    let shown = scene.run(&["rollout", "status", "--json"]).out + &running.log();
    assert!(!(shown + &scene.stack.sidecar.status().to_string()).contains("a-secret"));

    gate.change_flaw(Flaw::None);
    scene.run(&["set", "web", "--enable", "v2", "--wait"]).says(0, &[]);
    let mut running = scene.roll_out("web", &flags, &[]);
    running.wait_for_log(&["`serin rollout approve`"]);
    scene.run(&["rollout", "approve", "web"]).says(0, &[]);
    assert_ends(&mut running, 0, "every step has passed");
}

#[test]
fn conditions_that_cannot_work_are_refused() {
    let world = world!();
    let scene = Scene::start(&world, Proxy::BuiltIn);
    let _app = scene.deploy("web", Flaw::None);
    let long = "1".repeat(5000);
    for (flags, code, words) in [
        (["--check", "up"], 1, "--prometheus"),
        (["--check", &long], 2, "4096"),
        (["--gate", "ftp://gate"], 2, "not an http"),
        (["--approve-at", "101"], 2, "from 0 to 100"),
    ] {
        scene
            .run(&[&["rollout", "start", "web", "--to", "v2"], &flags[..]].concat())
            .says(code, &[words]);
    }
    scene.run(&["rollout", "status"]).says(0, &["no rollout"]);
}
