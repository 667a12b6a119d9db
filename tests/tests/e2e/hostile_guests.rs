//! Filters that go wrong in the built-in proxy.

use std::fs::{self, File};
use std::process::Command;

use serin_tests::{Client, Consul, Guest, Process, Ran, Request, WebSocket, Wire, world};
use xtask::programs::Program;

#[test]
fn a_fault_costs_its_request_and_a_new_instance_serves_the_next() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let mut proxy = Guest::new(&world, "kept").in_built_in(&world, &consul, 1);
    let address = proxy.address;
    let get = |path| Client::new(address).send(Request::to("web").path(path));

    let faults = [
        "/trap",
        "/trap-late",
        "/loop",
        "/grow",
        "/recurse",
        "/pointer",
        "/sleep-for-ever",
        "/last-words",
    ];
    for (done, fault) in faults.into_iter().enumerate() {
        assert_eq!(get(fault).status, 503, "{fault}");
        assert_eq!(get("/requests").body, "1", "the instance outlived {fault}");
        assert_eq!(get("/").backend(), "v1");
        assert_eq!(get("/configuration").body, "kept");
        assert_eq!(get("/count").body, (done + 1).to_string(), "shared data was lost");
    }
    for line in ["guest was told to trap", "slept too long", "panic: guest gave up", "in main"] {
        proxy.sidecar.process.wait_for_log(&[line]);
    }
    proxy.sidecar.wait_for_metrics(&[r#"serin_refused_total{app="",reason="filter_failed"} 8"#]);

    // A header that would split a response fails its own request alone.
    let reply = get("/split-reply");
    assert!(reply.status == 503 && !reply.headers.contains_key("x-injected"), "{reply:?}");
    assert_eq!(get("/requests").body, "6", "the instance was replaced");

    // A request that the broken instance had paused is answered, and not left to hang.
    let mut held = Wire::connect(address);
    held.send("GET /hold HTTP/1.1\r\nhost: web\r\n\r\n");
    proxy.sidecar.process.wait_for_log(&["guest holds a request"]);
    assert_eq!(get("/trap").status, 503);
    assert_eq!(held.status(), 503);

    assert_eq!(get("/").backend(), "v1");
    WebSocket::open(address, "web").assert_echoes("still here");
    assert_eq!(proxy.sidecar.get("/healthz").status, 200);
}

#[test]
fn a_filters_metrics_are_shown_whatever_their_names_and_number() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let mut proxy = Guest::new(&world, "").in_built_in(&world, &consul, 2);
    let get = |path| proxy.client().send(Request::to("web").path(path));
    let scrape = |expected: &[&str]| {
        let text = String::from_utf8(proxy.sidecar.get("/metrics").body.into()).unwrap();
        for line in expected {
            assert!(text.lines().any(|it| it == *line), "no {line}");
        }
        let file = world.dir("metrics").join("metrics.txt");
        fs::write(&file, &text).unwrap();
        let mut promtool = Command::new(Program::Promtool.path().unwrap());
        Ran::of(promtool.args(["check", "metrics"]).stdin(File::open(file).unwrap())).says(0, &[]);
        text
    };

    // Each on a new connection, so that the workers share them out.
    (0..4).for_each(|_| assert_eq!(get("/metrics").status, 200));
    scrape(&[
        r#"serin_filter_events_total{name="hits"} 20"#,
        r#"serin_filter_value{name="level"} 7"#,
        r#"serin_filter_samples_bucket{name="sizes",le="0"} 0"#,
        r#"serin_filter_samples_bucket{name="sizes",le="5"} 8"#,
        r#"serin_filter_samples_bucket{name="sizes",le="3600000"} 12"#,
        r#"serin_filter_samples_bucket{name="sizes",le="+Inf"} 16"#,
        r#"serin_filter_samples_sum{name="sizes"} 16000048"#,
        r#"serin_filter_samples_count{name="sizes"} 16"#,
        "serin_filter_omitted_metrics 0",
    ]);

    // The second round passes the limit of 10,000.
    assert_eq!([(); 2].map(|()| get("/many-metrics").body), ["1", "2"]);
    let text = scrape(&[
        "serin_ready 1",
        r#"serin_filter_value{name="serin_ready"} 1"#,
        r#"serin_filter_events_total{name="a.b"} 2"#,
        r#"serin_filter_events_total{name="a_b"} 2"#,
        r#"serin_filter_events_total{name="é \"} 1\n\\"} 2"#,
    ]);
    assert!(text.len() < 5 << 20 && !text.contains("longlong"), "{} bytes", text.len());
    let count = |start| text.lines().filter(|line| line.starts_with(start)).count();
    let shown = ["serin_filter_events_total", "serin_filter_value", "serin_filter_samples_count"];
    let omitted = 10_000 - shown.map(count).iter().sum::<usize>();
    assert!(text.contains(&format!("serin_filter_omitted_metrics {omitted}\n")));
    proxy.sidecar.process.wait_for_log(&["over 10000 metrics"]);
}

#[test]
fn requests_pass_a_filter_with_no_http_context_but_not_one_that_fails_to_make_it() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    for (configuration, status, line) in
        [("root only", 200, "has no HTTP context"), ("broken", 503, "cannot make a context")]
    {
        let mut proxy = Guest::new(&world, configuration).in_built_in(&world, &consul, 1);
        for _ in 0..3 {
            let reply = proxy.client().send(Request::to("web").body("POST", "hello"));
            assert_eq!((reply.status, reply.body == "hello"), (status, status == 200));
        }
        proxy.sidecar.process.wait_for_log(&[line]);
    }
}

#[test]
fn a_filter_that_cannot_start_stops_serin() {
    let world = world!();
    let consul = Consul::start(&world);
    let text = world.dir("filter").join("text.wasm");
    fs::write(&text, "not a module").unwrap();

    for (flags, cause) in [
        (vec![format!("--filter={}", text.display())], "text.wasm"),
        (Guest::new(&world, "refuse").flags(), "configuration"),
    ] {
        let mut command = world.serin();
        command.args(["run", "--consul-addr", &consul.url()]).args(flags);
        for flag in ["--feed", "--admin", "--proxy"] {
            command.args([flag, &world.address().to_string()]);
        }
        let mut process =
            Process::spawn(&world, "serin", command.arg("--data-dir").arg(world.dir("data")));
        assert!(matches!(process.wait_for_exit(), Some(1 | 2)));
        assert!(process.log().contains(cause));
    }
}
