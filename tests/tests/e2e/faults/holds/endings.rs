//! How a hold ends when the data does not return.

use serde_json::json;
use serin_tests::{Consul, Instance, Proxy, Stack, on_both_sources, world};

use super::{deploy, remove, wait_for_refusal};

on_both_sources!(
    accept_ends_one_hold_or_all,
    the_timer_spares_healthy_instances,
    the_timer_waits_while_consul_cannot_be_read,
    a_timeout_of_zero_turns_holds_off,
);

fn accept_ends_one_hold_or_all(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let instances = ["blog", "shop", "web"].map(|app| deploy(&world, &consul, app, [app]));
    let stack = Stack::start(&world, &consul, kind);
    let accept = |query: &str| stack.sidecar.post(&format!("/v1/accept{query}"));
    let accepted = |query| accept(query).json().unwrap()["accepted"].take();
    let load = stack.load("web");
    assert_eq!(accepted(""), json!([]));
    assert_eq!(accepted("?app=web"), json!([]));

    instances.iter().for_each(|[instance]| consul.set_health(instance, "critical"));
    stack.wait_for_holds(&["blog", "shop", "web"]);
    assert_eq!(accept("?app=wbe").status, 404);
    assert_ne!(stack.sidecar.get("/v1/accept").status, 200);
    assert_eq!(accepted("?app=shop"), json!(["shop"]));
    wait_for_refusal(&stack, "shop", 503);
    assert_eq!(stack.sidecar.held(), ["blog", "web"]);
    load.finish_among(&["web"]);

    assert_eq!(accepted(""), json!(["blog", "web"]));
    wait_for_refusal(&stack, "web", 503);
    assert!(stack.sidecar.held().is_empty());

    // What was accepted is that collapse, not the next.
    let [web] = &instances[2];
    consul.set_health(web, "passing");
    stack.wait_until_live(|routes| routes.is_up("web", "v1"));
    consul.set_health(web, "critical");
    stack.wait_for_holds(&["web"]);
    assert_eq!(stack.serving("web"), ["web"]);
}

fn the_timer_spares_healthy_instances(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let removed = Instance::new("removed", "v1", world.backend("removed"));
    consul.register(&removed);
    consul.set_weights("removed", &[("v1", 1)]);
    let stack = Stack::start_with(&world, &consul, kind, &["--hold-timeout", "1s"]);
    remove(&consul, &["removed"]);
    stack.wait_for_holds(&["removed"]);
    let [moved] = deploy(&world, &consul, "moved", ["moved"]);
    let [failed] = deploy(&world, &consul, "failed", ["failed"]);
    stack.wait_until_live(|routes| routes.is_up("moved", "v1") && routes.is_up("failed", "v1"));
    let loads = ["moved", "removed"].map(|app| (app, stack.load(app)));
    consul.set_weights("moved", &[("v1", 0), ("absent", 1)]);
    stack.wait_for_holds(&["moved", "removed"]);

    // The hold that began last is the first to end.
    consul.set_health(&failed, "critical");
    wait_for_refusal(&stack, "failed", 503);
    assert_eq!(stack.sidecar.held(), ["moved", "removed"]);
    loads.into_iter().for_each(|(app, load)| load.finish_among(&[app]));

    consul.set_health(&moved, "critical");
    wait_for_refusal(&stack, "moved", 503);
    consul.set_health(&removed, "critical");
    wait_for_refusal(&stack, "removed", 404);
    assert!(stack.sidecar.held().is_empty());
}

fn the_timer_waits_while_consul_cannot_be_read(kind: Proxy) {
    let world = world!();
    let mut consul = Consul::start_for(&world, kind);
    let [web] = deploy(&world, &consul, "web", ["web"]);
    let stack = Stack::start_with(&world, &consul, kind, &["--hold-timeout", "4s"]);
    let load = stack.load("web");

    consul.set_health(&web, "critical");
    stack.sidecar.wait_for_routes(|routes| routes.0["apps"]["web"]["held"].is_object());
    consul.process.kill();
    stack.sidecar.wait_until_stale("web");
    // At least five seconds.
    load.wait_for_more(500);
    assert_eq!(stack.sidecar.held(), ["web"]);
    load.finish_among(&["web"]);
}

fn a_timeout_of_zero_turns_holds_off(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let [web] = deploy(&world, &consul, "web", ["web"]);
    deploy(&world, &consul, "shop", ["shop"]);
    let stack = Stack::start_with(&world, &consul, kind, &["--hold-timeout", "0"]);

    consul.set_health(&web, "critical");
    wait_for_refusal(&stack, "web", 503);
    consul.set_weights("shop", &[("v1", 0), ("absent", 1)]);
    wait_for_refusal(&stack, "shop", 503);
    remove(&consul, &["shop", "web"]);
    wait_for_refusal(&stack, "shop", 404);
    let log = stack.sidecar.process.log();
    assert!(!log.contains("held"), "{log}");
}
