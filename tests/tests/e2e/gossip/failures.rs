//! What gossip knows before the catalog does, and what it only seems to know.

use serde_json::json;
use serin_tests::{
    Cluster, Consul, Proxy, Security, Signal, Stack, Status, World, wait_until, world,
};

use super::{NAME, assert_follows};

/// Agents `a` and `b`, each with the one instance of the app of its name, and one of `web`.
/// The backends outlive their agents, so only the map can take traffic from them.
fn two_nodes(world: &World, cluster: &Cluster) -> ([Consul; 2], Stack) {
    let agents = ["a", "b"].map(|name| {
        let port = world.backend(name).port();
        let services = [name, "web"].map(|app| json!({"name": app, "tags": ["v1"], "port": port}));
        for app in [name, "web"] {
            cluster.server().set_weights(app, &[("v1", 1)]);
        }
        cluster.agent(name, json!({"services": services}))
    });
    let stack = Stack::around(world, cluster.sidecar(NAME), Proxy::Envoy);
    stack.wait_until_live(|routes| {
        routes.instances("web", "v1").len() == 2
            && routes.is_up("a", "v1")
            && routes.is_up("b", "v1")
    });
    (agents, stack)
}

#[test]
fn without_a_quorum_a_killed_node_loses_its_traffic_unless_it_is_an_apps_last() {
    let world = world!();
    let mut cluster = Cluster::start(&world, 3, Security::ENCRYPTED);
    let ([_a, mut b], stack) = two_nodes(&world, &cluster);
    let server = cluster.servers.remove(0);
    let passing = || server.get("/v1/health/service/web?stale&passing").as_array().unwrap().len();
    wait_until("the surviving server to have both instances", || passing() == 2);
    cluster.servers.clear();
    wait_until("the leader to be lost", || server.get("/v1/status/leader") == "");
    assert_eq!(stack.serving("web"), ["a", "b"]);

    let load = stack.load("b");
    b.process.kill();
    stack.wait_until_live(|routes| routes.instances("web", "v1").len() == 1);
    assert_eq!(stack.serving("web"), ["a"]);
    assert_eq!(passing(), 2, "the catalog cannot have known");
    stack.wait_for_holds(&["b"]);
    load.finish_among(&["b"]);
}

#[test]
fn a_frozen_sidecar_wakes_with_every_instance() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::ENCRYPTED);
    let (_agents, stack) = two_nodes(&world, &cluster);
    let loads = ["a", "b"].map(|app| stack.load(app));

    stack.sidecar.process.signal(Signal::STOP);
    cluster.server().wait_for_member(NAME, Status::Failed);
    stack.sidecar.process.signal(Signal::CONT);
    cluster.server().wait_for_member(NAME, Status::Alive);
    assert_follows(&stack.sidecar, cluster.server(), 2);

    // Long enough for any suspicion from its sleep to run out.
    (0..6).for_each(|_| loads[0].wait_for_more(100));
    assert_eq!(loads.map(|load| load.finish().len()), [1, 1]);
    assert_eq!(stack.serving("web"), ["a", "b"]);
}

#[test]
fn a_sidecar_that_hears_nobody_keeps_every_instance() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::ENCRYPTED);
    let ([a, b], stack) = two_nodes(&world, &cluster);
    let loads = ["a", "b"].map(|app| stack.load(app));

    for other in [&a, &b, cluster.server()] {
        other.process.signal(Signal::STOP);
    }
    // Long enough to probe them all, and for the suspicions to run out.
    (0..30).for_each(|_| loads[0].wait_for_more(100));
    assert_eq!(loads.map(|load| load.finish().len()), [1, 1]);
    assert_eq!(stack.serving("web"), ["a", "b"]);
}
