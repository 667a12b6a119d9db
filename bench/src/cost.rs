//! A proxy's CPU time for each request.

use std::fs;
use std::net::SocketAddr;

use serde_json::{Value, json};
use serin_tests::wait_until;

use crate::contender::Contender;
use crate::cores::Core;
use crate::figures::{Rounds, number, table};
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
    Core::Load.pin(&rig.backend);
    let serin = |host: Host| (host.name(), host.start(&world, &sidecar));
    let families = [
        vec![
            ("nginx, static `split_clients`", split_clients(&rig)),
            ("nginx, a Lua balancer", lua_balancer(&rig)),
            serin(Host::Nginx),
        ],
        vec![("Envoy, weighted clusters", weighted_clusters(&rig)), serin(Host::Envoy)],
        vec![("Traefik", Contender::steady_traefik(&rig)), serin(Host::BuiltIn)],
    ];
    let rows = families.iter().flat_map(|family| compare(&wrk, family));
    table(["Proxy", "CPU for a request, µs", "Times its peer"], rows)
}

/// Compares each proxy of a family with the first.
fn compare(wrk: &Wrk, family: &[(&str, Proxy)]) -> Vec<[String; 3]> {
    for (label, proxy) in family {
        Core::Proxies.pin(&proxy.process);
        wait_until(label, || wrk.run(proxy.address, APP).failed == 0.0);
    }
    let targets = Vec::from_iter(family.iter().map(|(_, proxy)| (proxy.address, APP)));
    let cpu_times = || Vec::from_iter(family.iter().map(|(_, proxy)| proxy.process.cpu_time()));
    let mut micros = vec![Rounds::default(); family.len()];
    for _ in 0..ROUNDS {
        let (before, outcomes, after) = (cpu_times(), wrk.together(&targets), cpu_times());
        for (at, outcome) in outcomes.iter().enumerate() {
            assert_eq!(outcome.failed, 0.0, "{}", family[at].0);
            micros[at]
                .0
                .push(vec![(after[at] - before[at]).as_secs_f64() * 1e6 / outcome.requests]);
        }
    }
    let rows = family.iter().zip(&micros).enumerate().map(|(at, ((label, _), own))| {
        let ratio = if at == 0 { "1".to_owned() } else { own.ratio_to(&micros[0]).to_string() };
        [label.to_string(), number(own.median()), ratio]
    });
    rows.collect()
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

/// Starts nginx as `serin init nginx` configures it, and replaces only the routing.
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

/// This Envoy has the same listener settings and retries as that of `serin init envoy`.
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
