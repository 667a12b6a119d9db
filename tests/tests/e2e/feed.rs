//! Between the sidecar and the filters.

use anyhow::ensure;
use serde_json::json;
use serin_tests::{
    Consul, Load, Proxy, RawRequest, Request, Sidecar, Stack, on_every_proxy, wait_for, world,
};

on_every_proxy!(
    traffic_outlives_the_sidecar + gossip,
    early_requests_wait_for_the_first_map,
    nothing_is_served_until_consul_answers,
    the_feed_works_on_a_unix_socket,
    filters_report_requests_and_errors,
);

fn traffic_outlives_the_sidecar(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let mut stack = Stack::start(&world, &consul, kind);
    let load = Load::start(stack.proxy().address, "web");

    stack.sidecar.process.kill();
    consul.set_weights("web", &[("v1", 0), ("v2", 1)]);
    load.wait_for_more(2000);
    assert_eq!(stack.serving("web"), ["v1"]);

    stack.sidecar.restart(&world);
    stack.wait_until_live(|routes| routes.weight("web", "v2") == Some(1.0));
    assert_eq!(stack.serving("web"), ["v2"]);
    stack.shift(&consul, "web", &[("v1", 1), ("v2", 0)]);
    assert_eq!(stack.serving("web"), ["v1"]);
    load.finish();
}

fn early_requests_wait_for_the_first_map(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let feed = world.address().to_string();
    let proxy = kind.start(&world, &feed);
    let early = [
        "GET / HTTP/1.1\r\nhost: web\r\n\r\n",
        "POST / HTTP/1.1\r\nhost: web\r\ncontent-length: 5\r\n\r\nhello",
        "GET / HTTP/1.1\r\nhost: unknown\r\n\r\n",
    ];
    // A client that gives up must not disturb the others.
    drop(RawRequest::send(proxy.address, early[0].as_bytes()));
    let held = early.map(|request| RawRequest::send(proxy.address, request.as_bytes()));

    let _sidecar = Sidecar::spawn(&world, &feed, |command| {
        command.args(["--consul-addr", &consul.url()]);
    });
    assert_eq!(held.map(RawRequest::status), [200, 200, 404]);
}

fn nothing_is_served_until_consul_answers(kind: Proxy) {
    let world = world!();
    let http = world.address();
    let sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        command.args(["--consul-addr", &format!("http://{http}")]);
    });
    let proxy = kind.start(&world, &sidecar.feed);

    // An empty map would give 404.
    proxy.client().send(Request::to("web")).assert_refused(503);
    assert_eq!(sidecar.get("/readyz").status, 503);
    assert_eq!(sidecar.get("/v1/routes").status, 503);
    assert_eq!(sidecar.status()["ready"], false);

    let consul = Consul::start_with(&world, http, json!({}));
    consul.deploy(&world, "web", &[("v1", 1)]);
    let mut stack = Stack { proxies: vec![proxy], sidecar };
    stack.sidecar.wait_until_ready();
    stack.wait_until_live(|routes| routes.is_up("web", "v1"));
    assert_eq!(stack.serving("web"), ["v1"]);
}

fn the_feed_works_on_a_unix_socket(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let feed = format!("unix:{}", world.dir("run").join("feed.sock").display());
    let sidecar = Sidecar::spawn(&world, &feed, |command| {
        command.args(["--consul-addr", &consul.url()]);
    });
    let mut stack = Stack::around(&world, sidecar, kind);
    assert_eq!(stack.serving("web"), ["v1"]);

    // A killed sidecar leaves its socket file behind.
    stack.sidecar.restart(&world);
    stack.shift(&consul, "web", &[("v1", 0), ("v2", 1)]);
    assert_eq!(stack.serving("web"), ["v2"]);
}

fn filters_report_requests_and_errors(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    consul.set("web", &[("versions/v2/groups", "alice")]);
    let stack = Stack::start(&world, &consul, kind);

    // The second round shows that counts are cumulative across maps.
    for round in 1..=2 {
        for (user, status, times) in
            [("bob", 200, 20), ("bob", 404, 3), ("alice", 200, 5), ("alice", 500, 2)]
        {
            let request = Request::to("web").user(user).header("x-status", status.to_string());
            for _ in 0..times {
                assert_eq!(stack.client().send(request.clone()).status, status);
            }
        }
        wait_for("the counts", || {
            let counts = ["v1", "v2"].map(|version| stack.sidecar.counts("web", version));
            ensure!(counts == [[23 * round, 0], [7 * round, 2 * round]], "{counts:?}");
            Ok(())
        });
        stack.shift(&consul, "web", &[("v1", 2)]);
    }
}
