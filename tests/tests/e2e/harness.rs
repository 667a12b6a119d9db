//! The harness alone, so that its faults are not taken for serin's.

use serde_json::json;
use serin_tests::{
    Client, Cluster, Consul, GrpcStream, Instance, Load, Request, Security, Status, Tls, WebSocket,
    world,
};

#[test]
fn a_backend_echoes_every_protocol() {
    let world = world!();
    let address = world.backend("one");
    let load = Load::start(address, "web");

    let reply = Client::new(address).send(Request::to("web").path("/a?b").body("POST", "hello"));
    assert_eq!(
        [reply.backend(), reply.header("seen-host"), reply.header("seen-path")],
        ["one", "web", "/a?b"]
    );
    assert_eq!(reply.body, "hello");
    WebSocket::open(address, "web").assert_echoes("hello");
    let mut grpc = GrpcStream::open(address, "web");
    grpc.assert_echoes("hello");
    grpc.finish();
    assert!(load.finish().contains_key("one"));
}

#[test]
#[should_panic(expected = "requests failed")]
fn load_notices_failures() {
    let world = world!();
    Load::start(world.address(), "web").finish();
}

#[test]
fn consul_holds_what_it_is_given() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.set_weights("web", &[("v1", 7)]);
    assert_eq!(consul.get("/v1/kv/canary/apps/web/versions/v1/weight?raw"), json!(7));

    let instances = ["a", "b"].map(|id| Instance::new("web", id, world.address()).weight(3));
    consul.register_all(&instances);
    consul.set_health(&instances[0], "critical");
    let passing = consul.get("/v1/health/service/web?passing");
    assert_eq!(passing[0]["Service"]["ID"], "b");
    assert_eq!(passing[0]["Service"]["Weights"]["Passing"], 3);

    let listening = consul.process.listening();
    assert!(listening.iter().any(|address| consul.url().ends_with(&address.to_string())));
    assert!(listening.iter().all(|address| address.ip() == world.address().ip()));
}

#[test]
fn a_cluster_takes_servers_and_agents() {
    let world = world!();
    let mut cluster =
        Cluster::start_on_ipv6(&world, Security { tls: Tls::AutoEncrypt, ..Security::FULL });
    cluster.add_server();
    cluster.wait_for_peers(false);
    let mut agent = cluster.agent("agent", json!({}));
    assert!(cluster.server().cli(&["keyring", "-list"]).contains("[3/3]"));
    agent.process.kill();
    cluster.server().wait_for_member("agent", Status::Failed);
}
