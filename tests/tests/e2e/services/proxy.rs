//! `--register`.

use serin_tests::{
    Backend, Cluster, Flaw, Instance, Proxy, RawRequest, Security, on_every_proxy, wait_until,
    world,
};

use super::{services, wait_for_statuses};

on_every_proxy!(the_service_passes_only_while_a_worker_has_a_map);

fn the_service_passes_only_while_a_worker_has_a_map(kind: Proxy) {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let server = cluster.server();
    server.deploy(&world, "web", &[("v1", 1)]);
    let sidecar =
        cluster.spawn_sidecar("host", |command| command.args(["--register", "edge:8080"]));
    let sidecar = cluster.wait_until_joined("host", sidecar);
    wait_for_statuses(server, "host", "service:edge=critical");
    let proxy = kind.start(&world, &sidecar.feed);
    wait_for_statuses(server, "host", "service:edge=passing");
    assert_eq!(server.get("/v1/health/service/edge?passing")[0]["Service"]["Port"], 8080);
    drop(proxy);
    wait_for_statuses(server, "host", "service:edge=critical");
}

#[test]
fn the_service_is_withdrawn_before_the_drain_even_if_the_member_stays() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let (server, address) = (cluster.server(), world.address());
    let slow = Backend::flawed("v1", world.address(), Flaw::Hangs(100));
    server.register(&Instance::new("web", "v1", slow.address()));
    server.set_weights("web", &[("v1", 1)]);
    let args =
        ["--proxy", &address.to_string(), "--register", "edge:80", "--leave-on-terminate", "false"];
    let mut sidecar = cluster.spawn_sidecar("host", |command| command.args(args));
    wait_for_statuses(server, "host", "service:edge=passing");
    let request = RawRequest::send(address, b"GET / HTTP/1.1\r\nHost: web\r\n\r\n");
    wait_until("the request", || slow.requests() == 1);

    sidecar.process.terminate();
    sidecar.process.wait_for_log(&["draining the proxy"]);
    assert_eq!(services(server, "host"), [""; 0]);
    slow.change_flaw(Flaw::None);
    assert_eq!((request.status(), sidecar.process.wait_for_exit()), (200, Some(0)));
}
