//! `serin demo`.

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use serin_tests::{Consul, Process, Signal, World, wait_until, world};
use xtask::command::output;

/// The demo with nothing in its environment but where to put its files.
fn demo(world: &World, temporary: &Path, args: &[&str]) -> Command {
    let mut command = world.serin();
    command.env_clear().env("PATH", "").env("TMPDIR", temporary).arg("demo").args(args);
    command
}

/// A demo that has printed `text`, and runs on while the test acts.
fn run_until(world: &World, mut command: Command, text: &str) -> Process {
    let mut demo = Process::spawn(world, "demo", &mut command);
    demo.wait_for_log(&[text]);
    demo
}

/// Presses Ctrl-C, and returns the exit code.
fn interrupt(demo: &mut Process) -> Option<i32> {
    demo.signal(Signal::INT);
    demo.wait_for_exit()
}

/// Runs the commands that `--keep` has printed.
fn try_commands(log: &str) {
    let invitation = log.split_once("Still serving").unwrap().1.lines();
    let commands: Vec<_> =
        invitation.filter(|line| line.starts_with("  ") && !line.contains('#')).collect();
    let [one, hundred, switch, again, routes] = commands[..] else { panic!("{log}") };
    assert!(["v1", "v2"].contains(&shell(one).trim()));
    assert_eq!(shell(hundred).lines().count(), 2);
    shell(switch);
    wait_until("v2 to be disabled", || shell(again).trim() == "100 v1");
    assert!(serde_json::from_str::<Value>(&shell(routes)).unwrap()["apps"].is_object());
}

fn shell(line: &str) -> String {
    let consul = xtask::programs::Program::Consul.path().unwrap();
    let path = format!("{}:{}", consul.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    output(shell.env_clear().env("PATH", path).stdin(Stdio::null()).args(["-c", line])).unwrap()
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}

fn assert_walked(log: &str) {
    let step = |line: &str| {
        let words: Vec<_> = line.strip_prefix("weight")?.split_whitespace().collect();
        Some((words[0].parse::<f64>().unwrap(), words[2].parse::<f64>().unwrap()))
    };
    let steps: Vec<_> = log.lines().filter_map(step).collect();
    assert_eq!((steps.len(), steps[0], steps[6]), (7, (0.0, 0.0), (100.0, 100.0)), "{log}");
    assert!(steps.iter().all(|(weight, measured)| (weight - measured).abs() < 20.0), "{log}");
    assert_eq!(log.matches(" 0 failed, applied in ").count(), 6, "{log}");
    assert!(log.contains(" 0 failed, 0 users sent back") && !log.contains('\x1b'), "{log}");
    assert!(log.contains("Caught and rolled back"), "{log}");
    assert!(log.contains("v1 serves by fallback"), "{log}");
}

fn assert_passed(output: &Output) {
    assert!(output.status.success(), "{output:?}");
    assert_walked(&String::from_utf8_lossy(&output.stdout));
}

#[test]
fn it_needs_nothing_on_the_machine() {
    assert_passed(
        &world!().serin().env_clear().env("PATH", "").args(["demo", "--pace=0s"]).output().unwrap(),
    );
}

#[test]
fn keep_prints_commands_that_work_and_no_variable_leads_it_to_consul() {
    let world = world!();
    let (temporary, nobody) = (world.dir("it's here"), world.address().to_string());
    let mut command = demo(&world, &temporary, &["--pace=0s", "--keep"]);
    command.env("CONSUL_HTTP_ADDR", &nobody).env("SERIN_CONSUL_ADDR", &nobody);
    let mut demo = run_until(&world, command, "Ctrl-C");
    try_commands(&demo.log());
    assert_eq!(interrupt(&mut demo), Some(0));
    assert!(is_empty(&temporary));
}

#[test]
fn a_failed_request_fails_it_and_ctrl_c_cleans_up() {
    let world = world!();
    let temporary = world.dir("tmp");
    let mut demo = run_until(&world, demo(&world, &temporary, &["--pace=1h"]), "users keep");
    let log = demo.log();
    let value = |name| log.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
    fs::write(value("  routes"), "{}").unwrap();
    // The demo's own users call more often than this does, so they are refused too.
    let status = format!("curl -so /dev/null -w '%{{http_code}}' {}", value("  proxy"));
    (0..20).for_each(|_| wait_until("a refusal", || shell(&status) == "404"));
    assert_eq!(interrupt(&mut demo), Some(1), "{}", demo.log());
    assert!(demo.log().contains("of the requests failed; the first: 404"), "{}", demo.log());
    assert!(is_empty(&temporary));
}

#[test]
fn it_goes_through_consul_and_leaves_it_as_it_was() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "shop", &[("v1", 1)]);
    let state = || json!([consul.get("/v1/kv/?recurse"), consul.get("/v1/catalog/service/shop")]);
    let before = state();

    let args = ["--pace=0s", "--keep", "--consul-addr", &consul.url()];
    let mut demo = run_until(&world, demo(&world, &world.dir("tmp"), &args), "Ctrl-C");
    assert_walked(&demo.log());
    try_commands(&demo.log());
    assert_eq!(interrupt(&mut demo), Some(0), "{}", demo.log());
    assert_eq!(state(), before);
    for list in ["/v1/catalog/nodes", "/v1/catalog/services"] {
        assert!(!consul.get(list).to_string().contains("serin-demo"));
    }
}

#[test]
fn a_consul_that_denies_writes_is_explained() {
    let world = world!();
    let consul = Consul::start_with_acls(&world);
    let output =
        demo(&world, &world.dir("tmp"), &["--consul-addr", &consul.url()]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("key:write"), "{output:?}");
}
