//! Clients and upstreams that are slow, greedy or unclear.

use serin_tests::{BuiltIn, Request, Scripted, Wire, wait_until, world};

use super::{GET_SCRIPTED, GET_WEB, apps, deploy};

#[test]
fn bad_requests_are_refused_while_others_are_served() {
    let world = world!();
    let (consul, _upstream) = apps(&world);
    let proxy = BuiltIn::start(&world, &consul, &["--max-header-bytes", "16384"]);
    let mut bystander = proxy.client();

    let padded = |bytes| Request::to("web").header("x-padding", "x".repeat(bytes));
    assert_eq!(proxy.client().send(padded(17_000)).status, 431);
    assert_eq!(padded(17_000).over_http2(proxy.address, &[]).0.status, 431);
    assert_eq!(bystander.backend(padded(15_000)), "v1");

    for headers in [
        "content-length: 5\r\ntransfer-encoding: chunked",
        "transfer-encoding: chunked\r\ncontent-length: 5",
        "content-length: 5\r\ncontent-length: 6",
        "content-length: +5",
        "content-length : 5",
        "transfer-encoding: chunked, identity",
        "transfer-encoding:\r\n chunked",
        "host: scripted",
    ] {
        // As the first request of a connection, and as a later one.
        for earlier in 0..2 {
            let mut client = Wire::connect(proxy.address);
            for _ in 0..earlier {
                assert_eq!(client.send(GET_WEB).status(), 200);
            }
            client.send(&format!(
                "POST / HTTP/1.1\r\nhost: web\r\n{headers}\r\n\r\n0\r\n\r\n{GET_WEB}"
            ));
            assert_eq!(client.status(), 400, "{headers:?} after {earlier}");
            assert!(!client.rest().contains("x-backend"), "what followed {headers:?} was served");
        }
        assert_eq!(bystander.backend(Request::to("web")), "v1");
    }
}

#[test]
fn every_wait_has_an_end() {
    let world = world!();
    let (consul, upstream) = apps(&world);
    let jammed = Scripted::jammed(&world);
    deploy(&consul, "jammed", &jammed);
    let flags = [
        "--header-timeout=2s",
        "--response-timeout=3s",
        "--idle-timeout=4s",
        "--connect-timeout=500ms",
    ];
    let proxy = BuiltIn::start(&world, &consul, &flags);
    let client = |text| {
        let mut wire = Wire::connect(proxy.address);
        wire.send(text);
        wire
    };

    let mut mute = client("");
    let mut idle = client(GET_WEB);
    let mut slow: Vec<_> = (0..20).map(|_| client("GET / HTTP/1.1\r\nhost: w")).collect();
    let mut unconnected = client("GET / HTTP/1.1\r\nhost: jammed\r\n\r\n");
    let mut unanswered = client(GET_SCRIPTED);
    let mut server = upstream.accept();
    assert_eq!(proxy.client().backend(Request::to("web")), "v1");

    // Sending a byte now and then buys no time.
    let mut dripping = client("GET / HTTP/1.1\r\nhost: web\r\nx-slow: ");
    wait_until("the dripping client to be cut off", || !dripping.try_send("z"));

    for client in &mut slow {
        assert_eq!(client.status(), 408);
        client.rest();
    }
    assert_eq!(unconnected.status(), 503);
    assert_eq!(unanswered.status(), 504);
    server.rest();
    mute.rest();
    assert_eq!(idle.status(), 200);
    assert_eq!(idle.rest(), "");
    assert_eq!(proxy.client().backend(Request::to("web")), "v1");
}

#[test]
fn connections_beyond_the_limit_are_refused() {
    let world = world!();
    let (consul, _upstream) = apps(&world);
    // The limit is on all workers together.
    let proxy = BuiltIn::with_workers(&world, &consul, 2, &["--max-connections", "3"]);
    let mut admitted: Vec<_> = (0..3).map(|_| Wire::connect(proxy.address)).collect();
    let newcomer = || Wire::connect(proxy.address).send(GET_WEB).status();

    for _ in 0..2 {
        for client in &mut admitted {
            assert_eq!(client.send(GET_WEB).status(), 200);
        }
        assert_eq!(newcomer(), 503);
    }
    let refused = r#"serin_refused_total{app="",reason="too_many_connections"} 2"#;
    proxy.sidecar.wait_for_metrics(&[refused]);
    admitted.pop();
    wait_until("a place to come free", || newcomer() == 200);
}
