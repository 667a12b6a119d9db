//! The key `ejection`.

use std::time::Duration;

use anyhow::ensure;
use serin_tests::{Crowd, Flaw, Load, Proxy, on_every_proxy, wait_for, wait_until, world};

use super::{Scene, get, post};

on_every_proxy!(
    an_instance_that_answers_500_is_left_out_until_it_recovers,
    an_instance_that_hangs_is_left_out,
    no_more_than_half_are_left_out_and_none_if_ejection_is_off,
    one_dropped_request_moves_no_traffic,
);

const FOUR: [&str; 4] = ["a", "b", "c", "d"];

fn an_instance_that_answers_500_is_left_out_until_it_recovers(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &FOUR);
    scene.backend("d").change_flaw(Flaw::Status(500));
    // One connection, and so one worker.
    let mut client = scene.stack.client();
    let failed = (0..300).filter(|_| client.send(get()).status == 500).count();
    assert!((1..=20).contains(&failed), "{failed} requests failed");

    let _load = Load::careless(scene.stack.proxy().address, "web");
    scene.wait_for_ejected(&["d"]);
    let address = scene.backend("d").address().to_string();
    scene.stack.sidecar.ask(&world, &["status"]).says(0, &["ejected: web v1: d at", &address]);
    let series = format!(r#"serin_ejecting_workers{{app="web",version="v1",address="{address}"}}"#);
    assert!(scene.stack.sidecar.metrics().contains(&series));

    scene.backend("d").change_flaw(Flaw::None);
    scene.wait_for_ejected(&[]);
    scene.stack.wait_until_serving("web", &FOUR);
}

fn an_instance_that_hangs_is_left_out(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &FOUR);
    let crowd = Crowd { patience: Duration::from_secs(5), ..Crowd::USUAL };
    let _visit = crowd.visit(scene.stack.proxy(), "web");
    scene.backend("d").change_flaw(Flaw::Hangs(100));
    scene.wait_for_ejected(&["d"]);
    // Each worker ejects it in its own time.
    wait_for("300 requests in a row to avoid it", || {
        let (its_own, all) = (scene.backend("d").requests(), scene.requests());
        wait_until("more traffic", || scene.requests() >= all + 300);
        ensure!(scene.backend("d").requests() == its_own);
        Ok(())
    });
}

fn no_more_than_half_are_left_out_and_none_if_ejection_is_off(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &FOUR);
    let mut client = scene.stack.client();
    let mut failures = |count| (0..count).filter(|_| client.send(get()).status == 500).count();
    for name in ["b", "c", "d"] {
        scene.backend(name).change_flaw(Flaw::Status(500));
        failures(300);
    }
    assert!(failures(200) > 50, "the last good instance has all the traffic");

    scene.backend("b").change_flaw(Flaw::None);
    scene.backend("c").change_flaw(Flaw::None);
    scene.set(&["ejection=off"]);
    failures(300);
    assert!((50..150).contains(&failures(400)));
    scene.wait_for_ejected(&[]);
}

fn one_dropped_request_moves_no_traffic(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &FOUR);
    let mut client = scene.stack.client();
    for request in [get(), post()] {
        assert!(matches!(client.send(request.header("x-drop", "1")).status, 502 | 503));
    }
    let mut serving = Vec::from_iter((0..100).map(|_| client.backend(get())));
    serving.sort();
    serving.dedup();
    assert_eq!(serving, FOUR);
}
