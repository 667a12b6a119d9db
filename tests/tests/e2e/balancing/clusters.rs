//! The clusters that Envoy gets over xDS.

use std::fs;
use std::net::SocketAddr;

use anyhow::ensure;
use serde_json::json;
use serin_tests::{
    Backend, Client, Consul, EnvoyConfig, Instance, Load, Proxy, Ran, RawRequest, Request, Sidecar,
    Stack, World, wait_for, wait_until, world,
};

use super::{Scene, get};

/// Starts Envoy with its admin listener, and returns that listener's address too.
fn with_admin(world: &World, config: EnvoyConfig) -> (Stack, SocketAddr) {
    let admin = world.address();
    let socket = json!({"socket_address": {"address": admin.ip(), "port_value": admin.port()}});
    (config.after("node:", &format!("admin: {}", json!({"address": socket}))).start(world), admin)
}

fn statistic(admin: SocketAddr, name: &str) -> u64 {
    let request = Request::to("localhost").path(&format!("/stats?format=json&filter={name}$"));
    Client::new(admin).send(request).json().unwrap()["stats"][0]["value"].as_u64().unwrap_or(0)
}

/// The clusters of the file itself are not counted.
#[track_caller]
fn wait_for_cluster_count(admin: SocketAddr, count: u64) {
    wait_for(&format!("{count} clusters"), || {
        let active = statistic(admin, "cluster_manager.active_clusters") - 4;
        ensure!(active == count, "there are {active}");
        Ok(())
    });
}

fn allocated(admin: SocketAddr) -> u64 {
    let memory = Client::new(admin).send(Request::to("localhost").path("/memory")).json().unwrap();
    memory["allocated"].as_str().unwrap().parse().unwrap()
}

#[test]
fn two_hundred_versions_come_and_go_with_no_failure_and_flat_memory() {
    let world = world!();
    let (consul, backend) = (Consul::start(&world), world.backend("any"));
    let instance = |number: usize| Instance::new("web", &format!("v{number}"), backend);
    consul.register(&instance(0));
    consul.set_weights("web", &[("v0", 1)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let (stack, admin) = with_admin(&world, EnvoyConfig::init(&world, sidecar));
    let load = Load::start(stack.proxy().address, "web");
    let release = |numbers: std::ops::Range<usize>| {
        for number in numbers {
            let [old, new] = [number, number + 1].map(|number| format!("v{number}"));
            consul.register(&instance(number + 1));
            consul.set_weights("web", &[(&old, 0), (&new, 1)]);
            stack
                .wait_until_live(|it| it.is_up("web", &new) && it.weight("web", &old) == Some(0.0));
            load.wait_for_more(10);
            consul.delete(&format!("web/versions/{old}"));
            consul.deregister(&instance(number));
        }
        wait_for_cluster_count(admin, 1);
    };
    release(0..50);
    let (allocated_before, resident) = (allocated(admin), stack.sidecar.process.resident());
    release(50..200);
    assert_eq!(statistic(admin, "cluster_manager.cluster_removed"), 200);
    assert_eq!(statistic(admin, "cluster.serin_http.upstream_rq_total"), 0);
    load.finish_among(&["any"]);
    // A cluster that stayed would take tens of kilobytes.
    wait_for("Envoy to free the clusters", || {
        let growth = allocated(admin).saturating_sub(allocated_before);
        ensure!(growth < 1 << 20, "it has grown by {growth} bytes");
        Ok(())
    });
    assert!(stack.sidecar.process.resident() < resident + (2 << 20));
}

#[test]
fn a_cluster_outlives_its_last_request() {
    let world = world!();
    let consul = Consul::start(&world);
    let slow = Backend::flawed("slow", world.address(), serin_tests::Flaw::Hangs(100));
    consul.register(&Instance::new("web", "v1", slow.address()));
    consul.set_weights("web", &[("v1", 1)]);
    consul.deploy(&world, "web", &[("v2", 0), ("v3", 0)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let (stack, admin) = with_admin(&world, EnvoyConfig::init(&world, sidecar));
    let request = RawRequest::send(stack.proxy().address, b"GET / HTTP/1.1\r\nHost: web\r\n\r\n");
    wait_until("the request to arrive", || slow.requests() == 1);

    stack.shift(&consul, "web", &[("v1", 0), ("v2", 1)]);
    consul.delete("web/versions/v1");
    consul.delete("web/versions/v3");
    wait_until("v3 to go", || statistic(admin, "cluster_manager.cluster_removed") > 0);
    assert_eq!(statistic(admin, "cluster.serin/web/v1.upstream_rq_active"), 1);
    slow.change_flaw(serin_tests::Flaw::None);
    assert_eq!(request.status(), 200);
    wait_for_cluster_count(admin, 1);
}

#[test]
fn envoy_goes_on_without_the_sidecar_and_keeps_its_clusters_when_it_returns() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let (mut stack, admin) = with_admin(&world, EnvoyConfig::init(&world, sidecar));
    let load = stack.load("web");
    stack.sidecar.kill_and_forget_routes();
    load.wait_for_more(100);

    consul.delete("web/versions/v2");
    consul.deploy(&world, "web", &[("v3", 1)]);
    stack.sidecar.restart(&world);
    stack.wait_until_serving("web", &["v1", "v3"]);
    wait_for_cluster_count(admin, 2);
    load.finish_among(&["v1", "v3"]);
    assert_eq!(statistic(admin, "cluster_manager.cluster_modified"), 0);
    assert_eq!(statistic(admin, "cluster.serin_http.upstream_rq_total"), 0);
}

#[test]
fn no_client_can_name_a_cluster_or_set_envoys_own_headers() {
    for args in [&[][..], &["--trusted-proxies", "127.0.0.0/8"]] {
        let world = world!();
        let consul = Consul::start(&world);
        consul.deploy(&world, "web", &[("v1", 1)]);
        consul.deploy(&world, "secret", &[("hidden", 1)]);
        let sidecar = Sidecar::start(&world, &consul, &[]);
        let stack = EnvoyConfig::init_with(&world, sidecar, args).start(&world);
        let request = (get().header("x-delay", "100"))
            .header("X-Serin-Cluster", "serin/secret/hidden")
            .header("x-serin-cluster-upload", "serin_feed")
            .header("x-serin-cluster-key", "1")
            .header("x-envoy-upstream-rq-timeout-ms", "1")
            .header("x-envoy-upstream-rq-per-try-timeout-ms", "1")
            .header("x-envoy-original-dst-host", stack.sidecar.admin.to_string());
        // The filter names a cluster for the first, and an address for gRPC.
        let reply = stack.client().send(request.clone());
        assert_eq!(reply.backend(), "v1");
        let mut seen = reply.headers.keys().map(|name| name.as_str());
        let is_passed_on = |name: &str| name.contains("x-serin") || name.contains("x-envoy-up");
        assert!(!seen.any(is_passed_on), "{reply:?}");
        let call = request.header("content-type", "application/grpc").body("POST", vec![0; 5]);
        assert_eq!(call.over_http2(stack.proxy().grpc, &[]).0.backend(), "v1");
    }
}

#[test]
fn a_cluster_that_envoy_refuses_is_reported_and_stops_no_other_app() {
    let world = world!();
    let scene = Scene::start(&world, Proxy::Envoy, &["a"]);
    fs::remove_file(scene.certificates.path("ca.pem")).unwrap();
    let args = ["set", "web", "--key", "upstreamTls=true", "--wait", "--timeout", "5s"];
    assert_ne!(Ran::of(&mut scene.consul.serin(&world, &args)).code, Some(0));
    scene.stack.sidecar.ask(&world, &["status"]).says(0, &["Envoy refused a cluster", "ca.pem"]);
    assert_eq!((scene.status_of(get()), scene.requests()), (503, 0));

    scene.consul.deploy(&world, "api", &[("v1", 1)]);
    scene.stack.wait_until_live(|routes| routes.is_up("api", "v1"));
    assert_eq!(scene.stack.serving("api"), ["v1"]);
    scene.set(&["upstreamTls="]);
    assert_eq!(scene.stack.serving("web"), ["a"]);
}

#[test]
fn a_withdrawn_token_ends_the_stream_and_the_filter_then_names_addresses() {
    const OF_FILTER: &str = "the-token-of-the-filter";
    const OF_STREAM: &str = "the-token-of-the-stream";
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let tokens = world.dir("tokens").join("feed");
    fs::write(&tokens, format!("{OF_FILTER}\n{OF_STREAM}\n")).unwrap();
    let args = ["--feed-token-file", tokens.to_str().unwrap()];
    let config = EnvoyConfig::init_with(&world, Sidecar::start(&world, &consul, &args), &args)
        .replace(&format!("Bearer {OF_FILTER}"), &format!("Bearer {OF_STREAM}"));
    let (mut stack, admin) = with_admin(&world, config);
    stack.sidecar.wait_for_clusters(stack.proxy().filters);
    let load = stack.load("web");

    fs::write(&tokens, OF_FILTER).unwrap();
    stack.sidecar.process.wait_for_log(&["the token is wrong"]);
    consul.deploy(&world, "web", &[("v2", 1)]);
    stack.wait_until_serving("web", &["v1", "v2"]);
    stack.sidecar.wait_for_clusters(0);
    assert_eq!(statistic(admin, "cluster_manager.active_clusters"), 5);

    fs::write(&tokens, format!("{OF_FILTER}\n{OF_STREAM}\n")).unwrap();
    stack.sidecar.wait_for_clusters(stack.proxy().filters);
    load.finish_among(&["v1", "v2"]);
}
