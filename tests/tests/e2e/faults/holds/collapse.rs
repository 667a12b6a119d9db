//! An app that could be served, and then could not.

use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use serin_tests::{
    Consul, Instance, Plan, Proxy, Stack, on_both_sources, on_one_proxy, wait_within, world,
};

use super::{assert_shown, deploy, wait_for_refusal};

on_one_proxy!(instances_that_fail_one_by_one_are_all_held + gossip);
on_both_sources!(
    instances_that_vanish_are_held_until_another_comes,
    a_version_may_go_down_but_not_take_all_the_weight,
    an_exposed_service_is_held_if_it_vanishes_but_not_if_it_is_untagged,
);

fn instances_that_fail_one_by_one_are_all_held(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let [a, b, c] = deploy(&world, &consul, "web", ["a", "b", "c"]);
    let mut stack = Stack::start(&world, &consul, kind);
    let load = stack.load("web");

    for (failing, left) in [(&a, &["b", "c"][..]), (&b, &["c"])] {
        consul.set_health(failing, "critical");
        stack.wait_until_live(|routes| routes.instances("web", "v1").len() == left.len());
        assert_eq!(stack.serving("web"), left);
        assert!(stack.sidecar.held().is_empty());
    }
    consul.set_node_health(&c, "critical");
    stack.wait_for_holds(&["web"]);
    assert_eq!(stack.serving("web"), ["a", "b", "c"]);
    assert_shown(&mut stack, "web", "collapse");
    assert!(!Plan::of(&world, &consul).routes.is_up("web", "v1"), "plan has no history");

    consul.set_health(&b, "passing");
    stack.wait_for_holds(&[]);
    assert_eq!(stack.serving("web"), ["b"]);
    assert_eq!(stack.sidecar.routes().0["apps"]["web"]["held"], Value::Null);
    load.finish_among(&["a", "b", "c"]);
}

fn instances_that_vanish_are_held_until_another_comes(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let instances = deploy(&world, &consul, "web", ["a", "b"]);
    consul.deploy(&world, "shop", &[("v1", 1), ("v2", 0)]);
    let mut stack = Stack::start(&world, &consul, kind);
    let load = stack.load("web");

    instances.iter().for_each(|instance| consul.deregister(instance));
    stack.wait_for_holds(&["web"]);
    assert_shown(&mut stack, "web", "collapse");
    stack.shift(&consul, "shop", &[("v1", 0), ("v2", 1)]);
    assert_eq!(stack.serving("shop"), ["v2"]);
    assert_eq!(stack.serving("web"), ["a", "b"]);

    consul.register(&Instance::new("web", "v1", world.backend("new")));
    stack.wait_for_holds(&[]);
    assert_eq!(stack.serving("web"), ["new"]);
    load.finish_among(&["a", "b", "new"]);
}

fn a_version_may_go_down_but_not_take_all_the_weight(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    deploy(&world, &consul, "web", ["v1"]);
    let canary = Instance::new("web", "v2", world.backend("v2"));
    consul.register(&canary);
    consul.set_weights("web", &[("v2", 1)]);
    let mut stack = Stack::start(&world, &consul, kind);
    assert_eq!(stack.serving("web"), ["v1", "v2"]);

    consul.set_health(&canary, "critical");
    stack.wait_until_live(|routes| !routes.is_up("web", "v2"));
    assert!(stack.sidecar.held().is_empty());
    let load = stack.load("web");

    consul.set_weights("web", &[("v1", 0)]);
    stack.wait_for_holds(&["web"]);
    assert_shown(&mut stack, "web", "collapse");
    assert_eq!(stack.serving("web"), ["v1"]);
    load.finish_among(&["v1"]);

    consul.set_health(&canary, "passing");
    stack.wait_for_holds(&[]);
    assert_eq!(stack.serving("web"), ["v2"]);
}

fn an_exposed_service_is_held_if_it_vanishes_but_not_if_it_is_untagged(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let [blog, wiki] = ["blog", "wiki"]
        .map(|app| Instance::new(app, app, world.backend(app)).with("Tags", json!(["public"])));
    consul.register_all(&[blog.clone(), wiki.clone()]);
    let stack = Stack::start_with(&world, &consul, kind, &["--expose-tag", "public"]);
    let load = stack.load("blog");

    consul.deregister(&blog);
    stack.wait_for_holds(&["blog"]);
    consul.register(&wiki.with("Tags", json!(["private"])));
    wait_for_refusal(&stack, "wiki", 404);
    assert_eq!(stack.sidecar.held(), ["blog"]);

    consul.register(&blog);
    stack.wait_for_holds(&[]);
    consul.deregister(&blog);
    stack.wait_for_holds(&["blog"]);
    load.finish_among(&["blog"]);
    stack.sidecar.accept();
    wait_for_refusal(&stack, "blog", 404);
}

/// It takes that minute, so there is no load.
#[test]
fn a_deregistered_address_is_held_for_at_most_a_minute() {
    const A_MINUTE_AND_A_MOMENT: Duration = Duration::from_secs(63);
    let world = world!();
    let consul = Consul::start(&world);
    let [gone, failed] = deploy(&world, &consul, "web", ["gone", "failed"]);
    let [only] = deploy(&world, &consul, "shop", ["only"]);
    let stack = Stack::start(&world, &consul, Proxy::Envoy);

    consul.deregister(&only);
    consul.deregister(&gone);
    consul.set_health(&failed, "critical");
    stack.wait_for_holds(&["shop", "web"]);
    assert_eq!(stack.serving("web"), ["failed", "gone"]);
    assert_eq!(stack.serving("shop"), ["only"]);

    wait_within(A_MINUTE_AND_A_MOMENT, "the addresses to be let go", || {
        let routes = stack.sidecar.routes();
        ensure!(["web", "shop"].map(|app| routes.instances(app, "v1").len()) == [1, 0]);
        Ok(())
    });
    wait_for_refusal(&stack, "shop", 503);
    assert_eq!(stack.serving("web"), ["failed"]);
}
