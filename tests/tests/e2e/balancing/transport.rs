//! The keys `upstreamProtocol`, `upstreamTls` and `upstreamServerName`.

use serde_json::json;
use serin_tests::{
    Consul, GrpcClient, GrpcStream, Proxy, Ran, RunningProxy, Sidecar, Stack, WebSocket,
    on_every_proxy, wait_until, world,
};

use super::{Scene, get, post};

on_every_proxy!(
    instances_are_reached_over_http2_and_tls,
    an_instance_that_cannot_prove_its_name_gets_nothing,
    status_names_the_keys_that_a_released_proxy_cannot_honour,
);

fn instances_are_reached_over_http2_and_tls(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &["a", "b"]);
    let (load, proxy) = (scene.load(), scene.stack.proxy());
    let mut socket = WebSocket::open(proxy.address, "web");
    for (key, transport) in [
        ("upstreamTls=true", "HTTP/1.1 web.service.consul"),
        ("upstreamProtocol=http2", "HTTP/2.0 web.service.consul"),
        ("upstreamTls=false", "HTTP/2.0"),
        ("upstreamProtocol=", "HTTP/1.1"),
    ] {
        scene.set(&[key]);
        for request in [get(), post()] {
            let reply = scene.stack.client().send(request.path("/a/b?c=d"));
            let seen = ["x-transport", "seen-path"].map(|name| reply.header(name));
            assert_eq!(seen, [transport, "/a/b?c=d"], "{key}");
            assert_eq!(
                [reply.header("seen-host"), reply.header("seen-x-forwarded-host")],
                ["web"; 2]
            );
        }
        let mut call = GrpcStream::open(proxy.grpc, "web");
        call.assert_echoes(key);
        call.finish();
        GrpcClient::connect(proxy.grpc).call_with_no_message("web");
        socket.assert_echoes(key);
        if transport.starts_with("HTTP/1.1") {
            WebSocket::open(proxy.address, "web").assert_echoes(key);
        }
    }
    load.finish_among(&["a", "b"]);
}

fn an_instance_that_cannot_prove_its_name_gets_nothing(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &["a"]);
    let mut client = scene.stack.client();
    assert_eq!(client.send(get()).header("x-transport"), "HTTP/1.1");
    scene.set(&["upstreamTls=true"]);
    assert_eq!(client.send(get()).header("x-transport"), "HTTP/1.1 web.service.consul");
    // The connections that are open must not be used for another name.
    scene.set(&["upstreamServerName=other.test"]);
    assert!(matches!(client.send(get()).status, 502 | 503));
    assert_eq!(scene.requests(), 2);
}

fn status_names_the_keys_that_a_released_proxy_cannot_honour(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let stack =
        Stack { proxies: vec![kind.start_with_released_filter(&world, &sidecar.feed)], sidecar };
    consul.set("web", &[("balance", "least_request"), ("timeout", "5s")]);
    wait_until("both keys", || stack.sidecar.status()["unsupported"][1]["key"] == "timeout");
    let words = ["web: a proxy cannot honour the key balance", "the key timeout"];
    stack.sidecar.ask(&world, &["status"]).says(0, &words);
    stack.wait_until_live(|_| true);
    assert_eq!(stack.serving("web"), ["v1"]);
}

#[test]
fn the_released_envoy_configuration_honours_what_it_can_and_never_leaves_out_tls() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.set("web", &[("balance", "sticky"), ("timeout", "1s"), ("upstreamProtocol", "http2")]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let stack =
        Stack { proxies: vec![RunningProxy::released_envoy(&world, &sidecar.feed)], sidecar };
    stack.wait_until_live(|_| true);
    let lacking = json!([{"app": "web", "needs": "upstream_protocol", "key": "upstreamProtocol"}]);
    assert_eq!(stack.sidecar.status()["unsupported"], lacking);
    assert_eq!(stack.client().send(get().header("x-delay", "600000")).status, 504);

    let args = ["set", "web", "--key", "upstreamTls=true", "--wait", "--timeout", "5s"];
    assert_ne!(Ran::of(&mut consul.serin(&world, &args)).code, Some(0));
    stack.sidecar.ask(&world, &["status"]).says(0, &["the key upstreamTls"]);
    stack.client().send(get()).assert_refused(503);
}
