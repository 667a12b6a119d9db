//! Each kind of bad canary is rolled back, and each healthy one is promoted.

use std::time::Duration;

use anyhow::{Context, ensure};
use serin_tests::{
    Backend, Crowd, Flaw, Instance, Proxy, on_every_proxy, wait_for, wait_within, world,
};

use super::{ANY_LATENCY, Scene, assert_ends};

on_every_proxy!(
    a_canary_that_breaks_its_responses_is_rolled_back,
    a_canary_that_hangs_or_has_a_slow_tail_is_rolled_back,
    long_streams_and_one_broken_user_do_not_fail_a_canary,
    alone_only_errors_are_judged_at_once,
    ejection_hides_no_bad_canary,
);

const FAILS: &str = "the canary fails more requests";
const UNANSWERED: &str = "the canary leaves more requests unanswered";
const CLIENT_ERRORS: &str = "the canary answers 4xx much more often";

const USUAL: Crowd = Crowd::USUAL;
const GRPC: Crowd = Crowd { speaks_grpc: true, ..USUAL };
const IMPATIENT: Crowd = Crowd { patience: Duration::from_secs(1), ..USUAL };

fn assert_rolled_back(kind: Proxy, cases: &[(Flaw, Crowd, u32, &str)]) {
    let world = world!();
    let scene = Scene::start(&world, kind);
    for (number, &(flaw, crowd, percent, complaint)) in cases.iter().enumerate() {
        println!("{flaw:?} with {crowd:?}");
        let name = format!("web{number}");
        let _app = scene.deploy(&name, flaw);
        let _visit = crowd.visit(scene.stack.proxy(), &name);
        let flags = format!("--steps {percent},100 --step-time 1m --warm-up 0s");
        let mut running = scene.roll_out(&name, &flags, &[]);
        assert_ends(&mut running, 1, &format!("rolled back: {complaint}"));
        assert_eq!(scene.canary_weight(&name), 0.0);
    }
}

fn a_canary_that_breaks_its_responses_is_rolled_back(kind: Proxy) {
    assert_rolled_back(
        kind,
        &[
            (Flaw::Cuts, USUAL, 10, FAILS),
            (Flaw::CutsDeclaredLength, USUAL, 10, FAILS),
            (Flaw::Cuts, GRPC, 10, FAILS),
            (Flaw::GrpcStatus(None), GRPC, 10, FAILS),
            (Flaw::GrpcStatus(Some(14)), GRPC, 10, FAILS),
            (Flaw::GrpcStatus(Some(5)), GRPC, 10, CLIENT_ERRORS),
            (Flaw::Status(404), USUAL, 10, CLIENT_ERRORS),
            (Flaw::Empty, USUAL, 10, "the canary sends empty responses much more often"),
            (Flaw::Status(302), USUAL, 10, "the canary redirects much more often"),
            (Flaw::Status(500), Crowd { users: 30, ..USUAL }, 10, FAILS),
        ],
    );
}

fn a_canary_that_hangs_or_has_a_slow_tail_is_rolled_back(kind: Proxy) {
    assert_rolled_back(
        kind,
        &[
            (Flaw::Hangs(100), USUAL, 10, UNANSWERED),
            (Flaw::Hangs(100), Crowd { speaks_grpc: true, ..IMPATIENT }, 10, UNANSWERED),
            (Flaw::Stalls, IMPATIENT, 10, UNANSWERED),
            (Flaw::Hangs(3), USUAL, 50, UNANSWERED),
            (Flaw::Hangs(3), IMPATIENT, 50, UNANSWERED),
            (Flaw::SlowTail, USUAL, 50, "the canary's slowest responses are much slower"),
        ],
    );
}

fn long_streams_and_one_broken_user_do_not_fail_a_canary(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind);
    for (name, flaw, crowd) in [
        ("stream", Flaw::Streams, IMPATIENT),
        ("grpc-stream", Flaw::Streams, Crowd { speaks_grpc: true, ..IMPATIENT }),
        ("grpc", Flaw::None, GRPC),
        ("heavy", Flaw::FailsUser("tester"), Crowd { heavy_user: Some("tester"), ..USUAL }),
    ] {
        let _app = scene.deploy(name, flaw);
        let _visit = crowd.visit(scene.stack.proxy(), name);
        let flags = format!("--steps 50,100 --step-time 2s {ANY_LATENCY}");
        assert_ends(&mut scene.roll_out(name, &flags, &[]), 0, "every step has passed");
    }
}

fn alone_only_errors_are_judged_at_once(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind);
    for (name, percent) in [("tiny", "0.2"), ("small", "5"), ("large", "90")] {
        let app = scene.deploy(name, Flaw::Status(500));
        let _visit = USUAL.visit(scene.stack.proxy(), name);
        let mut running = scene.roll_out(name, &format!("--steps {percent},100"), &[]);
        let first = wait_for("its first request", || app.canary.first_request_at().context("none"));
        wait_within(Duration::from_secs(2).saturating_sub(first.elapsed()), name, || {
            let canary = &scene.stack.sidecar.routes().0["apps"][name]["versions"]["v2"];
            ensure!(canary["disabled"] == true, "{}", running.log());
            Ok(())
        });
        assert_ends(&mut running, 1, FAILS);
    }

    for (name, warm_up, code, words) in
        [("cold", "0s", 1, "the canary is slower"), ("warm", "30s", 0, "every step has passed")]
    {
        let _app = scene.deploy(name, Flaw::SlowAtFirst);
        let _visit = USUAL.visit(scene.stack.proxy(), name);
        let flags = format!("--steps 50,100 --step-time 6s --warm-up {warm_up}");
        assert_ends(&mut scene.roll_out(name, &flags, &[]), code, words);
    }
}

fn ejection_hides_no_bad_canary(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind);
    let (failing, hanging) = (Flaw::Status(500), Flaw::Hangs(100));
    for (name, first, others) in
        [("all", failing, failing), ("all-hang", hanging, hanging), ("one", failing, Flaw::None)]
    {
        let _app = scene.deploy(name, first);
        let _others = [1, 2, 3].map(|number| {
            let backend = Backend::flawed("v2", world.address(), others);
            let instance = Instance::new(name, &format!("{name}-{number}"), backend.address());
            scene.consul.register(&instance.with("Tags", serde_json::json!(["v2"])));
            backend
        });
        scene.stack.wait_until_live(|routes| routes.instances(name, "v2").len() == 4);
        let _visit = USUAL.visit(scene.stack.proxy(), name);
        let mut running = scene.roll_out(name, "--steps 50,100 --step-time 20s --warm-up 0s", &[]);
        assert_ends(&mut running, 1, "rolled back: the canary");
        assert_eq!(scene.canary_weight(name), 0.0);
    }
}
