//! `serin_key` and `serin_version`, and a plan's edits beside nginx's own features.

use serin_tests::{Certificates, Consul, Sidecar, Wire, world};

use super::{Nginx, PROXY_HEADERS, get};

#[test]
fn a_map_gives_the_key_or_the_version() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("grouped", 0), ("v3", 0), ("off", 0)]);
    consul.set("web", &[("versions/grouped/groups", "alice"), ("versions/off/disabled", "true")]);
    let (sidecar, address) = (Sidecar::start(&world, &consul, &[]), world.address());
    let http = format!(
        "{PROXY_HEADERS}
        map $http_x_tenant $user {{ acme alice; other bob; }}
        server {{
            listen {address}; serin on; set $early $serin_version;
            location / {{ serin_key $user; serin_version $arg_v; proxy_pass http://serin; }}
            location /loop {{ serin_key $serin_app; serin_version $serin_version; proxy_pass http://serin; }}
        }}"
    );
    let nginx = Nginx::start(&world, &sidecar, address, &http);
    for (path, tenant, user, version) in [
        ("/", "acme", "bob", "grouped"),
        ("/", "other", "alice", "v1"),
        ("/", "none", "alice", "grouped"),
        ("/?v=v3", "acme", "bob", "v3"),
        ("/?v=off", "acme", "bob", "grouped"),
        ("/?v=%ff", "none", "bob", "v1"),
        ("/loop", "none", "bob", "v1"),
    ] {
        let request = get("web", path).header("x-tenant", tenant).user(user);
        assert_eq!(nginx.client().backend(request), version, "{path} {tenant} {user}");
    }
    nginx.assert_no_alert();
}

#[test]
fn edits_reach_only_their_own_upstream_and_a_reload_waits_for_no_copy() {
    let world = world!();
    let consul = Consul::start(&world);
    let dark = serin_tests::Backend::flawed("dark", world.address(), serin_tests::Flaw::Hangs(100));
    consul.register(&serin_tests::Instance::new("web", "dark", dark.address()));
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.set(
        "web",
        &[
            ("versions/v1/lane", "blue"),
            ("versions/dark/mirror", "100%"),
            ("mirrorMethods", "GET,POST"),
            ("groupingStrategy", "cookie:id"),
            ("setCookie", "1h"),
        ],
    );
    let (sidecar, certificates) = (Sidecar::start(&world, &consul, &[]), Certificates::new(&world));
    let ([address, tls], spare) = ([(); 2].map(|()| world.address()), world.backend("spare"));
    let [cert, key] = ["server.pem", "server.key"].map(|file| certificates.path(file));
    let http = format!(
        "{PROXY_HEADERS} log_format own '$request_uri $http_baggage'; access_log own.log own;
        server {{
            listen {address}; listen {tls} ssl; ssl_certificate {cert}; ssl_certificate_key {key};
            proxy_intercept_errors on; error_page 502 = @spare;
            location / {{ serin on; proxy_pass http://serin; }}
            location @spare {{ proxy_pass http://{spare}; proxy_set_header X-Status ''; }}
        }}"
    );
    let mut nginx = Nginx::start(&world, &sidecar, address, &http);
    let many =
        (0..50).fold(get("web", "/a"), |request, at| request.header(&format!("x-{at}"), "1"));
    let reply = nginx.client().send(many.header("baggage", "a=1").body("POST", "buffered"));
    assert_eq!(
        [reply.header("seen-baggage"), reply.header("seen-x-49")],
        ["serin-lane=blue,a=1", "1"]
    );
    assert_eq!(nginx.logged("own.log", "/a "), "a=1");
    serin_tests::wait_until("the copy", || dark.bodies() == ["buffered"]);

    let reply =
        nginx.client().send(get("web", "/").header("baggage", "a=1").header("x-status", "502"));
    assert_eq!([reply.backend(), reply.header("seen-baggage")], ["spare", "a=1"]);
    let (mut wire, _) = Wire::connect_tls(tls, &certificates, &["http/1.1"]).unwrap();
    assert!(wire.send("GET / HTTP/1.1\r\nHost: web\r\n\r\n").head().contains("; secure"));
    nginx.reload();
    nginx.assert_no_alert();
}
