//! The variables, with and without `serin on`, and `serin_app`.

use serin_tests::{Consul, Instance, Request, Sidecar, wait_until, world};

use super::{Nginx, PROXY_HEADERS, get};

const LOG: &str = "
    log_format all '$request_uri $status $serin_app $serin_version $serin_address $serin_host '
        '$serin_upstream_host $serin_reason';
    access_log serin.log all;";

#[test]
fn variables_tell_the_decision_and_locations_name_apps() {
    let world = world!();
    let consul = Consul::start(&world);
    let [web, shop, old] = ["web", "shop", "old"].map(|name| world.backend(name));
    world.resolve("shop.test", shop);
    consul.register(&Instance::new("web", "v1", web));
    consul.register(&Instance::new("shop", "v7", shop).with("Address", "shop.test"));
    consul.set_weights("web", &[("v1", 1)]);
    consul.set("shop", &[("versions/v7/weight", "1"), ("upstreamHost", "address")]);
    consul.deploy(&world, "shadowed", &[("v1", 1), ("v2", 0)]);
    consul.set("shadowed", &[("versions/v2/groups", "alice")]);
    consul.deploy(&world, "api", &[("v3", 1)]);
    consul.set("api", &[("hosts", "web"), ("paths", "/api"), ("stripPath", "true")]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let address = world.address();
    let http = format!(
        "{LOG} {PROXY_HEADERS}
        map $http_x_correlation_id $app_host {{ default {old}; }}
        server {{
            listen {address}; serin on;
            location / {{ proxy_pass http://serin; }}
            location /direct {{ proxy_pass http://$serin_address; }}
            location /named {{ serin_app shop; proxy_pass http://serin; }}
            location /asked {{ serin_app $http_x_app; proxy_pass http://serin; }}
            location /api {{ proxy_pass http://serin; proxy_set_header X-Uri $request_uri; }}
            location /moved {{ set $early $serin_app; rewrite ^ /api/new last; }}
            location /shadow {{ serin off; proxy_pass http://$app_host; }}
        }}
        server {{
            listen {address}; server_name inherits; serin on; serin_app shop;
            location / {{ proxy_pass http://serin; }}
        }}
        server {{
            listen {address}; server_name web.early; serin on;
            set $early $serin_app;
            location / {{ serin_app shop; proxy_pass http://serin; }}
        }}"
    );
    let nginx = Nginx::start(&world, &sidecar, address, &http);
    let mut client = nginx.client();
    let logged = |path: &str| nginx.logged("serin.log", &format!("{path} "));

    for (user, version) in [("alice", "v2"), ("bob", "v1")] {
        let path = format!("/shadow/{user}");
        assert_eq!(client.backend(get("shadowed", &path).user(user)), "old");
        assert!(logged(&path).starts_with(&format!("200 shadowed {version} 127.")));
    }
    assert_eq!(client.backend(get("unknown", "/shadow/unknown")), "old");
    assert!(!logged("/shadow/unknown").ends_with(" -"));

    assert_eq!(client.send(get("web:81", "/plain")).header("seen-host"), "web:81");
    assert_eq!(logged("/plain"), format!("200 web v1 {web} {} web:81 -", web.ip()));
    assert_eq!(client.backend(get("web", "/direct")), "web");
    // The same worker has reported these later requests, so it had nothing to say of the first.
    wait_until("the counts", || sidecar.counts("web", "v1") == [2, 0]);
    assert_eq!(["v1", "v2"].map(|version| sidecar.counts("shadowed", version)), [[0, 0]; 2]);

    for path in ["/refused", "/direct/refused"] {
        let reply = client.send(get("unknown", path));
        reply.assert_refused(404);
        let reason = reply.header("x-serin-reason").replace('"', r"\x22");
        assert_eq!(logged(path), format!("404 - - - - unknown {reason}"));
    }

    // The request that was only logged as unknown was served, and is not among them.
    sidecar.wait_for_metrics(&[r#"serin_refused_total{app="",reason="unknown_app"} 2"#]);

    assert_eq!(client.send(get("web", "/named")).header("seen-host"), "shop.test");
    assert_eq!(logged("/named"), format!("200 shop v7 {shop} shop.test shop.test -"));
    assert_eq!(client.backend(get("web", "/asked").header("x-app", "shop")), "shop");
    assert_eq!(client.backend(get("web", "/asked")), "web");
    client.send(get("web", "/asked").header("x-app", "unknown")).assert_refused(404);
    assert_eq!(client.backend(Request::to("inherits")), "shop");

    // A variable that was read early does not bind the request to that answer.
    assert_eq!(client.backend(Request::to("web.early")), "shop");
    let reply = client.send(get("web", "/moved"));
    assert_eq!([reply.backend(), reply.header("seen-path")], ["v3", "/new"]);

    let reply = client.send(get("web", "/api/a?b"));
    assert_eq!([reply.header("seen-path"), reply.header("seen-x-uri")], ["/a?b", "/api/a?b"]);
    assert!(logged("/api/a?b").starts_with("200 api v3 "));
    nginx.assert_no_alert();
}

#[test]
fn shadow_logging_needs_no_sidecar() {
    let world = world!();
    let (address, feed, old) = (world.address(), world.address(), world.backend("old"));
    let http = format!(
        "serin_filter filter.wasm; serin_feed {feed}; {LOG}
        server {{
            listen {address};
            location / {{ proxy_pass http://{old}; proxy_set_header X-Version v$serin_version; }}
            location /logged {{ proxy_pass http://{old}; }}
        }}"
    );
    let nginx = Nginx::start_bare(&world, address, &http);

    assert_eq!(nginx.client().send(Request::to("web")).header("seen-x-version"), "v");
    assert_eq!(nginx.client().backend(get("web", "/logged")), "old");
    assert_eq!(nginx.logged("serin.log", "/logged "), "200 - - - - web no routes yet");
    nginx.assert_no_alert();
}
