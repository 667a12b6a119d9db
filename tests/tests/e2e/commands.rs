//! The commands around `serin run`.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use serin_tests::{Consul, Plan, Ran, Request, RunningProxy, Sidecar, wait_until, world};
use xtask::command::output;

#[test]
fn the_checked_in_filter_is_current() {
    xtask::filter::check().unwrap();
}

#[test]
fn filter_writes_the_checked_in_module() {
    let world = world!();
    let file = world.dir("out").join("filter.wasm");
    output(world.serin().args(["filter", "--out"]).arg(&file)).unwrap();
    let written = fs::read(file).unwrap();
    assert!(written.starts_with(b"\0asm"));
    assert!(written == fs::read(xtask::root().join(xtask::filter::MODULE)).unwrap());
}

/// The one test that runs the embedded filter.
#[test]
fn init_envoy_runs_as_it_is_from_any_folder_and_opens_one_port() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let (dir, listen) = (world.dir("init"), world.address());
    let args = [
        "init",
        "envoy",
        "--listen",
        &listen.to_string(),
        "--feed",
        &sidecar.feed,
        "--out",
        "my envoy",
    ];
    output(world.serin().current_dir(&dir).args(args)).unwrap();

    let envoy = RunningProxy::envoy(&world, &dir.join("my envoy/envoy.yaml"), listen);
    sidecar.wait_for_filters(envoy.filters);
    assert_eq!(envoy.client().backend(Request::to("web")), "v1");
    assert_eq!(envoy.process.listening(), BTreeSet::from([listen]));
}

#[test]
fn plan_shows_what_is_served() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 90), ("v2", 10)]);
    consul.set("web", &[("versions/v2/groups", "alice,~^beta"), ("hosts", "example.com")]);
    consul.set_weights("empty", &[("v1", 1)]);

    let plan = Plan::of(&world, &consul);
    assert_eq!(plan.exit_code, Some(0));
    assert_eq!(plan.routes, Sidecar::start(&world, &consul, &[]).routes());
    let text = output(world.serin().args(["plan", "--consul-addr", &consul.url()])).unwrap();
    assert!(["web", "v1", "v2", "empty"].iter().all(|word| text.contains(word)), "{text}");
}

#[test]
fn plan_says_why_nothing_is_routed() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.set_weights("web", &[("v1", 1)]);
    let admin = format!("--admin={}", world.address());
    let plan = |flag| Ran::of(&mut consul.serin(&world, &["plan", &admin, flag]));
    plan("--prefix=other/").says(0, &[r#"no keys under "other/""#]);
    plan("--apps=WEB").says(0, &["matches --apps"]);
}

#[test]
fn plan_compares_only_the_apps_that_both_sides_route() {
    let world = world!();
    let consul = Consul::start(&world);
    ["web", "shop", "api"].iter().for_each(|app| consul.deploy(&world, app, &[("v1", 1)]));
    let sidecar = Sidecar::start(&world, &consul, &["--apps=web,s*"]);
    wait_until("its report", || {
        sidecar.get("/v1/fleet").json().is_ok_and(|fleet| fleet["sidecars"][0].is_object())
    });
    let plan = |flag| sidecar.ask(&world, &["plan", "--consul-addr", &consul.url(), flag]);
    for flag in ["--apps=web", "--apps=a*,shop", "--allow-warning"] {
        plan(flag).says(0, &["serves exactly this, within its --apps web,s*."]);
    }

    let other = plan("--prefix=other/");
    other.says(0, &["differs", "shop: only in the sidecar", "web: only in the sidecar"]);
}

#[test]
fn exit_codes_tell_failure_from_bad_usage() {
    let world = world!();
    let unreachable = format!("http://{}", world.address());
    for (extra, code) in [("--json", 1), ("--no-such-flag", 2)] {
        let output =
            world.serin().args(["plan", "--consul-addr", &unreachable, extra]).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        assert!(!output.stderr.is_empty());
    }
}

#[test]
fn health_tells_running_from_ready() {
    let world = world!();
    let later = world.address();
    let mut sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        command.args(["--consul-addr", &later.to_string()]);
    });
    sidecar.ask(&world, &["health", "--live"]).says(0, &["live"]);
    sidecar.ask(&world, &["health"]).says(1, &["503"]);

    let _consul = Consul::start_with(&world, later, json!({}));
    sidecar.wait_until_ready();
    sidecar.ask(&world, &["health"]).says(0, &["ready"]);
    sidecar.process.kill();
    sidecar.ask(&world, &["health", "--live"]).says(1, &[&sidecar.admin.to_string()]);
}

#[test]
fn logs_can_be_json() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.set("web", &[("versions/v1/weight", "ten")]);
    let mut sidecar = Sidecar::start(&world, &consul, &["--log-format", "json"]);
    sidecar.process.wait_for_log(&["versions/v1/weight"]);
    sidecar.process.kill();
    for line in sidecar.process.log().lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|line| line.is_object()), "{line}");
    }
}

#[test]
fn run_creates_its_data_folder() {
    let world = world!();
    let consul = Consul::start(&world);
    let data_dir = world.dir("sidecar").join("data");
    Sidecar::spawn_without_data_dir(&world, &world.address().to_string(), |command| {
        command.args(["--consul-addr", &consul.url(), "--data-dir"]).arg(&data_dir);
    })
    .wait_until_ready();
    assert!(data_dir.is_dir());
}
