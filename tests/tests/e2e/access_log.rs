//! `--access-log` gives the same fields on every proxy.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};
use serin_tests::{
    Backend, Consul, Flaw, Instance, Proxy, Request, Sidecar, wait_for, wait_until, world,
};

serin_tests::on_every_proxy!(each_request_has_a_line_of_json);

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

/// A value that is missing is `null`, but in nginx it is empty.
fn line_for(log: &Path, path: &str) -> Value {
    wait_for(&format!("a line for {path}"), || {
        let text = String::from_utf8_lossy(&fs::read(log)?).replace(r#":"""#, ":null");
        let lines = text.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        lines.into_iter().find(|line| line["path"] == path).context(text)
    })
}

fn each_request_has_a_line_of_json(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let backend = Backend::start("v1", world.address());
    consul.register(&Instance::new("web", "v1", backend.address()));
    consul.set(
        "web",
        &[
            ("versions/v1/weight", "1"),
            ("paths", "/api"),
            ("stripPath", "true"),
            ("upstreamHost", "address"),
        ],
    );
    let (sidecar, logs) = (Sidecar::start(&world, &consul, &[]), world.dir("logs"));
    let (log, other_log) = (logs.join("access \"1\".log"), logs.join("other.log"));
    let behind_balancer = kind.start_logging(&world, &sidecar.feed, &log, Some("127.0.0.0/8"));
    let proxy = kind.start_logging(&world, &sidecar.feed, &other_log, None);
    sidecar.wait_for_filters(2 * proxy.filters);

    let request = Request::to("web:8080")
        .path("/api/cart?secret=1")
        .header("x-forwarded-for", "203.0.113.7")
        .header("x-request-id", r#"a "b" \c"#)
        .header("traceparent", format!("00-{TRACE}-00f067aa0ba902b7-01"));
    assert_eq!(behind_balancer.client().backend(request), "v1");
    let mut line = line_for(&log, "/api/cart");
    let (time, duration) = (line["time"].take(), line["duration_ms"].take());
    assert!(time.as_str().unwrap().starts_with("20") && duration.is_number(), "{time} {duration}");
    let expected = json!({
        "time": null, "method": "GET", "host": "web:8080", "path": "/api/cart", "status": 200,
        "app": "web", "version": "v1", "upstream": backend.address(), "client": "203.0.113.7",
        "duration_ms": null, "request_id": r#"a "b" \c"#, "trace_id": TRACE,
    });
    assert_eq!(line, expected);

    let fields = ["status", "app", "version", "upstream", "request_id", "trace_id"];
    proxy
        .client()
        .send(Request::to("unknown").path("/none").header("traceparent", "00-short-01"))
        .assert_refused(404);
    let line = line_for(&other_log, "/none");
    assert_eq!(json!(fields.map(|field| &line[field])), json!([404, null, null, null, null, null]));

    backend.change_flaw(Flaw::Hangs(100));
    let (before, mut leaving) = (backend.requests(), TcpStream::connect(proxy.address).unwrap());
    leaving.write_all(b"GET /api/slow HTTP/1.1\r\nHost: web\r\n\r\n").unwrap();
    wait_until("the request to arrive", || backend.requests() > before);
    drop(leaving);
    assert_eq!(line_for(&other_log, "/api/slow")["status"], 499);
}
