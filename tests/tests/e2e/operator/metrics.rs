//! `/metrics`, and the alert rules.

use std::fs::{self, File};
use std::process::Command;

use serin_tests::{Consul, Proxy, Ran, Request, Sidecar, Stack, wait_until, world};
use xtask::programs::Program;

use super::HOSTILE;

#[test]
fn promtool_accepts_them_and_counters_outlive_proxies_but_not_the_sidecar() {
    let world = world!();
    let consul = Consul::start_for(&world, Proxy::EnvoyByGossip);
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.deploy(&world, "shop", &[("v1", 1)]);
    let hostile = format!("{HOSTILE}\nx");
    consul.set(&hostile, &[(&format!("versions/{hostile}/weight"), &hostile)]);
    let mut stack = Stack::start(&world, &consul, Proxy::EnvoyByGossip);
    consul.set_weights("shop", &[("v1", 0), ("v2", 1)]);
    stack.shift(&consul, "web", &[("v1", 2)]);
    stack.tally("web", 20);
    assert_eq!(stack.client().send(Request::to("web").header("x-status", "500")).status, 500);
    stack.sidecar.wait_for_metrics(&[
        r#"serin_requests_total{app="web",version="v1"} 21"#,
        r#"serin_request_errors_total{app="web",version="v1"} 1"#,
        r#"serin_request_duration_seconds_bucket{app="web",version="v1",le="+Inf"} 21"#,
        r#"serin_hold_info{app="shop","#,
        r#"serin_gossip_members{status="alive"} 1"#,
        r#"serin_proxy_workers{state="current"} 3"#,
        "serin_apply_duration_seconds_count 3",
        "serin_rejected_keys 1",
        "serin_stale 0",
    ]);

    let (file, text) = (world.dir("metrics").join("metrics"), stack.sidecar.metrics());
    fs::write(&file, &text).unwrap();
    let promtool = || Command::new(Program::Promtool.path().unwrap());
    Ran::of(promtool().args(["check", "metrics"]).stdin(File::open(file).unwrap())).says(0, &[]);
    let rules = xtask::root().join("configs/alerts.yml");
    Ran::of(promtool().args(["check", "rules"]).arg(&rules)).says(0, &["SUCCESS"]);
    let (rules, manual) =
        (fs::read_to_string(rules).unwrap(), include_str!("../../../../docs/monitoring.md"));
    let names = Vec::from_iter(
        text.lines().filter_map(|line| line.strip_prefix("# TYPE serin_")?.split(' ').next()),
    );
    for used in rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter_map(|word| word.strip_prefix("serin_"))
    {
        // Only a member with services has the last, as `services::` tests.
        assert!(names.contains(&used) || used == "node_problems", "the rules use {used}");
    }
    names
        .iter()
        .for_each(|name| assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}"));

    stack.proxies.clear();
    stack.add_proxy(&world, Proxy::BuiltIn);
    stack.tally("web", 9);
    stack.sidecar.wait_for_metrics(&[r#"serin_requests_total{app="web",version="v1"} 30"#]);
    stack.sidecar.restart(&world);
    wait_until("the old counts", || stack.sidecar.counts("web", "v1")[0] == 9);
    stack.sidecar.wait_for_metrics(&[r#"serin_requests_total{app="web",version="v1"} 0"#]);
}

#[test]
fn each_alert_rule_is_quiet_until_its_fault_and_then_names_it() {
    let world = world!();
    let [rules, cases] =
        ["alerts.yml", "alerts.test.yml"].map(|name| xtask::root().join("configs").join(name));
    Ran::of(world.command(Program::Promtool).args(["test", "rules"]).arg(&cases))
        .says(0, &["SUCCESS"]);
    let [rules, cases] = [rules, cases].map(|file| fs::read_to_string(file).unwrap());
    for name in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(cases.contains(&format!("alertname: {name}\n")), "{name} has no test");
    }
}

#[test]
fn labels_are_bounded() {
    let world = world!();
    let consul = Consul::start(&world);
    let keys = Vec::from_iter((0..4000).map(|number| format!("versions/v{number}/weight")));
    for batch in keys.chunks(64) {
        consul.set("web", &Vec::from_iter(batch.iter().map(|key| (key.as_str(), "0"))));
    }
    let text = Sidecar::start(&world, &consul, &[]).metrics();
    assert_eq!(text.matches("serin_requests_total{").count(), 2500);
    assert!(text.contains("serin_omitted_versions 1500\n"));
}
