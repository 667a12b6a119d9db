//! Whenever serin refuses requests, the status, the metrics and the log say so.

use serde_json::json;
use serin_tests::{
    Browser, Consul, Instance, Proxy, Ran, Request, Sidecar, Stack, on_every_proxy, wait_until,
    world,
};

on_every_proxy!(
    refusals_are_told_of_with_their_app_and_cause,
    refusals_for_want_of_a_map_are_counted
);

fn refusals_are_told_of_with_their_app_and_cause(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    for app in ["down", "off", "weightless"] {
        consul.set_weights(app, &[("v1", u32::from(app != "weightless"))]);
    }
    consul.set("off", &[("disabled", "true")]);
    consul.register(&Instance::new("weightless", "v1", world.backend("v1")));
    consul.register(&Instance::new("down", "v7", world.backend("v7")));
    let mut stack = Stack::start(&world, &consul, kind);
    for host in ["down", "down", "off", "weightless", "nobody", "nobody.else"] {
        assert!(stack.client().send(Request::to(host)).status >= 404);
    }

    let cause = r#"version "v1" is not up: no instance of it is registered"#;
    stack.sidecar.wait_for_metrics(&[
        r#"serin_refused_total{app="down",reason="no_version_up"} 2"#,
        r#"serin_refused_total{app="off",reason="disabled"} 1"#,
        r#"serin_refused_total{app="weightless",reason="no_weight"} 1"#,
        r#"serin_refused_total{app="",reason="unknown_app"} 2"#,
        r#"serin_unserved_info{app="down",reason="no_version_up",cause="version \"v1\" is not up"#,
        "serin_unserved_apps 3",
    ]);
    assert_eq!(
        stack.sidecar.status()["unserved"][0],
        json!({"app": "down", "reason": "no_version_up", "cause": cause})
    );
    let warnings =
        [&format!("down: requests get 503: {cause}"), "get no traffic", r#""v7" on node"#];
    Ran::of(&mut consul.serin(&world, &["plan"])).says(0, &warnings);
    stack
        .sidecar
        .ask(&world, &["status"])
        .says(0, &warnings)
        .says(0, &["refusing requests", "2 requests for down"]);
    stack.sidecar.process.wait_for_log(&["WARN", "down", cause]);
    stack.sidecar.process.wait_for_log(&[
        "WARN",
        "proxies refuse requests",
        "weightless",
        "no_weight",
    ]);

    consul.set_weights("down", &[("v7", 1)]);
    stack.sidecar.wait_for_metrics(&["serin_unserved_apps 2"]);
    stack.sidecar.process.wait_for_log(&["down", "served again"]);
}

fn refusals_for_want_of_a_map_are_counted(kind: Proxy) {
    let world = world!();
    let mut sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        command.args(["--consul-addr", &world.address().to_string()]);
    });
    let proxy = kind.start(&world, &sidecar.feed);
    proxy.client().send(Request::to("web")).assert_refused(503);
    sidecar.wait_for_metrics(&[r#"serin_refused_total{app="",reason="no_map"} 1"#]);
    sidecar.process.wait_for_log(&["proxies refuse requests", "no_map"]);
}

#[test]
fn a_rollout_stays_in_view_while_consul_cannot_be_read() {
    let world = world!();
    let mut consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    Ran::of(&mut consul.serin(&world, &["rollout", "start", "web", "--to", "v2", "--detach"]))
        .says(0, &[]);
    let running = r#"serin_rollout_info{app="web",version="v2",phase="running"} 1"#;
    sidecar.wait_for_metrics(&[running, "serin_rollouts_stale 0"]);

    consul.process.kill();
    wait_until("the rollouts to be stale", || sidecar.status()["rollouts_stale"] == true);
    sidecar.wait_for_metrics(&[running, "serin_rollouts_stale 1"]);
    sidecar.ask(&world, &["status"]).says(0, &["the last known ones", "running"]);
    let browser = Browser::open(&world, &format!("http://{}/", sidecar.admin));
    browser.wait_for_text("#rollout-list", &["web v2", "stale"]);
}
