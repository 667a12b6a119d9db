//! Requests that go wrong, or mean to.

use serin_tests::{Consul, Instance, Proxy, RawRequest, Request, Stack, on_every_proxy, world};

on_every_proxy!(
    a_request_is_tried_on_three_different_instances,
    a_retry_stays_within_its_version,
    no_header_bytes_stop_the_filter,
    no_header_picks_the_upstream,
);

fn a_request_is_tried_on_three_different_instances(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let alive = world.backend("alive");
    // Refusing addresses are soon avoided, so each app has its own, weighted to be tried first.
    let apps: Vec<_> = (0..10).map(|number| format!("app-{number}")).collect();
    for app in &apps {
        consul.set_weights(app, &[("v1", 1)]);
        let refusing = || Instance::new(app, "v1", world.address()).weight(1000);
        consul.register_all(&[refusing(), refusing(), Instance::new(app, "v1", alive)]);
    }
    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();

    for (number, app) in apps.iter().enumerate() {
        let body = "0123456789".repeat(1 + number * 2000);
        for _ in 0..3 {
            let reply = client.send(Request::to(app).body("POST", body.clone()));
            assert_eq!(reply.backend(), "alive");
            assert!(reply.body == body, "a body of {} bytes changed", body.len());
        }
    }
}

fn a_retry_stays_within_its_version(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.set("web", &[("versions/v2/groups", "alice")]);
    let address = world.address();
    consul.register(&Instance::new("web", "v2", address));
    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();
    let reply = client.send(Request::to("web").user("alice"));
    assert!(matches!(reply.status, 502 | 503), "{reply:?}");

    // An avoided address is still tried when there is no other.
    world.backend_at("v2", address);
    assert_eq!(client.backend(Request::to("web").user("alice")), "v2");
}

fn no_header_bytes_stop_the_filter(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let apps = [("header", "random_session"), ("cookie", "random_user"), ("query", "query:u")];
    for (app, strategy) in apps {
        consul.deploy(&world, app, &[("v1", 1), ("v2", 0)]);
        consul.set(
            app,
            &[("groupingStrategy", strategy), ("versions/v2/groups", "alice,~*^(a+)+b$")],
        );
    }
    let mut stack = Stack::start(&world, &consul, kind);
    // A filter that crashed would restart with no map.
    stack.sidecar.process.kill();
    let mut client = stack.client();

    let (high, long) = (Vec::from_iter(0x80..=0xff), vec![b'a'; 4000]);
    let values: [&[u8]; 10] =
        [b"\xff", b"\xc3", b"a\xf0\x9f", b"", b";;==;", b"\"", b"%", b"%ff%0", &high, &long];
    for (app, _) in apps {
        for value in values {
            for name in
                ["x-correlation-id", "x-serin-version", "cookie", "x-forwarded-for", "content-type"]
            {
                assert_eq!(client.backend(Request::to(app).header(name, value)), "v1");
            }
            for cookie in ["aid_3=", "serin_version="] {
                let request =
                    Request::to(app).header("cookie", [cookie.as_bytes(), value].concat());
                assert_eq!(client.backend(request), "v1");
            }
            // The proxy or the backend may refuse these.
            for (before, after) in [
                ("GET /".to_owned(), format!(" HTTP/1.1\r\nhost: {app}")),
                ("GET /?u=".to_owned(), format!(" HTTP/1.1\r\nhost: {app}")),
                (format!("GET / HTTP/1.1\r\nhost: {app}"), String::new()),
            ] {
                let bytes = [before.as_bytes(), value, after.as_bytes(), b"\r\n\r\n"].concat();
                let status = RawRequest::send(stack.proxy().address, &bytes).status();
                assert!(status < 500, "{status} for {:.200}", bytes.escape_ascii().to_string());
            }
        }
    }
}

fn no_header_picks_the_upstream(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.register(&Instance::new("web", "v1", world.address()).weight(1000));
    consul.set_weights("empty", &[("v1", 1)]);
    let private = world.backend("private").to_string();
    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();
    let steered = |host: &str| {
        let names = [
            "x-envoy-original-dst-host",
            "envoy.network.transport_socket.original_dst_address",
            "x-forwarded-host",
            "x-serin-upstream",
            "x-serin-version",
        ];
        names.iter().fold(Request::to(host), |request, name| request.header(name, &private))
    };

    assert_eq!(client.backend(steered("web")), "v1");
    client.send(steered("empty")).assert_refused(503);
    client.send(steered("unknown")).assert_refused(404);
    client.send(steered(&private)).assert_refused(404);
}
