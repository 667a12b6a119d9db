//! What reaches the other side.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use anyhow::Context;
use serde_json::Value;
use serin_tests::{BuiltIn, Consul, Request, Scripted, Wire, World, wait_for, world};

use super::{GET_SCRIPTED, OK, apps};

#[test]
fn requests_and_responses_are_passed_on_and_logged() {
    let world = world!();
    let (consul, upstream) = apps(&world);
    group_by_client_ip(&world, &consul);
    let log = world.dir("logs").join("access.log");
    let proxy = BuiltIn::start(&world, &consul, &["--access-log", log.to_str().unwrap()]);

    a_stranger_cannot_name_the_client(&proxy);
    http2_is_served(&proxy);
    // These three share one upstream connection, which shows that it is pooled.
    let mut server = hop_by_hop_headers_stop(&proxy, &upstream);
    bodies_are_streamed(&proxy, &mut server);
    a_closed_connection_leaves_the_pool(&proxy, &upstream, server);
    the_access_log_tells_of_each(&proxy, &upstream, &log);
}

#[test]
fn a_trusted_proxy_names_the_client() {
    let world = world!();
    let consul = Consul::start(&world);
    group_by_client_ip(&world, &consul);
    let proxy = BuiltIn::start(&world, &consul, &["--trusted-proxies", "127.0.0.0/8,10.0.0.0/8"]);
    let mut client = proxy.client();

    let reply = client.send(forwarded_for("203.0.113.7"));
    assert_eq!(reply.backend(), "chosen");
    let chain = reply.header("seen-x-forwarded-for");
    assert!(chain.replace(' ', "").starts_with("203.0.113.7,127."), "{chain}");
    assert_eq!(reply.header("seen-x-forwarded-proto"), "https");
    assert_eq!(reply.header("seen-x-forwarded-host"), "shop.example");

    // The client is the last address that is not a trusted proxy's. It may have made up the rest.
    for (chain, backend) in [
        ("203.0.113.7, 10.1.1.1", "chosen"),
        ("198.51.100.1,203.0.113.7", "chosen"),
        ("203.0.113.7, 198.51.100.1", "rest"),
        ("203.0.113.7, nonsense", "rest"),
    ] {
        assert_eq!(client.backend(forwarded_for(chain)), backend, "{chain}");
    }
    let two_lines = forwarded_for("203.0.113.7").header("x-forwarded-for", "198.51.100.1");
    assert_eq!(client.backend(two_lines), "rest");
}

fn group_by_client_ip(world: &World, consul: &Consul) {
    consul.deploy(world, "shop", &[("rest", 1), ("chosen", 0)]);
    let keys = [("groupingStrategy", "client_ip"), ("versions/chosen/groups", "203.0.113.7")];
    consul.set("shop", &keys);
}

fn forwarded_for(chain: &str) -> Request {
    Request::to("shop")
        .header("x-forwarded-for", chain)
        .header("x-forwarded-proto", "https")
        .header("x-forwarded-host", "shop.example")
}

fn a_stranger_cannot_name_the_client(proxy: &BuiltIn) {
    let reply = proxy.client().send(forwarded_for("203.0.113.7"));
    assert_eq!(reply.backend(), "rest");
    assert!(reply.header("seen-x-forwarded-for").parse::<IpAddr>().unwrap().is_loopback());
    assert_eq!(reply.header("seen-x-forwarded-proto"), "http");
    assert!(reply.headers.get("seen-x-forwarded-host").is_none_or(|host| host == "shop"));
}

fn http2_is_served(proxy: &BuiltIn) {
    // Beyond the flow-control windows, and with a cookie in pieces as browsers send it.
    let body = "x".repeat(3 << 20);
    let request = Request::to("web").path("/a?b=1").header("cookie", "a=1").header("cookie", "b=2");
    let (reply, _) = request.body("PUT", body.clone()).over_http2(proxy.address, &[]);
    assert_eq!(
        ["x-backend", "seen-host", "seen-path", "seen-cookie"].map(|name| reply.header(name)),
        ["v1", "web", "/a?b=1", "a=1; b=2"]
    );
    assert!(reply.body == body);
}

fn hop_by_hop_headers_stop(proxy: &BuiltIn, upstream: &Scripted) -> Wire {
    const HEADERS: &str = "connection: X-Private, keep-alive\r\nx-private: 1\r\nx-public: 1\r\n\
        keep-alive: timeout=77\r\nproxy-connection: keep-alive\r\n";
    let assert_stopped = |head: String| {
        assert!(head.contains("x-public: 1"), "{head}");
        for word in ["x-private", "timeout=77", "proxy-connection"] {
            assert!(!head.contains(word), "{head}");
        }
    };
    let mut client = Wire::connect(proxy.address);
    client.send(&format!("GET /first?a=1 HTTP/1.1\r\nhost: scripted\r\n{HEADERS}\r\n"));
    let mut server = upstream.accept();
    assert_stopped(server.head());
    server.send(&format!("HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n{HEADERS}\r\n"));
    assert_stopped(client.head());
    server
}

/// Each piece arrives before the next is sent.
fn bodies_are_streamed(proxy: &BuiltIn, server: &mut Wire) {
    let stream = |head: &str, from: &mut Wire, to: &mut Wire| {
        from.send(&format!("{head}\r\ntransfer-encoding: chunked\r\n\r\n"));
        for piece in ["one", "two"] {
            from.send(&format!("3\r\n{piece}\r\n"));
            to.read_until(piece);
        }
        from.send("0\r\n\r\n");
        to.read_until("0\r\n\r\n");
    };
    let mut client = Wire::connect(proxy.address);
    stream("POST / HTTP/1.1\r\nhost: scripted", &mut client, server);
    stream("HTTP/1.1 200 OK", server, &mut client);
}

fn a_closed_connection_leaves_the_pool(proxy: &BuiltIn, upstream: &Scripted, mut server: Wire) {
    let mut client = Wire::connect(proxy.address);
    client.send(GET_SCRIPTED);
    server.head();
    server.send("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
    assert_eq!(client.status(), 200);
    drop(server);

    client.send(GET_SCRIPTED);
    let mut server = upstream.accept();
    server.head();
    server.send(OK);
    assert_eq!(client.status(), 200);
}

fn the_access_log_tells_of_each(proxy: &BuiltIn, upstream: &Scripted, log: &Path) {
    let line_with = |field: &str, start: &str| {
        wait_for("a line in the access log", || {
            let text = fs::read_to_string(log)?;
            let lines =
                text.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
            let wanted =
                |line: &Value| line[field].as_str().is_some_and(|it| it.starts_with(start));
            lines.into_iter().find(wanted).context(text)
        })
    };
    let line = line_with("path", "/first");
    assert_eq!(
        ["method", "host", "app", "version", "upstream"].map(|field| &line[field]),
        ["GET", "scripted", "scripted", "v1", &upstream.address.to_string()]
    );
    assert_eq!(line["status"], 202);
    assert!(line["client"].as_str().unwrap().starts_with("127."), "{line}");
    assert!(line["duration_ms"].is_number(), "{line}");

    // A refusal is logged too, and a client's text cannot break the line.
    proxy.client().send(Request::to("unknown").path(r#"/"a\"#)).assert_refused(404);
    let line = line_with("host", "unknown");
    assert_eq!((line["status"].as_u64(), line["path"].as_str()), (Some(404), Some(r#"/"a\"#)));
}
