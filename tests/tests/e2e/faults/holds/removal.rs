//! One change that removes the keys of many apps.

use serin_tests::{Consul, Instance, Proxy, Stack, on_both_sources, world};

use super::{assert_shown, deploy, remove, wait_for_refusal};

on_both_sources!(
    only_more_than_half_of_four_or_every_app_is_held,
    the_rules_stay_and_instances_follow_health,
);

fn only_more_than_half_of_four_or_every_app_is_held(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    for app in ["a", "b", "c", "d", "e", "f", "g", "h"] {
        consul.deploy(&world, app, &[(app, 1)]);
    }
    let stack = Stack::start(&world, &consul, kind);
    let load = stack.load("b");

    remove(&consul, &["e", "f", "g", "h"]);
    stack.wait_until_live(|routes| routes.apps() == ["a", "b", "c", "d"]);
    assert!(stack.sidecar.held().is_empty());

    remove(&consul, &["b", "c", "d"]);
    stack.wait_for_holds(&["b", "c", "d"]);
    assert_eq!(stack.serving("d"), ["d"]);
    for (app, still_held) in [("b", &["c", "d"][..]), ("c", &["d"])] {
        consul.set_weights(app, &[(app, 1)]);
        stack.wait_for_holds(still_held);
    }
    stack.sidecar.accept();
    wait_for_refusal(&stack, "d", 404);

    remove(&consul, &["a", "c"]);
    stack.wait_until_live(|routes| routes.apps() == ["b"]);
    assert!(stack.sidecar.held().is_empty());

    remove(&consul, &["b"]);
    stack.wait_for_holds(&["b"]);
    load.finish_among(&["b"]);
}

fn the_rules_stay_and_instances_follow_health(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let [a, b] = deploy(&world, &consul, "web", ["a", "b"]);
    consul.set("web", &[("hosts", "example.com")]);
    deploy(&world, &consul, "shop", ["shop"]);
    let mut stack = Stack::start(&world, &consul, kind);
    let load = stack.load("example.com");

    remove(&consul, &["shop", "web"]);
    stack.wait_for_holds(&["shop", "web"]);
    assert_shown(&mut stack, "web", "removal");
    assert_eq!(stack.serving("example.com"), ["a", "b"]);

    let c = Instance::new("web", "v1", world.backend("c"));
    consul.register(&c);
    consul.set_health(&a, "critical");
    consul.deregister(&b);
    stack.wait_until_serving("example.com", &["c"]);
    assert_eq!(stack.sidecar.held(), ["shop", "web"]);

    // A collapse on top of the removal is held too.
    consul.set_health(&c, "critical");
    stack.wait_until_live(|routes| routes.instances("web", "v1").len() > 1);
    consul.set_health(&a, "passing");
    stack.wait_until_serving("example.com", &["a"]);

    consul.set("web", &[("hosts", "example.com"), ("versions/v1/weight", "1")]);
    stack.wait_for_holds(&["shop"]);
    assert_eq!(stack.serving("example.com"), ["a"]);
    load.finish_among(&["a", "b", "c"]);
}
