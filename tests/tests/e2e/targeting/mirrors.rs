//! The keys `mirror` and `mirrorMethods`.

use std::sync::mpsc;

use hyper::Response;
use serin_routemap::{MAX_COPIES, MAX_COPY_BYTES};
use serin_tests::{
    Backend, Consul, Flaw, Instance, Proxy, RawRequest, Request, Sidecar, Site, Stack, WebSocket,
    on_every_proxy, wait_until, world,
};

use super::set;

on_every_proxy!(a_mirror_gets_marked_copies, a_slow_or_dead_mirror_changes_nothing_for_clients);

fn copies(sidecar: &Sidecar, outcome: &str) -> usize {
    let start = format!(
        r#"serin_mirrored_requests_total{{app="web",version="dark",outcome="{outcome}"}} "#
    );
    let metrics = sidecar.metrics();
    metrics.lines().find_map(|line| line.strip_prefix(&start)).map_or(0, |it| it.parse().unwrap())
}

fn a_mirror_gets_marked_copies(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let (sender, received) = mpsc::channel();
    let dark = Site::start(world.address(), move |request| {
        sender.send(request).unwrap();
        Response::new("dropped".repeat(50_000))
    });
    consul.register(&Instance::new("web", "dark", dark.address));
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.set(
        "web",
        &[
            ("versions/dark/mirror", "100%"),
            ("versions/v1/lane", "one"),
            ("versionHeader", "X-Version"),
            ("paths", "/api,/"),
            ("stripPath", "true"),
        ],
    );
    let stack = Stack::start(&world, &consul, kind);
    let (mut client, get) = (stack.client(), Request::to("web").path("/api/a?b=c"));
    let next = || serin_tests::wait_for("a copy", || Ok(received.try_recv()?));

    WebSocket::open(stack.proxy().address, "web").assert_echoes("not copied");
    assert_eq!(client.backend(get.clone().body("POST", "not copied")), "v1");
    let reply = client.send(get.clone().header("x-serin-mirror", "1").header("baggage", "a=1"));
    assert_eq!((reply.backend(), reply.headers.get("seen-x-serin-mirror")), ("v1", None));
    let copy = next();
    let names = [
        "host",
        "x-serin-mirror",
        "x-version",
        "baggage",
        "x-forwarded-prefix",
        "x-forwarded-host",
    ];
    assert_eq!(
        names.map(|name| copy.headers()[name].to_str().unwrap()),
        ["web", "1", "dark", "a=1", "/api", "web"]
    );
    assert_eq!((copy.method().as_str(), &*copy.uri().to_string()), ("GET", "/a?b=c"));

    set(&world, &consul, &["mirrorMethods=post, PUT"]);
    for size in [MAX_COPY_BYTES + 1, MAX_COPY_BYTES, 0] {
        let body = Vec::from_iter((0..size).map(|at| (at % 251) as u8));
        assert!(client.send(get.clone().body("POST", body.clone())).body == body);
        assert!(size > MAX_COPY_BYTES || *next().body() == body, "{size}");
    }
    let chunked = b"PUT /api HTTP/1.1\r\nHost: web\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n";
    assert_eq!(RawRequest::send(stack.proxy().address, chunked).status(), 200);
    assert_eq!(next().body(), "abc");
    wait_until("the counts", || {
        ["answered", "dropped"].map(|it| copies(&stack.sidecar, it)) == [4, 1]
    });

    set(&world, &consul, &["mirrorMethods=", "versions/dark/mirror=25%"]);
    (0..400).for_each(|_| assert_eq!(client.backend(get.clone()), "v1"));
    let mut count = 0;
    wait_until("a quarter", || {
        count += received.try_iter().count();
        stack.sidecar.counts("web", "v1")[0] >= 407
            && count >= 55
            && copies(&stack.sidecar, "answered") == count + 4
    });
    assert!(count <= 150, "{count}");
    assert_eq!(stack.sidecar.counts("web", "dark"), [0, 0]);
    stack.sidecar.ask(&world, &["explain", "web/api"]).says(0, &["dark gets a copy of 25"]);
}

fn a_slow_or_dead_mirror_changes_nothing_for_clients(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let dark = Backend::flawed("dark", world.address(), Flaw::Hangs(100));
    consul.register(&Instance::new("web", "dark", dark.address()));
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.set(
        "web",
        &[("versions/dark/mirror", "100%"), ("mirrorMethods", "GET,POST"), ("maxRequests", "50")],
    );
    let stack = Stack::start(&world, &consul, kind);
    // A client that waited for its copies would need 10 s for each request, and meet the time limit.
    let mut client = stack.client();
    let mut send = |count| {
        for request in [Request::to("web"), Request::to("web").body("POST", vec![0; 100_000])]
            .iter()
            .cycle()
            .take(count)
        {
            assert_eq!(client.backend(request.clone()), "v1");
        }
    };
    wait_until("copies to be dropped", || {
        send(20);
        copies(&stack.sidecar, "dropped") > 0
    });
    wait_until("the copies that hang", || dark.requests() >= MAX_COPIES);
    wait_until("them to be given up", || copies(&stack.sidecar, "failed") >= MAX_COPIES);

    drop(dark);
    let failed = copies(&stack.sidecar, "failed");
    send(100);
    wait_until("the refused copies", || copies(&stack.sidecar, "failed") > failed);
    assert_eq!(stack.sidecar.counts("web", "v1")[1], 0);
    assert_eq!(
        (stack.sidecar.counts("web", "dark"), copies(&stack.sidecar, "answered")),
        ([0, 0], 0)
    );
}
