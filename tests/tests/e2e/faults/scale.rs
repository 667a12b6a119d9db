//! Many more apps than HTTP connections, and more keys than are quick to read.

use std::time::Duration;

use serde_json::{Value, json};
use serin_tests::gate::Gate;
use serin_tests::{Consul, Instance, Proxy, Routes, Stack, wait_until, world};

use super::watches::shows;

const APPS: usize = 500;
const PROMPTLY: Duration = Duration::from_secs(2);

#[test]
fn alone_five_hundred_apps_share_few_connections_and_see_every_change() {
    let world = world!();
    let (consul, gate) = Gate::start(&world, Proxy::Envoy);
    let (first, second) = (world.backend("v1"), world.backend("v1"));
    let ip = first.ip().to_string();
    let instance = |app: &str, address| Instance::new(app, "v1", address).on_node(app, &ip);
    let apps = Vec::from_iter((0..APPS).map(|number| format!("app-{number}")));
    consul.register_all(&Vec::from_iter(apps.iter().map(|app| instance(app, first))));
    apps.iter().for_each(|app| consul.set_weights(app, &[("v1", 1)]));
    let stack = gate.stack(&world, &consul);
    let load = stack.load("app-499");

    // It comes last, so it has no connection of its own. Its spare keeps it from being held.
    consul.register(&instance("late", first).on_node("spare", &ip));
    consul.register(&instance("late", first));
    consul.set_weights("late", &[("v1", 1)]);
    let count = |count| move |routes: &Routes| routes.instances("late", "v1").len() == count;
    let lists = |field: &'static str, value: Value| {
        move |routes: &Routes| routes.instances("late", "v1").iter().any(|one| one[field] == value)
    };
    stack.wait_until_live(count(2));
    let snapshot = consul.snapshot(&world);

    let moved = instance("late", second);
    consul.register(&moved);
    shows(&stack.sidecar, PROMPTLY, lists("port", json!(second.port())));
    // Only these reads make a server send instances. The others ask for an index.
    let others = || gate.requests_without("/health/service/app-", "filter=");
    let before = others();
    for (status, healthy) in [("critical", 1), ("passing", 2)] {
        consul.set_health(&moved, status);
        shows(&stack.sidecar, PROMPTLY, count(healthy));
    }
    for (status, healthy) in [("critical", 1), ("passing", 2)] {
        consul.set_node_health(&moved, status);
        shows(&stack.sidecar, PROMPTLY, count(healthy));
    }
    consul.put("/v1/catalog/register", json!({"Node": "late", "Address": "127.0.0.2"}));
    shows(&stack.sidecar, PROMPTLY, lists("address", json!("127.0.0.2")));
    // The 16 blocking queries are repeated and cross-checked now and then.
    assert!(others() - before < APPS / 4, "{} reads of other services", others() - before);

    consul.deregister(&moved);
    shows(&stack.sidecar, PROMPTLY, count(1));
    consul.restore(&snapshot);
    shows(&stack.sidecar, Duration::from_secs(5), count(2));

    assert_eq!(gate.requests("/health/service/late?index="), 0);
    assert!(gate.most_open() <= 64, "{} connections", gate.most_open());
    load.finish_among(&["v1"]);
}

#[test]
fn by_gossip_many_keys_are_watched_in_shards_and_still_follow_every_kind_of_change() {
    let world = world!();
    let consul = Consul::start_for(&world, Proxy::EnvoyByGossip);
    for app in (0..30).map(|number| format!("app-{number}")) {
        let versions = Vec::from_iter((0..10).map(|number| format!("v{number}")));
        consul.set_weights(&app, &Vec::from_iter(versions.iter().map(|id| (id.as_str(), 1))));
    }
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let stack = Stack::start(&world, &consul, Proxy::EnvoyByGossip);
    let (load, snapshot) = (stack.load("web"), consul.snapshot(&world));

    for weight in 1..=100 {
        stack.shift(&consul, "web", &[("v1", 100 - weight), ("v2", weight)]);
        load.wait_for_more(2);
        assert_eq!(stack.sidecar.routes().weight("web", "v2"), Some(weight.into()), "it went back");
    }
    consul.restore(&snapshot);
    stack.wait_until_serving("web", &["v1"]);
    consul.cli(&["kv", "delete", "-recurse", "canary/"]);
    wait_until("every app to be held", || stack.sidecar.held().len() == 31);
    load.finish_among(&["v1", "v2"]);
}
