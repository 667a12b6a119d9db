//! Requests that are placed by weight.

use std::collections::BTreeSet;
use std::fs;

use serin_tests::{
    Consul, Instance, Proxy, Request, RunningProxy, Stack, on_every_proxy, on_one_proxy, world,
};

on_every_proxy!(
    the_pinned_vectors_hold_in_wasm,
    requests_without_a_key_are_spread,
    disabled_stops_a_version_or_an_app + gossip,
);
on_one_proxy!(a_growing_canary_keeps_its_users_on_every_proxy);

fn a_growing_canary_keeps_its_users_on_every_proxy(kind: Proxy) {
    const USERS: usize = 2000;
    let canary_users = |proxy: &RunningProxy| -> BTreeSet<usize> {
        let mut client = proxy.client();
        (0..USERS)
            .filter(|user| client.backend(Request::to("web").user(format!("user-{user}"))) == "v2")
            .collect()
    };
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 100), ("v2", 0)]);
    let mut stack = Stack::start(&world, &consul, kind);
    stack.add_proxy(&world, kind);
    assert_eq!(stack.serving("web"), ["v1"]);

    let mut before = BTreeSet::new();
    for percent in [5, 20, 50] {
        stack.shift(&consul, "web", &[("v1", 100 - percent), ("v2", percent)]);
        let users = canary_users(&stack.proxies[0]);
        let share = f64::from(percent) / 100.0;
        let expected = USERS as f64 * share;
        let deviation = (expected * (1.0 - share)).sqrt();
        assert!(
            (users.len() as f64 - expected).abs() < 4.0 * deviation,
            "{} users at {percent} %",
            users.len()
        );
        assert!(users.is_superset(&before), "a user left the canary at {percent} %");
        assert_eq!(users, canary_users(&stack.proxies[1]));
        before = users;
    }
}

#[test]
fn a_user_gets_the_same_version_on_all_three_proxies() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 50), ("v2", 30), ("v3", 20)]);
    let mut stack = Stack::start(&world, &consul, Proxy::Envoy);
    stack.add_proxy(&world, Proxy::BuiltIn);
    stack.add_proxy(&world, Proxy::Nginx);

    let mut clients = Vec::from_iter(stack.proxies.iter().map(RunningProxy::client));
    let mut seen = BTreeSet::new();
    for user in (0..500).map(|user| format!("user-{user}")) {
        let request = Request::to("web").user(&user);
        let versions: BTreeSet<_> =
            clients.iter_mut().map(|client| client.backend(request.clone())).collect();
        assert_eq!(versions.len(), 1, "{user} got {versions:?}");
        seen.extend(versions);
    }
    assert_eq!(Vec::from_iter(seen), ["v1", "v2", "v3"]);
}

fn the_pinned_vectors_hold_in_wasm(kind: Proxy) {
    let text = fs::read_to_string(xtask::root().join("routemap/tests/vectors.txt")).unwrap();
    let vectors: Vec<[&str; 5]> = text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| line.split('\t').collect::<Vec<_>>().try_into().unwrap())
        .collect();
    assert!(!vectors.is_empty());

    let world = world!();
    let consul = Consul::start(&world);
    let apps: BTreeSet<_> =
        vectors.iter().map(|&[app, salt, weights, ..]| (app, salt, weights)).collect();
    for (app, salt, weights) in apps {
        if !salt.is_empty() {
            consul.set(app, &[("hashSalt", salt)]);
        }
        for (version, weight) in weights.split(',').map(|pair| pair.split_once('=').unwrap()) {
            consul.set(app, &[(&format!("versions/{version}/weight"), weight)]);
            consul.register(&Instance::new(app, version, world.backend(version)));
        }
    }
    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();
    for [app, _, _, key, version] in vectors {
        assert_eq!(client.backend(Request::to(app).user(key)), version, "{key:?} in {app}");
    }
}

fn requests_without_a_key_are_spread(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 1), ("v3", 0)]);
    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();
    let seen: BTreeSet<_> = (0..100).map(|_| client.backend(Request::to("web"))).collect();
    assert_eq!(Vec::from_iter(seen), ["v1", "v2"]);
}

fn disabled_stops_a_version_or_an_app(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 1)]);
    consul.set("web", &[("versions/v2/groups", "user-1")]);
    let stack = Stack::start(&world, &consul, kind);
    assert_eq!(stack.serving("web"), ["v1", "v2"]);

    consul.set("web", &[("versions/v2/disabled", "true")]);
    stack.wait_until_live(|routes| !routes.is_up("web", "v2"));
    assert_eq!(stack.serving("web"), ["v1"]);

    consul.set("web", &[("disabled", "true"), ("versions/v1/weight", "2")]);
    stack.wait_until_live(|routes| routes.weight("web", "v1") == Some(2.0));
    stack.client().send(Request::to("web")).assert_refused(503);

    consul.set("web", &[("disabled", "false"), ("versions/v2/disabled", "false")]);
    stack.wait_until_live(|routes| routes.is_up("web", "v2"));
    assert_eq!(stack.serving("web"), ["v1", "v2"]);
}
