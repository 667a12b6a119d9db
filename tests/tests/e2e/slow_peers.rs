//! A client, an instance or an app that is slow harms no other.

use std::net::SocketAddr;
use std::thread;

use serin_tests::{
    Backend, Consul, EnvoyConfig, FileLimit, Flood, GrpcClient, GrpcStream, Http2Limits, Instance,
    Process, Proxy, RawRequest, Request, Scripted, Sidecar, Stack, World, on_every_proxy,
    wait_until, world,
};

on_every_proxy!(
    clients_that_stop_reading_stop_no_other_call,
    uploads_that_are_not_read_stop_no_other_call,
    an_instance_that_allows_few_streams_gets_more_connections,
);

/// More calls than share one connection to an instance.
const CALLS: usize = 120;
const LARGE: usize = 16_000;
const SMALL: usize = 60;

/// As in grpc-go, unread streams do not fill the connection's window.
const WIDE_WINDOW: Http2Limits = Http2Limits { streams: 1000, connection_window: 1 << 30 };

fn deploy(world: &World, limits: Http2Limits) -> (Consul, Backend) {
    let (consul, backend) = (Consul::start(world), Backend::limited("v1", world.address(), limits));
    consul.register(&Instance::new("web", "v1", backend.address()));
    consul.set_weights("web", &[("v1", 1)]);
    (consul, backend)
}

/// Enough of them that each of a proxy's workers is likely to have one.
fn bystanders(address: SocketAddr) -> Vec<GrpcStream> {
    (0..8).map(|_| GrpcStream::open(address, "web")).collect()
}

/// Uses the calls until the flood has filled every buffer on its way.
fn echo_until_stalled(calls: &mut [GrpcStream], flood: &Flood) {
    wait_until("the flood to stall", || {
        let before = flood.messages();
        for _ in 0..5 {
            calls.iter_mut().for_each(|call| call.assert_echoes("still served"));
        }
        before > 0 && flood.messages() == before
    });
}

fn clients_that_stop_reading_stop_no_other_call(kind: Proxy) {
    let world = world!();
    let (consul, backend) = deploy(&world, WIDE_WINDOW);
    let stack = Stack::start(&world, &consul, kind);
    let address = stack.proxy().grpc;
    let mut earlier = bystanders(address);

    let sizes = [SMALL].into_iter().chain([LARGE; CALLS]);
    let _stalled =
        Vec::from_iter(sizes.map(|size| GrpcClient::connect(address).download("web", size)));
    echo_until_stalled(&mut earlier, backend.flood());
    echo_until_stalled(&mut bystanders(address), backend.flood());
}

/// All calls share the client's connection, as they do behind a load balancer.
fn uploads_that_are_not_read_stop_no_other_call(kind: Proxy) {
    let world = world!();
    let (consul, _backend) = deploy(&world, WIDE_WINDOW);
    let stack = Stack::start(&world, &consul, kind);
    let (mut client, flood) = (GrpcClient::connect(stack.proxy().grpc), Flood::default());
    let earlier = client.echo("web");

    let _stalled = Vec::from_iter((0..CALLS).map(|_| client.upload("web", &flood, LARGE)));
    echo_until_stalled(&mut [earlier], &flood);
    echo_until_stalled(&mut [client.echo("web")], &flood);
}

/// The instance is one whose whole window is filled by a single stream that it does not read.
fn assert_new_calls_pass_unread_uploads(start: impl FnOnce(&World, &Consul) -> Stack) {
    let world = world!();
    let (consul, _backend) =
        deploy(&world, Http2Limits { streams: 1000, connection_window: 65_535 });
    consul.deploy(&world, "other", &[("other", 1)]);
    let stack = start(&world, &consul);
    let (mut client, flood) = (GrpcClient::connect(stack.proxy().grpc), Flood::default());

    let _stalled = Vec::from_iter((0..10).map(|_| client.upload("web", &flood, LARGE)));
    echo_until_stalled(&mut [client.echo("other")], &flood);
    echo_until_stalled(&mut [client.echo("web")], &flood);
}

#[test]
fn the_built_in_proxy_avoids_a_connection_whose_window_is_full() {
    assert_new_calls_pass_unread_uploads(|world, consul| {
        Stack::start(world, consul, Proxy::BuiltIn)
    });
}

#[test]
fn envoy_avoids_it_with_one_stream_to_a_connection_as_the_manual_advises() {
    assert_new_calls_pass_unread_uploads(|world, consul| {
        EnvoyConfig::init(world, Sidecar::start(world, consul, &[]))
            .replace("max_concurrent_streams: 100\n", "max_concurrent_streams: 1\n")
            .start(world)
    });
}

fn an_instance_that_allows_few_streams_gets_more_connections(kind: Proxy) {
    let world = world!();
    let (consul, _backend) = deploy(&world, Http2Limits { streams: 10, ..WIDE_WINDOW });
    let stack = Stack::start(&world, &consul, kind);
    let open = || GrpcStream::open(stack.proxy().grpc, "web");

    let mut calls = Vec::from_iter((0..CALLS).map(|_| open()));
    // Envoy fills a new connection before the instance has said how many streams it allows.
    if kind != Proxy::Envoy {
        thread::scope(|scope| {
            let burst = Vec::from_iter((0..CALLS).map(|_| scope.spawn(open)));
            calls.extend(burst.into_iter().map(|call| call.join().unwrap()));
        });
    }
    calls.iter_mut().for_each(|call| call.assert_echoes("hello"));
}

fn assert_a_hung_app_leaves_files_for_others(kind: Proxy) {
    let world = world!();
    let (consul, hung) = (Consul::start(&world), Scripted::listen(&world));
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.register(&Instance::new("hung", "v1", hung.address));
    consul.set_weights("hung", &[("v1", 1)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let proxy = kind.start_with_file_limit(&world, &sidecar.feed, 1024);
    sidecar.wait_for_filters(proxy.filters);

    // 2,000 requests, in batches so that no listener's backlog overflows.
    let send = || RawRequest::send(proxy.address, b"GET / HTTP/1.1\r\nhost: hung\r\n\r\n");
    let batch = |_| ([(); 100].map(|()| send()), [(); 100].map(|()| hung.accept()));
    let _waiting = Vec::from_iter((0..20).map(batch));
    assert_eq!(proxy.client().backend(Request::to("web")), "v1");
}

#[test]
fn a_hung_app_leaves_files_for_others_in_the_built_in_proxy() {
    assert_a_hung_app_leaves_files_for_others(Proxy::BuiltIn);
}

/// Envoy raises its own limit.
#[test]
fn a_hung_app_leaves_files_for_others_in_envoy() {
    assert_a_hung_app_leaves_files_for_others(Proxy::Envoy);
}

#[test]
fn the_built_in_proxy_warns_when_the_hard_limit_on_files_is_too_low() {
    let world = world!();
    let log_with = |connections: &str| {
        let [listen, feed] = [(); 2].map(|()| world.address().to_string());
        let mut run = world.serin();
        run.args(["run", "--proxy", &listen, "--proxy-feed", &feed, "--proxy-workers", "1"]);
        run.args(["--max-connections", connections]);
        let mut proxy = Process::spawn(&world, "proxy", &mut FileLimit::Hard(1024).around(&run));
        proxy.wait_for_log(&["the proxy is listening"]);
        proxy.log()
    };
    assert!(log_with("600").contains("only 1024 files, and --max-connections 600 needs 1712"));
    assert!(!log_with("200").contains("--max-connections"));
}
