//! Mistakes in the KV store.

use serin_tests::{Consul, Instance, Plan, Proxy, Request, Stack, on_one_proxy, world};

on_one_proxy!(
    a_bad_value_keeps_that_apps_last_good_rules + gossip,
    disabled_beats_a_bad_value,
    with_no_good_rules_only_the_bad_key_is_left_out,
    the_incumbent_keeps_a_contested_host,
);

fn a_bad_value_keeps_that_apps_last_good_rules(kind: Proxy) {
    const KEY: &str = "versions/v2/weight";
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    for app in ["web", "shop"] {
        consul.deploy(&world, app, &[("v1", 1), ("v2", 0)]);
    }
    let mut stack = Stack::start(&world, &consul, kind);

    consul.set(
        "web",
        &[("versions/v1/weight", "0"), ("versions/v2/groups", "default"), (KEY, "ten")],
    );
    stack.wait_until_live(|routes| routes.rejects("web", KEY));
    assert_eq!(stack.serving("web"), ["v1"]);
    stack.sidecar.process.wait_for_log(&["web", KEY]);
    let plan = Plan::of(&world, &consul);
    assert_eq!(plan.exit_code, Some(1));
    assert!(plan.routes.rejects("web", KEY), "{:?}", plan.routes);

    // Other apps and this app's instances still follow Consul.
    stack.shift(&consul, "shop", &[("v1", 0), ("v2", 1)]);
    assert_eq!(stack.serving("shop"), ["v2"]);
    consul.register(&Instance::new("web", "v1", world.backend("added")));
    stack.wait_until_live(|routes| routes.instances("web", "v1").len() == 2);
    assert_eq!(stack.serving("web"), ["added", "v1"]);

    consul.set("web", &[(KEY, " 10\r\n")]);
    stack.wait_until_live(|routes| !routes.rejects("web", KEY));
    assert_eq!(stack.serving("web"), ["v2"]);
}

fn disabled_beats_a_bad_value(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 1)]);
    let stack = Stack::start(&world, &consul, kind);

    consul.set("web", &[("versions/v1/groups", "~(?=a)"), ("versions/v2/disabled", "true")]);
    stack.wait_until_live(|routes| routes.rejects("web", "versions/v1/groups"));
    assert_eq!(stack.serving("web"), ["v1"]);
}

fn with_no_good_rules_only_the_bad_key_is_left_out(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 1)]);
    consul.set(
        "web",
        &[("versions/v2/weight", "-1"), ("versions/v2/groups", "alice"), ("hashSlat", "x")],
    );
    let stack = Stack::start(&world, &consul, kind);

    let routes = stack.sidecar.routes();
    assert!(
        routes.rejects("web", "versions/v2/weight") && routes.warns_of("web", "hashSlat"),
        "{routes:?}"
    );
    assert_eq!(stack.serving("web"), ["v1"]);
    assert_eq!(stack.client().backend(Request::to("web").user("alice")), "v2");
}

fn the_incumbent_keeps_a_contested_host(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    for app in ["first", "second"] {
        consul.deploy(&world, app, &[(app, 1)]);
    }
    consul.set("second", &[("hosts", "example.com")]);
    let stack = Stack::start(&world, &consul, kind);

    consul.set("first", &[("hosts", "example.com")]);
    stack.wait_until_live(|routes| routes.rejects("first", "hosts"));
    assert_eq!(stack.serving("example.com"), ["second"]);
    assert_eq!(stack.serving("first"), ["first"]);
}
