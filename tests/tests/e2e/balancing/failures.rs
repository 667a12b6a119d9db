//! The keys `timeout`, `retries`, `retryOn` and `maxRequests`.

use serde_json::json;
use serin_tests::{Flaw, Instance, Proxy, Request, Scripted, on_every_proxy, wait_until, world};

use super::{Scene, get, post};

on_every_proxy!(
    a_response_that_is_late_gives_504_and_no_retry,
    retries_says_how_many_more_instances_are_tried,
    retry_on_repeats_only_safe_requests,
    max_requests_is_shared_by_all_workers,
    a_large_upload_goes_to_another_instance_if_no_connection_was_made,
);

fn a_response_that_is_late_gives_504_and_no_retry(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &["a", "b"]);
    let late = |request: Request, millis: &str| scene.status_of(request.header("x-delay", millis));
    scene.set(&["timeout=300ms"]);
    assert_eq!([late(get(), "600000"), late(post(), "600000")], [504, 504]);
    wait_until("both to have arrived", || scene.requests() >= 2);
    assert_eq!(scene.requests(), 2);

    // The time does not cover the body of a response.
    scene.set(&["timeout=2s"]);
    let mut socket = serin_tests::WebSocket::open(scene.stack.proxy().address, "web");
    assert_eq!(late(get(), "600000"), 504);
    socket.assert_echoes("still here");
    scene.set(&["timeout="]);
    assert_eq!(late(get(), "2500"), 200);
}

fn add_instance(scene: &Scene, instance: Instance, total: usize) {
    scene.consul.register(&instance.with("Meta", json!({"version": "v1"})));
    scene.stack.wait_until_live(|routes| routes.instances("web", "v1").len() == total);
}

fn retries_says_how_many_more_instances_are_tried(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &["a", "b", "c", "d", "e", "f", "g"]);
    for (key, attempts) in
        [("ejection=off", 3), ("retries=0", 1), ("retries=5", 6), ("retries=1", 2)]
    {
        scene.set(&[key]);
        let before = Vec::from_iter(scene.backends.values().map(|(it, _)| it.requests()));
        assert!(matches!(scene.status_of(get().header("x-drop", "1")), 502 | 503));
        let tried =
            scene.backends.values().zip(before).filter(|((it, _), old)| it.requests() > *old);
        assert_eq!(tried.count(), attempts, "{key}");
    }
}

fn retry_on_repeats_only_safe_requests(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &["good", "bad"]);
    scene.backend("bad").change_flaw(Flaw::Status(503));
    let failures =
        |request: Request| (0..30).filter(|_| scene.status_of(request.clone()) != 200).count();
    scene.set(&["ejection=off"]);
    assert!(failures(get()) > 0);
    scene.set(&["retryOn=502, 503"]);
    assert_eq!(failures(get()), 0);
    assert!(failures(post()) > 0);
    scene.backend("bad").change_flaw(Flaw::Status(500));
    assert!(failures(get()) > 0);

    // The last answer goes to the client as it is.
    scene.backend("bad").change_flaw(Flaw::None);
    let reply = scene.stack.client().send(get().header("x-status", "503"));
    assert!(reply.status == 503 && reply.headers.contains_key("x-backend"), "{reply:?}");
}

fn max_requests_is_shared_by_all_workers(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &["a", "b"]);
    scene.set(&["maxRequests=5"]);
    let mut held = Vec::from_iter((0..5).map(|_| scene.hold_request()));
    for _ in 0..20 {
        let reply = scene.stack.client().send(get());
        reply.assert_refused(503);
        assert!(
            reply.header("x-serin-reason").contains("too many requests in flight"),
            "{reply:?}"
        );
    }
    scene.set(&["maxRequests=6"]);
    assert_eq!(scene.status_of(get()), 200);
    scene.set(&["maxRequests=5"]);
    assert_eq!(scene.status_of(get()), 503);
    held.pop();
    wait_until("the client that left to make room", || scene.status_of(get()) == 200);
}

fn a_large_upload_goes_to_another_instance_if_no_connection_was_made(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &["live"]);
    scene.set(&["ejection=off"]);
    // One refuses connections, and the other lets them time out while the body arrives.
    let jammed = Scripted::jammed(&world);
    add_instance(&scene, Instance::new("web", "refusing", world.address()).weight(100), 2);
    add_instance(&scene, Instance::new("web", "jammed", jammed.address).weight(100), 3);
    let body = bytes::Bytes::from(vec![7; 12 << 20]);
    for _ in 0..3 {
        let reply = scene.stack.client().send(get().body("POST", body.clone()));
        assert!(reply.status == 200 && reply.body == body, "{} {:?}", reply.status, reply.headers);
    }
}
