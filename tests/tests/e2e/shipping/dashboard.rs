//! The Grafana dashboard's queries, against a real Prometheus that scrapes a sidecar.

use anyhow::ensure;
use serde_json::Value;
use serin_tests::{Consul, Process, Prometheus, Proxy, Request, Stack, wait_for, world};

use super::read;

#[test]
fn every_query_finds_a_number() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0), ("dark", 0)]);
    consul.set("web", &[("versions/dark/mirror", "50%")]);
    let (stack, address) = (Stack::start(&world, &consul, Proxy::BuiltIn), world.address());
    let (_prometheus, _load) =
        (Prometheus::start(&world, address, &stack.sidecar), stack.load("web"));
    stack.client().send(Request::to("unknown")).assert_refused(404);
    Prometheus::wait_for_a_sample(address, "serin_ready");
    let release = ["release", "web", "v2", "--steps", "50,100", "--step-time", "1h"];
    let _release = Process::spawn(&world, "release", &mut consul.serin(&world, &release));

    let dashboard: Value = serde_json::from_str(&read("configs/grafana.json")).unwrap();
    let all = |list: &Value| list.as_array().unwrap().clone();
    let targets = all(&dashboard["panels"]).into_iter().flat_map(|panel| all(&panel["targets"]));
    let variables =
        all(&dashboard["templating"]["list"]).into_iter().filter(|it| it["type"] == "query");
    let variables = variables.map(|variable| {
        let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (metric, label) = arguments.trim_end_matches(')').split_once(", ").unwrap();
        format!("{metric}{{{label}!=''}}")
    });
    let queries =
        Vec::from_iter(targets.map(|it| it["expr"].as_str().unwrap().to_owned()).chain(variables));
    assert!(queries.len() > 20, "{queries:?}");
    for query in queries {
        let query = query
            .replace("$instance", &stack.sidecar.admin.to_string())
            .replace("$app", "web")
            .replace("$__rate_interval", "5m");
        wait_for(&query, || {
            let samples = Prometheus::query(address, &query)?;
            ensure!(samples.iter().any(|sample| sample["value"][1] != "NaN"), "{samples:?}");
            Ok(())
        });
    }
}
