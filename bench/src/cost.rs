//! A proxy's CPU time for each request.

use std::fs;
use std::net::SocketAddr;

use serde_json::{Value, json};
use serin_tests::wait_until;

use crate::contender::Contender;
use crate::figures::{interleave, number, table};
use crate::load::Wrk;
use crate::proxies::{self, Host, Proxy};
use crate::rig::{self, Rig, Source, VERSIONS};

const ROUNDS: usize = 21;
const APP: &str = "web";

pub(crate) fn run() -> String {
    let world = rig::world();
    let (rig, wrk) = (Rig::new(&world), Wrk::new(&world));
    rig.register(APP, &[]);
    rig.write(&rig::weights("apps", APP, [90, 10]));
    let sidecar = rig.sidecar(Source::Gossip, "apps");
    let serin = |host: Host, peer| (host.name(), host.start(&world, &sidecar), peer);
    // Each with the place of the one that it is compared with.
    let all = [
        ("nginx, static `split_clients`", split_clients(&rig), 0),
        ("nginx, a Lua balancer", lua_balancer(&rig), 0),
        serin(Host::Nginx, 0),
        ("Envoy, weighted clusters", weighted_clusters(&rig), 3),
        serin(Host::Envoy, 3),
        ("Traefik", Contender::steady_traefik(&rig), 5),
        serin(Host::BuiltIn, 5),
    ];
    for (label, proxy, _) in &all {
        wait_until(label, || wrk.run(proxy.address, APP, 1).failed == 0.0);
    }
    let micros = interleave(all.len(), ROUNDS, |at| {
        let (label, proxy, _) = &all[at];
        let (before, outcome) = (proxy.process.cpu_time(), wrk.run(proxy.address, APP, 1));
        assert_eq!(outcome.failed, 0.0, "{label}");
        vec![(proxy.process.cpu_time() - before).as_secs_f64() * 1e6 / outcome.requests]
    });
    let rows = all.iter().enumerate().map(|(at, (label, _, peer))| {
        let ratio =
            if at == *peer { "1".to_owned() } else { micros[at].over(&micros[*peer]).to_string() };
        [label.to_string(), number(micros[at].median()), ratio]
    });
    table(["Proxy", "CPU for a request, µs", "Times its peer"], rows)
}

fn split_clients(rig: &Rig) -> Proxy {
    let upstreams =
        VERSIONS.iter().zip(rig.backends).map(|(version, it)| proxies::upstream(version, &it));
    let split = "split_clients $http_x_correlation_id $version { 10% v2; * v1; }";
    nginx_without_serin(rig, "", &(upstreams.collect::<String>() + split), "$version")
}

fn lua_balancer(rig: &Rig) -> Proxy {
    let modules = xtask::programs::nginx_lua_modules()
        .unwrap()
        .map(|path| format!("load_module {};", path.display()));
    let ports = rig
        .backends
        .map(|all| format!("{{{}}}", all.map(|it| it.port().to_string()).join(",")))
        .join(",");
    let ip = rig.backends[0][0].ip();
    let balancer = format!(
        "init_by_lua_block {{ balancer, ports = require 'ngx.balancer', {{{ports}}} }}
         upstream app {{ server 0.0.0.1; balancer_by_lua_block {{
             local version = ports[ngx.crc32_short(ngx.var.http_x_correlation_id or '') % 10 == 0 and 2 or 1]
             balancer.set_current_peer('{ip}', version[math.random(#version)])
         }} keepalive 256; keepalive_requests 1000000; }}"
    );
    nginx_without_serin(rig, &modules.concat(), &balancer, "app")
}

/// What `serin init nginx` writes, with other routing, so that nothing else differs.
fn nginx_without_serin(rig: &Rig, modules: &str, routing: &str, upstream: &str) -> Proxy {
    let address = rig.world.address();
    let dir = Host::Nginx.configure(rig.world, address, &rig.world.address().to_string());
    let text = fs::read_to_string(dir.join("nginx.conf")).unwrap();
    let lines = text.lines().map(|line| match line.split_whitespace().next().unwrap_or_default() {
        "load_module" => modules.to_owned(),
        "serin_filter" => routing.to_owned(),
        "serin_balancer;" => "server 0.0.0.1;".to_owned(),
        "serin_feed" | "serin" => String::new(),
        _ => line
            .replace("http://serin", &format!("http://{upstream}"))
            .replace("$serin_upstream_host", "$http_host"),
    });
    fs::write(dir.join("nginx.conf"), Vec::from_iter(lines).join("\n")).unwrap();
    Proxy::listening(address, proxies::nginx(rig.world, &dir))
}

/// With the listener's settings and the retries of `serin init envoy`.
fn weighted_clusters(rig: &Rig) -> Proxy {
    let socket = |address: SocketAddr| json!({"socket_address": {"address": address.ip(), "port_value": address.port()}});
    let typed = |kind: &str| format!("type.googleapis.com/envoy.extensions.filters.{kind}");
    let route = json!({
        "weighted_clusters": {"clusters": [{"name": "v1", "weight": 90}, {"name": "v2", "weight": 10}]},
        "timeout": "0s",
        "retry_policy": {"retry_on": "connect-failure,reset", "num_retries": 2},
    });
    let router = json!({"@type": typed("http.router.v3.Router"), "suppress_envoy_headers": true, "dynamic_stats": false});
    let manager = json!({
        "@type": typed("network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": "native",
        "use_remote_address": true,
        "generate_request_id": false,
        "request_headers_timeout": "60s",
        "stream_idle_timeout": "3600s",
        "route_config": {"virtual_hosts": [{"name": "all", "domains": [APP], "routes": [{"match": {"prefix": "/"}, "route": route}]}]},
        "http_filters": [{"name": "router", "typed_config": router}],
    });
    let clusters = VERSIONS.iter().zip(rig.backends).map(|(name, addresses)| {
        let endpoints = addresses.map(|address| json!({"endpoint": {"address": socket(address)}}));
        json!({"name": name, "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]}})
    });
    let (address, dir) = (rig.world.address(), rig.world.dir("config"));
    let listener = json!({"address": socket(address), "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}]});
    let resources = json!({"listeners": [listener], "clusters": Value::from_iter(clusters)});
    fs::write(dir.join("envoy.yaml"), json!({"static_resources": resources}).to_string()).unwrap();
    Proxy::listening(address, proxies::envoy(rig.world, &dir))
}
