//! nginx and Envoy without serin, configured as `serin init` would but for the routing.

use std::fs;
use std::net::SocketAddr;

use serde_json::{Value, json};
use serin_tests::World;

use crate::proxies::{self, Host, Proxy};

/// A filter with the callbacks that every filter gets for a request, each of which does nothing.
const EMPTY_FILTER: &str = r#"(module
  (memory (export "memory") 1)
  (func (export "proxy_abi_version_0_2_1"))
  (func (export "malloc") (param i32) (result i32) i32.const 0)
  (func (export "proxy_on_context_create") (param i32 i32))
  (func (export "proxy_on_request_headers") (param i32 i32 i32) (result i32) i32.const 0)
  (func (export "proxy_on_response_headers") (param i32 i32 i32) (result i32) i32.const 0)
  (func (export "proxy_on_done") (param i32) (result i32) i32.const 1)
  (func (export "proxy_on_log") (param i32))
  (func (export "proxy_on_delete") (param i32)))"#;

/// `routing` goes into the `http` block, and `upstream` names an upstream of it.
pub(crate) fn nginx(world: &World, modules: &str, routing: &str, upstream: &str) -> Proxy {
    nginx_with_timeout(world, modules, routing, upstream, "1h")
}

pub(crate) fn nginx_with_timeout(
    world: &World,
    modules: &str,
    routing: &str,
    upstream: &str,
    timeout: &str,
) -> Proxy {
    let address = world.address();
    let dir = Host::Nginx.configure(world, address, &world.address().to_string());
    let text = fs::read_to_string(dir.join("nginx.conf")).unwrap();
    let lines = text.lines().map(|line| match line.split_whitespace().next().unwrap_or_default() {
        "load_module" => modules.to_owned(),
        "serin_filter" => routing.to_owned(),
        "serin_balancer;" => "server 0.0.0.1;".to_owned(),
        "proxy_read_timeout" => format!("proxy_read_timeout {timeout};"),
        "serin_feed" | "serin" | "serin_location" => String::new(),
        _ => line
            .replace("http://serin", &format!("http://{upstream}"))
            .replace("$serin_upstream_host", "$http_host")
            .replace("$serin_prefix", r#""""#)
            .replace("$serin_tls_name", "$host"),
    });
    fs::write(dir.join("nginx.conf"), Vec::from_iter(lines).join("\n")).unwrap();
    Proxy::listening(address, proxies::nginx(world, &dir))
}

/// `route` is the action of the one route, which gets serin's retries.
pub(crate) fn envoy(
    world: &World,
    mut route: Value,
    clusters: &[Value],
    filters: &[Value],
) -> Proxy {
    let typed = |kind: &str| format!("type.googleapis.com/envoy.extensions.filters.{kind}");
    route["retry_policy"] = json!({"retry_on": "connect-failure,reset", "num_retries": 2});
    let router = json!({"@type": typed("http.router.v3.Router"), "suppress_envoy_headers": true, "dynamic_stats": false});
    let filters = [filters, &[json!({"name": "router", "typed_config": router})]].concat();
    let manager = json!({
        "@type": typed("network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": "native",
        "use_remote_address": true,
        "generate_request_id": false,
        "request_headers_timeout": "60s",
        "stream_idle_timeout": "3600s",
        "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [{"match": {"prefix": "/"}, "route": route}]}]},
        "http_filters": filters,
    });
    let (address, dir) = (world.address(), world.dir("config"));
    let listener = json!({"address": socket(address), "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}]});
    let resources = json!({"listeners": [listener], "clusters": clusters});
    fs::write(dir.join("envoy.yaml"), json!({"static_resources": resources}).to_string()).unwrap();
    Proxy::listening(address, proxies::envoy(world, &dir))
}

pub(crate) fn cluster(name: &str, addresses: &[SocketAddr]) -> Value {
    let endpoints =
        Value::from_iter(addresses.iter().map(|it| json!({"endpoint": {"address": socket(*it)}})));
    json!({
        "name": name,
        "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]},
        "circuit_breakers": {"thresholds": [{"max_connections": 100_000}]},
    })
}

pub(crate) fn empty_filter(world: &World) -> Value {
    let file = world.dir("filter").join("empty.wasm");
    fs::write(&file, wat::parse_str(EMPTY_FILTER).unwrap()).unwrap();
    json!({"name": "empty", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm",
        "config": {"vm_config": {"runtime": "envoy.wasm.runtime.v8", "code": {"local": {"filename": file}}}},
    }})
}

fn socket(address: SocketAddr) -> Value {
    json!({"socket_address": {"address": address.ip(), "port_value": address.port()}})
}
