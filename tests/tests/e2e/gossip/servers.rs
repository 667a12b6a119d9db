//! Finding the servers, and keeping up with them.

use serin_tests::{Cluster, Consul, Process, Proxy, Security, Sidecar, Stack, world};

use super::{NAME, assert_follows};

#[test]
fn every_server_is_replaced_and_no_request_fails() {
    let world = world!();
    let mut cluster = Cluster::start(&world, 3, Security::ENCRYPTED);
    cluster.server().deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let stack = Stack::around(&world, cluster.sidecar(NAME), Proxy::Envoy);
    let load = stack.load("web");

    cluster.add_server();
    cluster.add_server();
    cluster.wait_for_peers(true);
    assert_follows(&stack.sidecar, cluster.server(), 2);

    for (crashes, weight) in [(true, 3), (false, 4), (false, 5)] {
        let mut old = cluster.servers.remove(0);
        if crashes {
            old.process.kill();
        } else {
            old.leave(cluster.server());
        }
        cluster.add_server();
        cluster.wait_for_peers(false);
        assert_follows(&stack.sidecar, cluster.server(), weight);
    }

    stack.shift(cluster.server(), "web", &[("v1", 0), ("v2", 1)]);
    assert_eq!(stack.serving("web"), ["v2"]);
    load.wait_for_more(20);
    assert_eq!(Vec::from_iter(load.finish().into_keys()), ["v1", "v2"]);
}

#[test]
fn the_servers_need_no_http_port() {
    let world = world!();
    let (gossip, rpc) = (world.address(), world.address());
    let mut command = Consul::command();
    command
        .args(["agent", "-dev", "-node", "server", "-bind", &gossip.ip().to_string(), "-hcl"])
        .arg(format!(
            "disable_update_check = true
        ports {{ serf_lan = {}, server = {}, http = -1, grpc = -1, dns = -1, serf_wan = -1 }}",
            gossip.port(),
            rpc.port(),
        ));
    if Consul::is_recent() {
        command.args(["-hcl", "ports { grpc_tls = -1 }"]);
    }
    // With no API to write to, the one app is a service of the server's own, exposed by its tag.
    command.arg("-hcl").arg(format!(
        r#"service {{ name = "web", id = "v1", tags = ["public"], port = {} }}"#,
        world.backend("v1").port()
    ));
    let mut server = Process::spawn(&world, "consul", &mut command);
    server.wait_for_log(&["Synced service"]);
    assert_eq!(server.listening(), [gossip, rpc].into());

    let sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        command.args(["--join", &gossip.to_string(), "--bind", &world.address().to_string()]);
        command.args(["--expose-tag", "public"]);
    });
    assert_eq!(Stack::around(&world, sidecar, Proxy::Envoy).serving("web"), ["v1"]);
}
