//! Ordinary steps that could refuse requests, or send them astray, while healthy instances exist.

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use serin_tests::{
    Consul, Instance, Plan, Proxy, Ran, Request, Stack, on_both_sources, on_every_proxy,
    wait_until, wait_within, world,
};

use super::holds::{deploy, wait_for_refusal};

on_every_proxy!(
    a_promoted_instance_serves_on_with_its_new_version,
    a_rollback_works_beside_a_bad_key,
    a_tag_exposes_its_own_instances_and_a_candidate_only_by_name + gossip,
);
on_both_sources!(a_held_address_is_dropped_once_another_service_has_it);

fn a_promoted_instance_serves_on_with_its_new_version(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let apps = ["by-tag", "by-meta"];
    let label = |app, instance: &Instance, version: &str| match app {
        "by-tag" => instance.clone().with("Tags", json!([version])),
        _ => instance.clone().with("Meta", json!({"version": version})),
    };
    let canaries = apps.map(|app| {
        let [old, new] = ["old", "new"].map(|id| Instance::new(app, id, world.backend(id)));
        consul.register_all(&[label(app, &old, "live"), label(app, &new, "canary")]);
        consul.set_weights(app, &[("live", 0), ("canary", 100)]);
        new
    });
    let stack = Stack::start(&world, &consul, kind);
    let loads = apps.map(|app| stack.load(app));

    for (app, canary) in apps.into_iter().zip(&canaries) {
        consul.register(&label(app, canary, "live"));
    }
    stack.wait_for_holds(&["by-meta", "by-tag"]);
    for app in apps {
        assert_eq!(stack.serving(app), ["new", "old"]);
        consul.set_weights(app, &[("live", 100), ("canary", 0)]);
    }
    stack.wait_for_holds(&[]);
    loads.into_iter().for_each(|load| load.finish_among(&["new", "old"]));
}

fn a_rollback_works_beside_a_bad_key(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let stack = Stack::start(&world, &consul, kind);
    let load = stack.load("web");
    let rollout =
        |args: &[&str]| Ran::of(&mut consul.serin(&world, &[&["rollout"], args].concat()));
    rollout(&["start", "web", "--to", "v2", "--steps", "50,100", "--detach"]).says(0, &[]);
    // With no controller the rollout stays where it is, so these stand in for its last step.
    stack.shift(&consul, "web", &[("v1", 0), ("v2", 100)]);

    consul.set("web", &[("stripPath", "ture")]);
    stack.wait_until_live(|routes| routes.rejects("web", "stripPath"));
    rollout(&["abort", "web"]).says(0, &["rolled back"]);
    stack.wait_until_live(|routes| !routes.is_up("web", "v2"));
    assert_eq!(stack.serving("web"), ["v1"]);
    load.finish_among(&["v1", "v2"]);
}

fn a_tag_exposes_its_own_instances_and_a_candidate_only_by_name(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let instance = |service, id, version, tag| {
        Instance::new(service, id, world.backend(id))
            .with("Meta", json!({"version": version}))
            .with("Tags", json!([tag]))
    };
    consul.register(&instance("shop", "one", "v1", "edge"));
    consul.register(&instance("shop", "two", "v2", "EDGE"));
    consul.register(&instance("shop", "three", "v1", "staging"));
    let mesh = instance("shop-sidecar-proxy", "mesh", "v1", "edge").with("Kind", "connect-proxy");
    consul.register(&mesh.with("Proxy", json!({"DestinationServiceName": "shop"})));
    let stack = Stack::start_with(&world, &consul, kind, &["--expose-tag", "edge"]);
    let load = stack.load("shop");
    assert_eq!(stack.sidecar.routes().apps(), ["shop"]);
    assert_eq!(stack.serving("shop"), ["one", "two"]);

    consul.set("shop", &[("versions/v2/feature_candidate", "true")]);
    stack.wait_until_live(|routes| routes.is_up("shop", "v2"));
    assert_eq!(stack.serving("shop"), ["one"]);
    assert_eq!(stack.client().backend(Request::to("shop").header("x-serin-version", "v2")), "two");
    assert!(stack.sidecar.held().is_empty());
    load.finish_among(&["one", "two"]);
}

fn a_held_address_is_dropped_once_another_service_has_it(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let [blog] = deploy(&world, &consul, "blog", ["blog"]);
    let [wiki] = deploy(&world, &consul, "wiki", ["wiki"]);
    deploy(&world, &consul, "routed", ["routed"]);
    let stack = Stack::start(&world, &consul, kind);

    for (app, instance, heir) in [("blog", blog, "payroll"), ("wiki", wiki, "routed")] {
        let serving = stack.sidecar.routes().instances(app, "v1")[0].clone();
        consul.deregister(&instance);
        stack.wait_for_holds(&[app]);
        let address = format!("{}:{}", serving["address"].as_str().unwrap(), serving["port"]);
        consul.register(&Instance::new(heir, "heir", address.parse().unwrap()));
        // Well before the hold would run out by itself.
        wait_within(Duration::from_secs(30), "the address to be dropped", || {
            ensure!(stack.sidecar.held().is_empty());
            Ok(())
        });
        wait_for_refusal(&stack, app, 503);
    }
}

#[test]
fn a_files_instances_with_no_weight_are_named() {
    let world = world!();
    let file = world.dir("routes").join("routes.json");
    let routes = json!({
        "keys": {"shop": {"versions": {"v1": {"weight": null}, "v2": {"weight": 10}}}},
        "instances": {"shop": [{"version": "v1", "address": "192.0.2.1:80"}, {"version": "v2", "address": "192.0.2.2:80"}]},
    });
    fs::write(&file, routes.to_string()).unwrap();
    Ran::of(world.serin().args(["plan", "--file"]).arg(file)).says(
        0,
        &["warning", "healthy instances get no traffic", "192.0.2.1:80", "version \"v1\""],
    );
}

#[test]
fn a_version_that_set_adds_has_the_key_that_templates_read() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "shop", &[("v1", 1)]);
    let set = ["set", "shop", "v1=9", "v2=1", "v3=0", "--groups", "v3=alice", "--force"];
    Ran::of(&mut consul.serin(&world, &set)).says(0, &["Written"]);
    let groups = |id| consul.try_get(&format!("/v1/kv/canary/apps/shop/versions/{id}/groups")).ok();
    let values = ["v1", "v2", "v3"].map(|id| groups(id).map(|entries| entries[0]["Value"].clone()));
    assert_eq!(values, [None, Some(Value::Null), Some(json!("YWxpY2U="))]);
}

#[test]
fn the_warning_for_a_network_in_groups_says_what_matches_it() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "shop", &[("v1", 1), ("v2", 0)]);
    consul.set("shop", &[("groupingStrategy", "client_ip"), ("versions/v2/groups", "127.0.0.0/8")]);
    let warning = Plan::of(&world, &consul).routes.0["apps"]["shop"]["warnings"][0]["cause"].take();
    let (_, advice) = warning.as_str().unwrap().split_once(", write ").unwrap();

    let stack = Stack::start(&world, &consul, Proxy::BuiltIn);
    assert_eq!(stack.serving("shop"), ["v1"]);
    consul.set("shop", &[("versions/v2/groups", advice)]);
    wait_until("the group to match", || stack.serving("shop") == ["v2"]);
}
