//! What is counted for a step and for the metrics, and who can see it.

use serin_tests::{
    Browser, Consul, Crowd, Flaw, Proxy, RawRequest, Request, Sidecar, Stack, on_every_proxy, world,
};

use super::{ANY_LATENCY, Scene, assert_ends};

on_every_proxy!(
    the_metrics_tell_how_requests_ended,
    a_request_counts_for_the_step_in_which_it_began,
);

fn tester() -> Request {
    Request::to("web").user("tester")
}

fn send_and_do_not_wait(scene: &Scene, count: usize) -> Vec<RawRequest> {
    let request = b"GET / HTTP/1.1\r\nhost: web\r\nx-correlation-id: tester\r\n\r\n";
    let sent = (0..count).map(|_| RawRequest::send(scene.stack.proxy().address, request)).collect();
    wait_for_metrics(scene, &[("requests_in_flight", "", count)]);
    sent
}

#[track_caller]
fn wait_for_metrics(scene: &Scene, expected: &[(&str, &str, usize)]) {
    let lines = Vec::from_iter(expected.iter().map(|(name, labels, value)| {
        format!(r#"serin_{name}{{app="web",version="v2"{labels}}} {value}"#)
    }));
    scene.stack.sidecar.wait_for_metrics(&Vec::from_iter(lines.iter().map(String::as_str)));
}

fn the_metrics_tell_how_requests_ended(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind);
    let app = scene.deploy("web", Flaw::Hangs(100));
    drop(send_and_do_not_wait(&scene, 7));
    wait_for_metrics(&scene, &[("requests_abandoned_total", "", 7), ("requests_in_flight", "", 0)]);

    app.canary.change_flaw(Flaw::None);
    for status in ["200", "301", "404", "410", "503"] {
        scene.stack.client().send(tester().header("x-status", status));
    }
    for flaw in [Flaw::Cuts, Flaw::CutsDeclaredLength] {
        app.canary.change_flaw(flaw);
        assert!(scene.stack.client().try_send(tester()).is_err());
    }
    wait_for_metrics(
        &scene,
        &[
            ("responses_total", r#",class="2xx""#, 3),
            ("responses_total", r#",class="3xx""#, 1),
            ("responses_total", r#",class="4xx""#, 2),
            ("responses_total", r#",class="5xx""#, 1),
            ("responses_cut_total", "", 2),
            ("requests_abandoned_total", "", 7),
            ("requests_in_flight", "", 0),
            ("requests_total", "", 14),
            ("request_errors_total", "", 1),
        ],
    );
}

fn a_request_counts_for_the_step_in_which_it_began(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind);
    let app = scene.deploy("web", Flaw::Hangs(100));
    let mut running = scene.roll_out("web", "--steps 10,100 --step-time 1h", &[]);
    running.wait_for_log(&["s to go"]);
    let earlier = send_and_do_not_wait(&scene, 20);
    scene.wait_for_progress(|it| it["evidence"]["canary"]["unanswered"] == 20);

    // `resume` begins the step again.
    scene.run(&["rollout", "pause", "web"]).says(0, &[]);
    let mut resume = scene.consul.serin(&world, &["rollout", "resume", "web"]);
    let _second = serin_tests::Process::spawn(&world, "resume", &mut resume);
    scene.wait_for_progress(|it| it["remaining_seconds"].is_u64() && it["evidence"].is_null());
    app.canary.change_flaw(Flaw::Status(500));
    earlier.into_iter().for_each(|request| assert_eq!(request.status(), 500));
    wait_for_metrics(&scene, &[("request_errors_total", "", 20)]);

    app.canary.change_flaw(Flaw::None);
    (0..5).for_each(|_| assert_eq!(scene.stack.client().backend(tester()), "v2"));
    let progress = scene.wait_for_progress(|it| it["evidence"]["canary"]["requests"] == 5);
    let canary = &progress["evidence"]["canary"];
    assert!(canary["failures"] == 0 && canary["unanswered"].is_null(), "{canary}");
}

#[test]
fn everyone_sees_the_progress_of_the_current_step() {
    let world = world!();
    let scene = Scene::start(&world, Proxy::BuiltIn);
    let _app = scene.deploy("web", Flaw::None);
    let other = Sidecar::start(&world, &scene.consul, &[]);
    let mut running = scene.roll_out("web", "--steps 10,100 --step-time 1h", &[]);
    running.wait_for_log(&["s to go"]);
    for status in ["200", "200", "200", "404"] {
        scene.stack.client().send(tester().header("x-status", status));
    }
    let shown = ["s to go", "canary 0% of 4 failed, 25% 4xx"];
    scene.wait_for_progress(|it| it["evidence"]["canary"]["requests"] == 4);
    scene.run(&["rollout", "status"]).says(0, &shown);
    Browser::open(&world, &format!("http://{}/", other.admin)).wait_for_text("#rollouts", &shown);
}

#[test]
fn a_verdict_that_rests_on_the_released_filter_says_what_it_cannot_see() {
    let world = world!();
    let consul = Consul::start(&world);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let proxies = vec![Proxy::BuiltIn.start_with_released_filter(&world, &sidecar.feed)];
    let scene = Scene { world: &world, consul, stack: Stack { proxies, sidecar } };
    let flags = format!("--steps 50,100 --step-time 2s {ANY_LATENCY}");
    for (name, flaw, code, words) in [
        ("bad", Flaw::Status(500), 1, "the canary fails more requests"),
        ("good", Flaw::None, 0, "too old to count cut, unanswered and 4xx responses"),
    ] {
        let _app = scene.deploy(name, flaw);
        let _visit = Crowd::USUAL.visit(scene.stack.proxy(), name);
        assert_ends(&mut scene.roll_out(name, &flags, &[]), code, words);
    }
}
