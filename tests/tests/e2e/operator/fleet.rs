//! The sidecars' reports, and what waits on them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use serde_json::Value;
use serin_tests::{
    Cluster, Consul, Instance, Proxy, READ_ONLY, Ran, Security, Sidecar, Signal, Stack, World,
    wait_for, wait_within, world,
};

use super::set;

const FLEET: &str = include_str!("../../../../configs/acl/fleet.hcl");
const OPERATOR: &str = include_str!("../../../../configs/acl/operator.hcl");

/// As [`keys`], without the traces that outlast a report.
fn reports(consul: &Consul) -> BTreeMap<String, Value> {
    keys(consul).into_iter().filter(|(key, _)| !key.contains("/seen/")).collect()
}

/// The index of the last write to each key of the fleet.
fn keys(consul: &Consul) -> BTreeMap<String, Value> {
    let entries = consul.try_get("/v1/kv/serin/fleet/?recurse").unwrap_or_default();
    let entries = entries.as_array().into_iter().flatten();
    entries.map(|entry| (entry["Key"].to_string(), entry["ModifyIndex"].clone())).collect()
}

fn wait_until_all_agree(world: &World, sidecar: &Sidecar, count: usize) {
    wait_for("the fleet to agree", || {
        let fleet = sidecar.get("/v1/fleet").json()?;
        let all = fleet["sidecars"].as_array().unwrap();
        let agrees =
            |it: &Value| it["disagreements"] == Value::Array(Vec::new()) && it["workers"] != 0;
        ensure!(all.len() == count && all.iter().all(agrees), "{fleet}");
        Ok(())
    });
    sidecar.ask(world, &["status", "--fleet"]).says(0, &["none differs"]);
}

#[test]
fn traffic_follows_as_soon_as_wait_returns_and_a_frozen_proxy_is_named() {
    let world = world!();
    let mut cluster = Cluster::start(&world, 1, Security::FULL);
    let token = cluster.server().token("sidecar", &format!("{READ_ONLY}{FLEET}"));
    cluster.token = Some(token.clone());
    let consul = cluster.server();
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let over_http = || {
        Sidecar::spawn(&world, &world.address().to_string(), |command| {
            command.args(["--consul-addr", &consul.url()]).env("CONSUL_HTTP_TOKEN", &token);
        })
    };
    let stacks = [
        Stack::around(&world, cluster.sidecar("member"), Proxy::Envoy),
        Stack::around(&world, over_http(), Proxy::Nginx),
        Stack::around(&world, over_http(), Proxy::BuiltIn),
    ];
    wait_until_all_agree(&world, &stacks[0].sidecar, 3);
    let operator = consul.token("operator", OPERATOR);
    let set = |args: &[&str]| {
        Ran::of(
            consul
                .serin(&world, &[&["set", "web", "--wait"], args].concat())
                .env("CONSUL_HTTP_TOKEN", &operator),
        )
    };

    for [weights @ .., serving] in [["v1=0", "v2=1", "v2"], ["v1=1", "v2=0", "v1"]].repeat(4) {
        set(&weights).says(0, &["Live on 7 proxy workers of 3 sidecars"]);
        for stack in &stacks {
            // Each on a connection of its own, to reach every worker.
            (0..10).for_each(|_| {
                assert_eq!(Vec::from_iter(stack.tally("web", 1).into_keys()), [serving])
            });
        }
    }

    stacks[0].proxy().process.signal(Signal::STOP);
    let ran = set(&["v1=0", "v2=1", "--timeout", "3s"]);
    ran.says(1, &["the change is in Consul", "member: 3 proxy workers behind: envoy-"]);
    assert_eq!(ran.err.lines().count(), 2, "{ran:?}");
    stacks[1]
        .sidecar
        .ask(&world, &["status", "--fleet"])
        .says(0, &["1 of 3 sidecars out of step", "envoy-"]);
    stacks[0].sidecar.ask(&world, &["status"]).says(0, &["behind", "1 alive", "server-1"]);
    stacks[0].proxy().process.signal(Signal::CONT);
    set(&["v1=0", "v2=1"]).says(0, &["Live on 7"]);
    assert_eq!(stacks[0].serving("web"), ["v2"]);
}

#[test]
fn a_report_ignores_health_is_written_at_a_bounded_rate_and_goes_with_its_sidecar() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let mut stack = Stack::start(&world, &consul, Proxy::BuiltIn);
    wait_until_all_agree(&world, &stack.sidecar, 1);

    let (before, flapping) = (keys(&consul), Instance::new("web", "v1", world.backend("v1")));
    consul.register(&flapping);
    for (status, instances) in [("critical", 1), ("passing", 2)].repeat(100) {
        consul.set_health(&flapping, status);
        stack.wait_until_live(|routes| routes.instances("web", "v1").len() == instances);
    }
    assert_eq!(keys(&consul), before);

    let (started, mut seen) = (std::time::Instant::now(), vec![before]);
    for weight in 2..200 {
        stack.shift(&consul, "web", &[("v1", weight)]);
        seen.push(keys(&consul));
    }
    seen.dedup();
    assert!(
        seen.len() as f64 <= 2.0 * started.elapsed().as_secs_f64() + 2.0,
        "{} writes",
        seen.len()
    );

    consul.cli(&["kv", "delete", "-recurse", "serin/"]);
    wait_until_all_agree(&world, &stack.sidecar, 1);

    stack.sidecar.process.terminate();
    assert_eq!(stack.sidecar.process.wait_for_exit(), Some(0));
    assert_eq!(keys(&consul), BTreeMap::new());
    set(&world, &consul, &["web", "v1=1", "--wait"]).says(1, &["no sidecar"]);

    stack.sidecar.restart(&world);
    wait_until_all_agree(&world, &stack.sidecar, 1);
    stack.sidecar.process.kill();
    set(&world, &consul, &["web", "v1=2", "--wait", "--timeout", "1s"])
        .says(1, &["has not read the latest keys"]);
    wait_within(Duration::from_secs(21), "the report to go", || {
        ensure!(reports(&consul).is_empty());
        Ok(())
    });
}

#[test]
fn a_sidecar_that_vanishes_fails_the_wait_until_it_returns_or_is_forgotten() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 1)]);
    let mut stack = Stack::start(&world, &consul, Proxy::Envoy);
    wait_until_all_agree(&world, &stack.sidecar, 1);
    let name = stack.sidecar.status()["fleet"]["name"].as_str().unwrap().to_owned();
    let vanish = |stack: &Stack| {
        stack.sidecar.process.signal(Signal::STOP);
        // Consul would end the session by itself, within 20 s.
        for session in consul.get("/v1/session/list").as_array().unwrap() {
            if session["Name"] == format!("serin {name}") {
                consul.put(
                    &format!("/v1/session/destroy/{}", session["ID"].as_str().unwrap()),
                    Value::Null,
                );
            }
        }
    };
    let without_proxies = Sidecar::start(&world, &consul, &[]);
    let disable =
        |timeout| set(&world, &consul, &["web", "--disable", "v2", "--wait", "--timeout", timeout]);

    vanish(&stack);
    disable("2s").says(1, &[&format!("{name}: it stopped reporting without a clean stop")]);
    without_proxies
        .ask(&world, &["status", "--fleet"])
        .says(0, &[&name, "vanished", "out of step"]);
    assert_eq!(stack.serving("web"), ["v1", "v2"]);
    stack.sidecar.process.signal(Signal::CONT);
    disable("60s").says(0, &["Live on 3 proxy workers of 2 sidecars"]);
    assert_eq!(stack.serving("web"), ["v1"]);

    vanish(&stack);
    stack.sidecar.process.kill();
    let refusal = disable("1s").err;
    let advice = refusal.split('`').find_map(|part| part.strip_prefix("consul ")).unwrap();
    consul.cli(&Vec::from_iter(advice.split(' ')));
    disable("60s").says(0, &["No proxy has confirmed the change. It has reached 1 sidecar."]);
}

#[test]
fn a_token_that_may_not_report_still_routes_and_says_so() {
    let world = world!();
    let consul = Consul::start_for(&world, Proxy::EnvoyByGossip);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let mut sidecar = Sidecar::start(&world, &consul, &[]);
    sidecar.process.wait_for_log(&["may not report", "session:write"]);
    sidecar.ask(&world, &["status"]).says(0, &["live:", "not reporting", "session:write"]);
}

#[test]
fn a_hold_fails_the_wait_and_is_accepted_everywhere() {
    let world = world!();
    let consul = Consul::start(&world);
    for app in ["web", "shop"] {
        consul.deploy(&world, app, &[("v1", 1)]);
    }
    let stacks = [(); 2].map(|()| Stack::start(&world, &consul, Proxy::BuiltIn));
    let _elsewhere = Stack::start_with(&world, &consul, Proxy::BuiltIn, &["--apps", "other"]);
    wait_until_all_agree(&world, &stacks[0].sidecar, 3);

    for app in ["web", "shop"] {
        set(&world, &consul, &[app, "v1=0", "v2=1", "--force", "--wait", "--timeout", "2s"])
            .says(1, &["it holds"]);
    }
    let fleet = stacks[0].sidecar.ask(&world, &["status", "--fleet", "--json"]).json();
    let holding =
        fleet["sidecars"].as_array().unwrap().iter().filter(|it| it["unapplied"]["web"] == "held");
    assert_eq!(holding.count(), 2, "{fleet}");

    stacks[0]
        .sidecar
        .ask(&world, &["accept", "web", "--fleet"])
        .says(0, &["None of 3 sidecars holds web"]);
    stacks.iter().for_each(|stack| assert_eq!(stack.sidecar.held(), ["shop"]));
    stacks[1].sidecar.ask(&world, &["accept", "--fleet"]).says(0, &["shop"]);
    stacks.iter().for_each(|stack| assert!(stack.sidecar.held().is_empty()));
    assert_eq!(reports(&consul).len(), 3);
}
