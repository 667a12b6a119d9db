//! Envoy configurations other than the plain one that `serin init envoy` writes today.

use serde_json::json;
use serin_tests::{
    Consul, EnvoyConfig, GrpcStream, Instance, Request, RunningProxy, Sidecar, Stack, WebSocket,
    World, world,
};

/// With apps `web` and `api`, and a route that names `api` for paths under `/named`.
fn config(world: &World, consul: &Consul) -> EnvoyConfig {
    consul.deploy(world, "web", &[("web-1", 1)]);
    consul.deploy(world, "api", &[("api-1", 1)]);
    let route = json!({
        "match": {"prefix": "/named"},
        "route": {"cluster": "serin_http"},
        "metadata": {"filter_metadata": {"serin": {"app": "api"}}},
    });
    let config = EnvoyConfig::init(world, Sidecar::start(world, consul, &[]));
    config.after("# Routes of your own go here", &format!("- {route}"))
}

#[test]
fn app_takes_every_request() {
    let world = world!();
    let consul = Consul::start(&world);
    let stack = config(&world, &consul).settings("app=web").start(&world);

    // Without `route_apps`, the route's metadata counts for nothing.
    for request in [Request::to("api"), Request::to("unknown"), Request::to("api").path("/named")] {
        assert_eq!(stack.client().backend(request), "web-1");
    }
}

#[test]
fn a_route_names_its_app_and_the_access_log_tells_the_decision() {
    let world = world!();
    let consul = Consul::start(&world);
    let format = "%REQ(:PATH)% went to %FILTER_STATE(wasm.serin.app:PLAIN)% \
        at %FILTER_STATE(wasm.serin.version:PLAIN)%\n";
    let log = json!([{"name": "log", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog",
        "log_format": {"text_format_source": {"inline_string": format}},
    }}]);
    let mut stack = config(&world, &consul)
        .settings("route_apps=true annotate=true")
        .after("stat_prefix: serin", &format!("access_log: {log}"))
        .start(&world);

    let mut client = stack.client();
    assert_eq!(client.backend(Request::to("web").path("/named")), "api-1");
    assert_eq!(client.backend(Request::to("web").path("/plain")), "web-1");
    client.send(Request::to("unknown")).assert_refused(404);
    stack.proxies[0].process.wait_for_log(&["/named went to api at api-1"]);
    stack.proxies[0].process.wait_for_log(&["/plain went to web at web-1"]);
}

#[test]
fn trusted_networks_may_overlap_and_their_chain_carries_every_protocol() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let args = ["--trusted-proxies", "127.0.0.0/8,127.1.2.3/8,127.0.0.1,fd00::/8"];
    let stack =
        EnvoyConfig::init_with(&world, Sidecar::start(&world, &consul, &[]), &args).start(&world);

    let request = Request::to("web").header("x-forwarded-proto", "https");
    let offer = request.header("upgrade", "TLS/1.2").header("connection", "upgrade");
    assert_eq!(stack.client().send(offer).header("seen-x-forwarded-proto"), "https");
    WebSocket::open(stack.proxy().address, "web").assert_echoes("hello");
    GrpcStream::open(stack.proxy().grpc, "web").assert_echoes("hello");
}

#[test]
fn the_configuration_of_the_first_release_still_works() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    // This instance refuses connections, so v1 is reached by a retry.
    consul.register(&Instance::new("web", "v1", world.address()).weight(1000));
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let stack =
        Stack { proxies: vec![RunningProxy::released_envoy(&world, &sidecar.feed)], sidecar };
    stack.wait_until_live(|_| true);

    assert_eq!(stack.serving("web"), ["v1"]);
    WebSocket::open(stack.proxy().address, "web").assert_echoes("hello");
    let mut call = GrpcStream::open(stack.proxy().grpc, "web");
    call.assert_echoes("hello");
    call.finish();
    stack.shift(&consul, "web", &[("v1", 0), ("v2", 1)]);
    assert_eq!(stack.serving("web"), ["v2"]);
}
