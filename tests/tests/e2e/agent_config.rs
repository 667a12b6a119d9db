//! `--consul-config` and the gossip flags, as far as they go with no cluster.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use serin_tests::{Process, World, world};

const KEYS: [&str; 2] = ["AQEBAQEBAQEBAQEBAQEBAQ==", "AgICAgICAgICAgICAgICAg=="];
const AGENT_ID: &str = "0b1c2d3e-7d0a-4c57-9a53-0f6f3f1b7e11";

fn write(world: &World, name: &str, text: &str) -> PathBuf {
    let path = world.dir("agent").join(name);
    fs::write(&path, text).unwrap();
    path
}

/// A member on loopback, whose only join target refuses connections.
fn member(world: &World) -> Command {
    let mut command = world.serin();
    command.arg("run").env("STATE_DIRECTORY", world.dir("state"));
    for flag in ["--feed", "--admin", "--bind", "--join"] {
        command.args([flag, &world.address().to_string()]);
    }
    command
}

fn started(world: &World, command: &mut Command) -> Process {
    let mut process = Process::spawn(world, "serin", command);
    process.wait_for_log(&["started"]);
    process
}

#[track_caller]
fn assert_refused(world: &World, command: &mut Command, parts: &[&str]) {
    let mut process = Process::spawn(world, "serin", command);
    assert_eq!(process.wait_for_exit(), Some(2));
    let log = process.log();
    assert!(parts.iter().all(|part| log.contains(part)) && !log.contains("hunter2"), "{log}");
}

fn stored(folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(folder.join("gossip.json")).unwrap()).unwrap()
}

#[test]
fn a_file_that_serin_cannot_honour_is_refused() {
    let world = world!();
    for (name, text, parts) in [
        ("a.hcl", "ui = true\nserver = true", &["a.hcl, line 2", "server", "--consul-addr"][..]),
        (
            "a.hcl",
            "service { connect { sidecar_service {} } }",
            &["no mesh sidecar", "--consul-addr"],
        ),
        (
            "a.json",
            r#"{"checks": [{"ttl": "5s"}]}"#,
            &["a.json, line 1", "TTL", "--ignore-services"],
        ),
        ("a.json", "{\n\"encrypt\": \"hunter2\"}", &["a.json, line 2", "encrypt"]),
        ("a.hcl", "\n\nacl_token = hunter2", &["a.hcl, line 3"]),
        ("a.hcl", "advertise_addr = \"0.0.0.0\"", &["advertise_addr"]),
    ] {
        let file = write(&world, name, text);
        assert_refused(&world, member(&world).arg("--consul-config").arg(file), parts);
    }
    // `--join` would replace this target.
    let file = write(&world, "a.hcl", "retry_join = [\"provider=gce key=hunter2\"]");
    assert_refused(
        &world,
        world.serin().args(["run", "--consul-config"]).arg(file),
        &["retry_join", "gce"],
    );
}

#[test]
fn bad_flags_are_refused() {
    let world = world!();
    for (flags, cause) in [
        (["--consul-config", "missing.hcl"], "missing.hcl"),
        (["--encrypt-file", "missing.key"], "missing.key"),
        (["--file", "routes.json"], "cannot be used with"),
        (["--register", "edge"], "such as edge:8080"),
        (["--register", "edge:1,Edge:2"], "already has a service"),
        (["--datacenter", "east 1"], "--datacenter"),
        (["--join", "provider=gce key=hunter2"], "gce"),
    ] {
        assert_refused(&world, member(&world).args(flags), &[cause]);
    }
    assert_refused(&world, member(&world).env("SERIN_ENCRYPT", "hunter2"), &["SERIN_ENCRYPT"]);
    let unreachable = world.address().to_string();
    let mut command = world.serin();
    command.args(["plan", "--node", "a"]).env("CONSUL_HTTP_ADDR", unreachable);
    assert_refused(&world, &mut command, &["--join"]);
}

#[test]
fn the_example_runs_and_a_later_file_and_flags_override_it() {
    let world = world!();
    let text =
        "ui = true\nservice { name = \"web\" }\nleave_on_terminate = false\nnode_name = \"a\"";
    let (later, data) = (write(&world, "later.hcl", text), world.dir("data"));
    let mut command = member(&world);
    command.arg("--consul-config").arg(xtask::root().join("configs/consul-client.hcl"));
    command.arg("--consul-config").arg(later).arg("--data-dir").arg(&data);
    let mut process = started(&world, command.args(["--ignore-services", "--node", "b"]));

    process.wait_for_log(&["no use for", "keys: service, ui"]);
    process.wait_for_log(&["set ui, but serin serves no Consul DNS or HTTP API"]);
    process.wait_for_log(&["SIGINT will leave", "skip_leave_on_interrupt is false"]);
    process.wait_for_log(&["SIGTERM will stop without leaving", "leave_on_terminate is false"]);
    assert_eq!(stored(&data)["node_name"], "b");
    process.terminate();
    assert_eq!(process.wait_for_exit(), Some(0));
    assert!(process.log().contains("not leaving on SIGTERM, as leave_on_terminate is false"));
}

#[test]
fn the_agents_keyring_is_taken_over_and_its_id_only_with_its_name() {
    let world = world!();
    for (name, inherits_id) in [("agent", true), ("beside", false)] {
        let data = world.dir("agent-data");
        fs::create_dir(data.join("serf")).unwrap();
        fs::write(data.join("node-id"), AGENT_ID).unwrap();
        fs::write(data.join("serf/local.keyring"), json!(KEYS).to_string()).unwrap();
        let config = json!({"node_name": "agent", "data_dir": data, "encrypt": KEYS[1]});
        let file = write(&world, "a.json", &config.to_string());
        let _process =
            started(&world, member(&world).args(["--node", name, "--consul-config"]).arg(file));

        let stored = stored(&data.join("serin"));
        assert_eq!(stored["keys"], json!(KEYS));
        assert_eq!(stored["node_id"] == AGENT_ID, inherits_id);
    }
}

#[test]
fn a_member_with_no_data_folder_uses_the_state_folder() {
    let world = world!();
    for (variable, folder) in
        [("STATE_DIRECTORY", ""), ("XDG_STATE_HOME", ""), ("HOME", ".local/state")]
    {
        let base = world.dir("base");
        let mut command = member(&world);
        command.env_remove("STATE_DIRECTORY").env_remove("XDG_STATE_HOME").env(variable, &base);
        let _process = started(&world, command.args(["--node", "a", "--datacenter", "East"]));
        assert_eq!(stored(&base.join(folder).join("serin/east-a"))["datacenter"], "east");
    }
}
