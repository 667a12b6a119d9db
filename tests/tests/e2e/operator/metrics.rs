//! `/metrics`, and the alert rules.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};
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
        (fs::read_to_string(rules).unwrap(), include_str!("../../../../docs/operations.md"));
    let names = Vec::from_iter(
        text.lines().filter_map(|line| line.strip_prefix("# TYPE serin_")?.split(' ').next()),
    );
    for used in rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter_map(|word| word.strip_prefix("serin_"))
    {
        assert!(names.contains(&used), "the rules use {used}");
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
fn the_alert_rules_name_the_app_and_the_cause_of_refusals() {
    let world = world!();
    let alert = |name, summary: &str, labels: Value| json!({"eval_time": "10m", "alertname": name, "exp_alerts": [{"exp_labels": labels, "exp_annotations": {"summary": summary}}]});
    let cases = json!({"rule_files": [xtask::root().join("configs/alerts.yml")], "tests": [{
        "interval": "30s",
        "input_series": [
            {"series": r#"serin_unserved_info{app="web",reason="no_weight",cause="why"}"#, "values": "1x20"},
            {"series": r#"serin_unserved_info{app="old",reason="disabled",cause="meant"}"#, "values": "1x20"},
            {"series": r#"serin_refused_total{reason="no_map"}"#, "values": "0+1x20"},
            {"series": r#"serin_refused_total{app="old",reason="disabled"}"#, "values": "0+90x20"},
        ],
        "alert_rule_test": [
            alert("SerinAppUnserved", "Requests for web get 503: why.", json!({"app": "web", "reason": "no_weight", "cause": "why", "severity": "page"})),
            alert("SerinRefusingRequests", "Proxies refuse requests for any app: no_map.", json!({"reason": "no_map", "severity": "page"})),
            alert("SerinRefusingUnroutedRequests", "Proxies refuse over one request a second for old: disabled.", json!({"app": "old", "reason": "disabled", "severity": "ticket"})),
        ],
    }]});
    let file = world.dir("alerts").join("cases.yml");
    fs::write(&file, cases.to_string()).unwrap();
    Ran::of(world.command(Program::Promtool).args(["test", "rules"]).arg(file))
        .says(0, &["SUCCESS"]);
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
