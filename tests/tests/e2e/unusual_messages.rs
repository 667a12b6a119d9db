//! Requests and responses that real programs send, and that a strict proxy would refuse.

use serin_tests::{
    Consul, Instance, Proxy, RawRequest, Scripted, Stack, Wire, on_every_proxy, world,
};

on_every_proxy!(they_are_served);

const OK: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n";

struct Scene {
    stack: Stack,
    upstream: Scripted,
}

impl Scene {
    fn send(&self, line: &[u8], headers: &str) -> RawRequest {
        let rest = format!(" HTTP/1.1\r\nhost: web\r\n{headers}\r\n");
        RawRequest::send(self.stack.proxy().address, &[line, rest.as_bytes()].concat())
    }

    /// Asserts that the request is served, and returns the head that the instance got.
    #[track_caller]
    fn forwarded(&self, line: &[u8], headers: &str) -> String {
        let request = self.send(line, headers);
        let mut server = self.upstream.accept();
        let head = server.read_until("\r\n\r\n");
        server.send(&format!("{OK}\r\n"));
        assert_eq!(request.status(), 200, "{head}");
        head
    }
}

fn they_are_served(kind: Proxy) {
    let world = world!();
    let (consul, upstream) = (Consul::start(&world), Scripted::listen(&world));
    consul.register(&Instance::new("web", "v1", upstream.address));
    consul.set_weights("web", &[("v1", 1)]);
    let scene = Scene { stack: Stack::start(&world, &consul, kind), upstream };

    an_offer_to_upgrade_is_ignored(&scene, kind);
    any_method_is_passed_on(&scene);
    a_target_need_not_be_encoded(&scene, kind);
    there_may_be_many_headers(&scene);
}

fn an_offer_to_upgrade_is_ignored(scene: &Scene, kind: Proxy) {
    for headers in [
        "upgrade: TLS/1.2\r\nconnection: upgrade\r\n",
        "upgrade: h2c\r\nhttp2-settings: AAMAAABk\r\nconnection: upgrade, http2-settings\r\n",
        "upgrade: HTTP/2.0, SPDY/3.1\r\nconnection: keep-alive, upgrade\r\n",
    ] {
        let head = scene.forwarded(b"GET /", headers).to_lowercase();
        assert!(kind == Proxy::Nginx || !head.contains("upgrade"), "{head}");
    }
}

fn any_method_is_passed_on(scene: &Scene) {
    for method in ["QUERY", "PURGE", "BAN", "VERSION-CONTROL"] {
        let line = format!("{method} /");
        let head =
            scene.forwarded(line.as_bytes(), "content-type: text/plain\r\ncontent-length: 0\r\n");
        assert!(head.starts_with(&line), "{head}");
    }
}

fn a_target_need_not_be_encoded(scene: &Scene, kind: Proxy) {
    // Each line as it is sent, and as the built-in proxy passes it on.
    let lines: [(&[u8], &str); 5] = [
        (b"GET /?q=<b>", "GET /?q=%3Cb%3E"),
        (b"GET /?q={\"a\":[1|2]}", "GET /?q={%22a%22:[1|2]}"),
        (b"GET /<a>/`b`?`c`", "GET /%3Ca%3E/%60b%60?`c`"),
        (b"GET /caf\xe9?q=caf\xe9", "GET /caf%E9?q=caf%E9"),
        (b"GET /?q=caf\xc3\xa9", "GET /?q=caf\u{e9}"),
    ];
    for (line, encoded) in lines {
        if kind == Proxy::Envoy && !line.is_ascii() {
            // Envoy has no setting for these, as the manual says.
            assert_eq!(scene.send(line, "").status(), 400);
            continue;
        }
        let expected =
            if kind == Proxy::BuiltIn { encoded.into() } else { String::from_utf8_lossy(line) };
        let head = scene.forwarded(line, "x-text: <\"b\">\r\n");
        assert!(head.starts_with(&format!("{expected} HTTP/1.1\r\n")), "{head}");
        assert!(head.contains("x-text: <\"b\">\r\n"), "{head}");
    }
}

fn there_may_be_many_headers(scene: &Scene) {
    // Near the limit of 1,000, with room for those that the proxies add.
    let headers = String::from_iter((0..980).map(|number| format!("x-{number}: 1\r\n")));
    assert!(scene.forwarded(b"GET /", &headers).contains("x-979: 1"));

    let mut client = Wire::connect(scene.stack.proxy().address);
    client.send("GET / HTTP/1.1\r\nhost: web\r\n\r\n");
    let mut server = scene.upstream.accept();
    server.head();
    server.send(&format!("{OK}{headers}\r\n"));
    let head = client.head();
    assert!(head.starts_with("http/1.1 200") && head.contains("x-979: 1"), "{head:.200}");
}
