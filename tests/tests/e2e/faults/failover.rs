//! Other datacenters.

use std::time::Duration;

use anyhow::ensure;
use serin_tests::{
    Client, Consul, Instance, Plan, Proxy, Request, Signal, Stack, World, datacenters,
    on_both_sources, wait_within, world,
};

on_both_sources!(
    a_version_fails_over_in_order_and_comes_back,
    a_datacenter_that_is_unknown_empty_or_dead_disturbs_no_other,
    a_silent_datacenter_does_not_keep_a_sidecar_from_starting,
);

/// Version `v1` of `web` in each datacenter, on a backend named after that.
fn deploy<const N: usize>(world: &World, servers: &[Consul; N], failover: &str) -> [Instance; N] {
    servers[0].set("web", &[("versions/v1/weight", "1"), ("failoverDatacenters", failover)]);
    std::array::from_fn(|index| {
        let address = world.backend(&format!("dc{}", index + 1));
        // Only the datacenter tells them apart.
        let instance =
            Instance::new("web", "v1", address).on_node("node", &address.ip().to_string());
        servers[index].register(&instance);
        instance
    })
}

#[track_caller]
fn wait_until_v1_is_in(stack: &Stack, datacenter: &str) {
    stack.wait_until_live(|routes| {
        matches!(routes.instances("web", "v1"), [only] if only["datacenter"] == datacenter)
    });
    assert!(stack.sidecar.held().is_empty());
}

fn a_version_fails_over_in_order_and_comes_back(kind: Proxy) {
    let world = world!();
    let servers = datacenters::start(&world, kind);
    let [in_dc1, in_dc2, in_dc3] = deploy(&world, &servers, "dc3, dc2");
    let [dc1, dc2, dc3] = &servers;
    dc1.deploy(&world, "web", &[("v2", 1)]);
    dc2.register(&Instance::new("web", "v2", world.backend("distant-v2")));
    let stack = Stack::start(&world, dc1, kind);
    let load = stack.load("web");
    let expect = |datacenter: &str| {
        wait_until_v1_is_in(&stack, datacenter);
        assert_eq!(stack.serving("web"), [datacenter, "v2"]);
    };
    expect("dc1");

    dc1.set_health(&in_dc1, "critical");
    expect("dc3");
    assert_eq!(Plan::of(&world, dc1).routes, stack.sidecar.routes());
    dc3.set_health(&in_dc3, "critical");
    expect("dc2");
    dc2.set_health(&in_dc2, "critical");
    stack.wait_until_live(|routes| !routes.is_up("web", "v1"));
    assert_eq!(stack.serving("web"), ["v2"]);

    dc2.set_health(&in_dc2, "passing");
    expect("dc2");
    dc3.set_health(&in_dc3, "passing");
    expect("dc3");
    dc1.set("web", &[("failoverDatacenters", "dc2,dc3")]);
    expect("dc2");
    dc1.set_health(&in_dc1, "passing");
    expect("dc1");

    // Too few is not up either.
    dc3.register(&Instance::new("web", "v1", world.backend("dc3")));
    dc1.set("web", &[("versions/v1/minHealthy", "2")]);
    stack.wait_until_serving("web", &["dc3", "v2"]);
    dc1.set("web", &[("versions/v1/disabled", "true")]);
    stack.wait_until_serving("web", &["v2"]);
    load.finish_among(&["dc1", "dc2", "dc3", "v2"]);
}

fn a_datacenter_that_is_unknown_empty_or_dead_disturbs_no_other(kind: Proxy) {
    let world = world!();
    let mut servers = datacenters::start(&world, kind);
    let [in_dc1, in_dc2, in_dc3] = deploy(&world, &servers, "mars,dc2,dc3");
    let [dc1, dc2, dc3] = &mut servers;
    dc1.deploy(&world, "shop", &[("v1", 1), ("v2", 0)]);
    let stack = Stack::start(&world, dc1, kind);
    let load = stack.load("web");
    let expect = |datacenter: &str| {
        wait_until_v1_is_in(&stack, datacenter);
        assert_eq!(stack.serving("web"), [datacenter]);
    };
    stack.sidecar.wait_until_stale("mars");
    expect("dc1");

    dc1.deregister(&in_dc1);
    expect("dc2");
    dc2.deregister(&in_dc2);
    expect("dc3");
    dc2.register(&in_dc2);
    expect("dc2");

    dc2.process.kill();
    stack.sidecar.wait_until_stale("dc2");
    expect("dc3");
    stack.shift(dc1, "shop", &[("v1", 0), ("v2", 1)]);
    assert_eq!(stack.serving("shop"), ["v2"]);
    // What was last known of it is better than nothing.
    dc3.deregister(&in_dc3);
    expect("dc2");
    dc1.register(&in_dc1);
    expect("dc1");

    dc1.set("web", &[("failoverDatacenters", "dc3")]);
    stack.sidecar.wait_until_fresh();
    load.finish_among(&["dc1", "dc2", "dc3"]);
}

fn a_silent_datacenter_does_not_keep_a_sidecar_from_starting(kind: Proxy) {
    let world = world!();
    let servers = datacenters::start(&world, kind);
    let [in_dc1, _, _] = deploy(&world, &servers, "dc2,dc3");
    let [dc1, dc2, _dc3] = &servers;
    dc1.set_health(&in_dc1, "critical");
    let mut stack = Stack::start(&world, dc1, kind);
    let load = stack.load("web");
    assert_eq!(stack.serving("web"), ["dc2"]);

    stack.sidecar.kill_and_forget_routes();
    dc2.process.signal(Signal::STOP);
    stack.sidecar.respawn(&world);
    wait_within(Duration::from_secs(10), "the sidecar to be ready", || {
        let request = Request::to(&stack.sidecar.admin.to_string()).path("/readyz");
        ensure!(Client::new(stack.sidecar.admin).try_send(request)?.status == 200);
        Ok(())
    });
    wait_until_v1_is_in(&stack, "dc3");
    assert_eq!(stack.serving("web"), ["dc3"]);

    dc2.process.signal(Signal::CONT);
    wait_until_v1_is_in(&stack, "dc2");
    load.finish_among(&["dc2", "dc3"]);
}
