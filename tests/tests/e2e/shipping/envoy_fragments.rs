//! `configs/envoy/`, added to a configuration that has routes of its own.

use std::fs;

use serin_tests::{
    Backend, Certificates, Consul, GrpcStream, Instance, Request, RunningProxy, Sidecar, filter,
    world,
};

use super::read;

fn indented(fragment: &str, by: usize) -> String {
    read(&format!("configs/envoy/{fragment}.yaml")).replace('\n', &format!("\n{:by$}", ""))
}

#[test]
fn they_route_in_clear_and_over_tls_and_leave_other_routes_alone() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "shop", &[("v1", 1)]);
    consul.deploy(&world, "orders", &[("v1", 1)]);
    let certificates = Certificates::for_name(&world, "billing.internal");
    let secure = Backend::secure("secure", world.address(), &certificates);
    consul.register(&Instance::new("billing", "v1", secure.address()));
    consul.set_weights("billing", &[("v1", 1)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let dir = world.dir("envoy-config");
    fs::write(dir.join("filter.wasm"), filter()).unwrap();
    fs::copy(certificates.path("ca.pem"), dir.join("ca.pem")).unwrap();

    let start = |expected_name: &str| {
        let address = world.address();
        let config = format!(
            r#"
layered_runtime:
  layers:
  {runtime}
static_resources:
  listeners:
  - address: {{socket_address: {{address: {ip}, port_value: {port}}}}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: own
          route_config:
            virtual_hosts:
            - name: own
              domains: ["*"]
              routes:
              {routes}
              - {{match: {{prefix: /}}, direct_response: {{status: 204}}}}
          http_filters:
          {filters}
          - name: router
            typed_config: {{"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}
  clusters:
  {clusters}"#,
            ip = address.ip(),
            port = address.port(),
            runtime = indented("runtime", 2),
            routes = indented("routes", 14),
            filters = indented("http-filters", 10),
            clusters = indented("clusters", 2),
        );
        let config = config
            .replace("127.0.0.1, port_value: 7460", &sidecar.feed.replace(':', ", port_value: "))
            .replace("/etc/serin", dir.to_str().unwrap())
            .replace("orders.Orders", "test.Echo")
            .replace("billing.internal", expected_name);
        fs::write(dir.join("envoy.yaml"), config).unwrap();
        let envoy = RunningProxy::envoy(&world, &dir.join("envoy.yaml"), address);
        sidecar.wait_for_filters(envoy.filters);
        envoy
    };
    let get = |path| Request::to("example.com").path(path);

    let envoy = start("billing.internal");
    assert_eq!(envoy.client().backend(get("/shop")), "v1");
    assert_eq!(envoy.client().backend(get("/billing")), "secure");
    assert_eq!(envoy.client().send(get("/other")).status, 204);
    GrpcStream::open(envoy.grpc, "example.com").assert_echoes("hello");

    let envoy = start("another.internal");
    sidecar.wait_for_filters(2 * envoy.filters);
    assert_eq!(envoy.client().backend(get("/shop")), "v1");
    assert_eq!(envoy.client().send(get("/billing")).status, 503);
}
