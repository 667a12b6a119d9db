//! A reader of the log who stalls stops nothing else.

use std::io::{BufRead, BufReader};

use serin_tests::{Consul, Proxy, Sidecar, Stack, world};

#[test]
fn an_unread_log_loses_lines_and_delays_no_change() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 1)]);
    let mut stack = Stack::start(&world, &consul, Proxy::Envoy);
    let log = stack.sidecar.restart_into_pipe(&world);

    // Each change logs its new unknown keys, and these fill the pipe and then the queue.
    for change in 0..100 {
        consul.delete("web/unknown");
        let keys = Vec::from_iter((0..60).map(|key| format!("unknown/{change}-{key}")));
        consul.set("web", &Vec::from_iter(keys.iter().map(|key| (key.as_str(), "x"))));
        stack.sidecar.wait_for_routes(|routes| routes.warns_of("web", &keys[0]));
    }
    consul.set("web", &[("versions/v2/disabled", "true")]);
    stack.wait_until_serving("web", &["v1"]);
    let dropped = stack.sidecar.status()["log_lines_dropped"].as_u64().unwrap();
    assert!(dropped > 0 && !stack.sidecar.metrics().contains("serin_log_lines_dropped_total 0"));

    let mut lines = BufReader::new(log).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("log lines were lost")));
}

#[test]
fn an_unread_log_does_not_keep_the_sidecar_from_stopping() {
    let world = world!();
    let consul = Consul::start(&world);
    let keys = Vec::from_iter((0..60).map(|key| format!("unknown-{key}")));
    for app in 0..20 {
        consul.set(
            &format!("app-{app}"),
            &Vec::from_iter(keys.iter().map(|key| (key.as_str(), "x"))),
        );
    }
    let mut sidecar = Sidecar::start(&world, &consul, &[]);
    let _log = sidecar.restart_into_pipe(&world);
    sidecar.process.terminate();
    assert_eq!(sidecar.process.wait_for_exit(), Some(0));
}
