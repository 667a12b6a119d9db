//! Watches stay right when Consul's history, its leader or the connection to it does not.

use std::time::Duration;

use anyhow::ensure;
use serin_consul::{Client, HttpConfig};
use serin_tests::gate::Gate;
use serin_tests::{
    Cluster, Consul, Instance, Load, Proxy, Routes, Security, Sidecar, Signal, Stack, World,
    datacenters, on_both_sources, wait_until, wait_within, world,
};

const RESTORE: Duration = Duration::from_secs(5);

/// The manual's "about 10 s".
const NOTICE: Duration = Duration::from_secs(12);

on_both_sources!(
    a_restore_and_a_deleted_parent_are_noticed,
    a_cluster_rebuilt_empty_is_held_and_then_followed,
    a_stall_is_reported_and_got_round,
    a_frozen_datacenter_is_reported_and_disturbs_nothing,
);

#[track_caller]
pub(super) fn shows(sidecar: &Sidecar, deadline: Duration, condition: impl Fn(&Routes) -> bool) {
    wait_within(deadline, "a change in /v1/routes", || {
        let routes = sidecar.routes();
        ensure!(condition(&routes), "{routes:?}");
        Ok(())
    });
}

/// Waits until something whose subject has `part` in it is stale.
#[track_caller]
fn reports(sidecar: &Sidecar, part: &str) {
    wait_within(NOTICE, &format!("{part} to be stale"), || {
        let stale = sidecar.stale();
        let names = |entry: &serde_json::Value| entry["subject"].as_str().unwrap().contains(part);
        ensure!(stale.iter().any(names), "{stale:?}");
        Ok(())
    });
}

/// `web` with all weight on `v1`, and traffic to it.
fn serve(world: &World, kind: Proxy) -> (Consul, Gate, Stack, Load) {
    let (consul, gate) = Gate::start(world, kind);
    consul.deploy(world, "web", &[("v1", 1), ("v2", 0)]);
    let stack = gate.stack(world, &consul);
    let load = stack.load("web");
    (consul, gate, stack, load)
}

/// One more instance of `v1`.
fn grow(world: &World, consul: &Consul) {
    consul.register(&Instance::new("web", "v1", world.backend("v1")));
}

fn has(count: usize, weight: u32) -> impl Fn(&Routes) -> bool {
    move |routes| {
        routes.instances("web", "v1").len() == count
            && routes.weight("web", "v1") == Some(weight.into())
    }
}

fn a_restore_and_a_deleted_parent_are_noticed(kind: Proxy) {
    let world = world!();
    let (consul, _gate, stack, load) = serve(&world, kind);
    let snapshot = consul.snapshot(&world);
    grow(&world, &consul);
    consul.set_weights("web", &[("v1", 2)]);
    stack.wait_until_live(has(2, 2));

    consul.restore(&snapshot);
    shows(&stack.sidecar, RESTORE, has(1, 1));

    // With an older delete marker under the prefix, the next deletion takes its index back.
    consul.set_weights("gone", &[("v1", 1)]);
    consul.delete("gone");
    consul.set_weights("web", &[("v1", 3)]);
    stack.wait_until_live(has(1, 3));
    consul.cli(&["kv", "delete", "-recurse", "canary/"]);
    wait_within(RESTORE + Duration::from_secs(1), "the removal to be held", || {
        ensure!(stack.sidecar.held() == ["web"], "it is not");
        Ok(())
    });
    load.finish_among(&["v1"]);
}

fn a_cluster_rebuilt_empty_is_held_and_then_followed(kind: Proxy) {
    let world = world!();
    let (old, gate, stack, load) = serve(&world, kind);
    // Far beyond any index that the new cluster will reach.
    (1..=100).for_each(|weight| old.set_weights("web", &[("v1", weight)]));
    grow(&world, &old);
    stack.wait_until_live(has(2, 100));

    let new = gate.switch_to_new_cluster(&world);
    wait_within(NOTICE, "the app to be held", || {
        ensure!(stack.sidecar.held() == ["web"], "it is not");
        Ok(())
    });
    new.deploy(&world, "web", &[("v1", 7), ("v2", 0)]);
    shows(&stack.sidecar, NOTICE, has(1, 7));
    load.finish_among(&["v1"]);
}

fn a_stall_is_reported_and_got_round(kind: Proxy) {
    let world = world!();
    let (consul, gate, stack, load) = serve(&world, kind);
    gate.stall_open();
    grow(&world, &consul);
    consul.set_weights("web", &[("v1", 2)]);
    shows(&stack.sidecar, NOTICE, has(2, 2));

    gate.stall_all();
    reports(&stack.sidecar, "web");
    grow(&world, &consul);
    gate.stall_open();
    stack.wait_until_live(has(3, 2));
    stack.sidecar.wait_until_fresh();
    load.finish_among(&["v1"]);
}

fn a_frozen_datacenter_is_reported_and_disturbs_nothing(kind: Proxy) {
    let world = world!();
    let [local, frozen] = datacenters::start(&world, kind);
    local.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    local.set("web", &[("failoverDatacenters", "dc2")]);
    let stack = Stack::start(&world, &local, kind);
    let load = stack.load("web");

    frozen.process.signal(Signal::STOP);
    reports(&stack.sidecar, "dc2");
    grow(&world, &local);
    shows(&stack.sidecar, Duration::from_secs(2), has(2, 1));
    assert_eq!(stack.sidecar.stale().len(), 1);

    frozen.process.signal(Signal::CONT);
    stack.sidecar.wait_until_fresh();
    load.finish_among(&["v1"]);
}

#[test]
fn a_lost_quorum_is_reported_on_both_transports() {
    let world = world!();
    let cluster = Cluster::start(&world, 3, Security::NONE);
    cluster.server().deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let stacks = [cluster.sidecar("edge"), Sidecar::start(&world, cluster.server(), &[])]
        .map(|sidecar| Stack::around(&world, sidecar, Proxy::Envoy));
    let loads = stacks.each_ref().map(|stack| stack.load("web"));

    let signal = |signal| cluster.servers[1..].iter().for_each(|one| one.process.signal(signal));
    signal(Signal::STOP);
    std::thread::scope(|scope| {
        for Stack { sidecar, .. } in &stacks {
            scope.spawn(|| reports(sidecar, "web"));
        }
    });
    signal(Signal::CONT);
    for stack in &stacks {
        stack.sidecar.wait_until_fresh();
    }
    loads.into_iter().for_each(|load| load.finish_among(&["v1"]));
}

#[test]
fn a_lagging_server_never_brings_old_rules_back() {
    let world = world!();
    let (consul, gate) = Gate::start(&world, Proxy::Envoy);
    consul.deploy(&world, "web", &[("v1", 0), ("v2", 1)]);
    let follower = Consul::start(&world);
    follower.restore(&consul.snapshot(&world));
    consul.set_weights("web", &[("v1", 1), ("v2", 0)]);
    gate.lag(&follower);
    let stack = gate.stack(&world, &consul);
    let load = stack.load("web");

    // Only the lagging answer can prompt the read that finds these.
    for weight in [2, 3] {
        consul.set_weights("web", &[("v1", weight)]);
        shows(&stack.sidecar, NOTICE, has(1, weight));
    }
    grow(&world, &consul);
    shows(&stack.sidecar, NOTICE, has(2, 3));
    load.finish_among(&["v1"]);
}

#[test]
fn one_rate_limit_answer_quiets_the_whole_client() {
    let world = world!();
    let (consul, gate, stack, load) = serve(&world, Proxy::Envoy);
    gate.limit(Some(6));
    consul.set_weights("web", &[("v1", 2)]);
    wait_until("the limit to be reported", || {
        stack.sidecar.stale().iter().any(|entry| entry["cause"].as_str().unwrap().contains("429"))
    });
    gate.limit(None);
    let before = gate.requests("/");
    // This wakes a watch that has not been refused itself.
    grow(&world, &consul);
    reports(&stack.sidecar, "web");
    load.wait_for_more(50);
    assert_eq!(gate.requests("/"), before);

    consul.set_weights("web", &[("v1", 3)]);
    stack.wait_until_live(has(2, 3));
    load.finish_among(&["v1"]);
}

#[test]
fn no_query_over_http_waits_as_long_as_a_proxy_would_allow() {
    /// Half of the usual time-out, and the whole of some.
    const TIMEOUT: Duration = Duration::from_secs(30);
    let world = world!();
    let (consul, gate) = Gate::start(&world, Proxy::Envoy);
    // So many that some of them share the queries of the whole catalog.
    (0..20).for_each(|number| consul.set_weights(&format!("app-{number}"), &[("v1", 1)]));
    let address = gate.address().to_string();
    let _sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        command.args(["--consul-addr", &address, "--expose-tag", "edge", "--controller"]);
    });
    // The sidecar has no use for this kind of watch over HTTP, but the client offers it.
    let client = Client::http(HttpConfig::from_env(Some(&address)).unwrap()).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(async move {
        let mut watch = client.watch_inner_keys("inner/");
        while watch.next().await.is_ok() {}
    });

    for kind in ["kv/canary", "kv/inner", "health/service", "health/node", "catalog/services"] {
        wait_until(&format!("a blocking query of {kind}"), || gate.longest_wait(kind).is_some());
    }
    let longest = gate.longest_wait("/").unwrap();
    // Consul adds up to a sixteenth.
    assert!(longest + longest / 16 < TIMEOUT, "{longest:?}");
}
