//! What the release has stored opens whole.

use std::fs;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use serin_tests::{
    Cluster, Consul, Instance, Plan, Process, Proxy, Ran, Security, Sidecar, Stack, Status, World,
    released, wait_for, world,
};

fn fixture(name: &str) -> Value {
    serde_json::from_slice(&released::read(name)).unwrap()
}

/// Asserts that `today` has all that `released` has. JSON may gain fields.
#[track_caller]
fn assert_includes(today: &Value, released: &Value, path: &str) {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => {
            for (name, value) in released {
                let path = format!("{path}/{name}");
                let own = today.get(name).unwrap_or_else(|| panic!("{path} is missing"));
                assert_includes(own, value, &path);
            }
        }
        (Value::Array(today), Value::Array(released)) if today.len() == released.len() => {
            for (index, (own, value)) in today.iter().zip(released).enumerate() {
                assert_includes(own, value, &format!("{path}/{index}"));
            }
        }
        _ => assert_eq!(today, released, "at {path}"),
    }
}

#[test]
fn its_saved_routes_are_served_as_it_served_them() {
    let world = world!();
    let data_dir = world.dir("data");
    fs::copy(released::path("routes.json"), data_dir.join("routes.json")).unwrap();
    let absent_consul = world.address().to_string();
    let mut sidecar =
        Sidecar::spawn_without_data_dir(&world, &world.address().to_string(), |command| {
            command.args(["--consul-addr", &absent_consul, "--data-dir"]).arg(&data_dir);
        });
    sidecar.wait_until_ready();
    assert_includes(&sidecar.routes().0, &fixture("routes-served.json"), "routes");
}

#[test]
fn its_gossip_state_gives_the_node_id_the_keys_and_the_peers() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::ENCRYPTED);
    let (stored, data_dir) = (fixture("gossip.json"), world.dir("data"));
    let text = String::from_utf8(released::read("gossip.json")).unwrap();
    let peer = stored["peers"][0].as_str().unwrap();
    let text = text.replace(peer, &cluster.server().gossip.to_string());
    fs::write(data_dir.join("gossip.json"), text).unwrap();

    // The sidecar is given no key, and an address to join where nothing listens.
    let name = stored["node_name"].as_str().unwrap();
    let [join, bind, feed] = [(); 3].map(|()| world.address().to_string());
    let sidecar = Sidecar::spawn_without_data_dir(&world, &feed, |command| {
        command.args(["--join", &join, "--bind", &bind, "--node", name]);
        command.arg("--data-dir").arg(&data_dir);
    });
    let _sidecar = cluster.wait_until_joined(name, sidecar);

    let member = cluster.server().wait_for_member(name, Status::Alive);
    assert_eq!(member["Tags"]["id"], stored["node_id"]);
    let keyring = cluster.server().cli(&["keyring", "-list"]);
    for (index, members) in [(0, "[2/2]"), (1, "[1/2]")] {
        let key = stored["keys"][index].as_str().unwrap();
        assert!(keyring.contains(&format!("{key} {members}")), "{keyring}");
    }
}

/// Starts a Consul with the keys that the release left in the middle of a rollout of `web`.
fn consul_in_mid_rollout(world: &World) -> Consul {
    let consul = Consul::start(world);
    consul.cli(&["kv", "import", &format!("@{}", released::path("consul-keys.json").display())]);
    for version in ["v1", "v2"] {
        consul.register(&Instance::new("web", version, world.backend(version)));
    }
    consul
}

/// Consul deletes reports and locks when their sessions end, but an import has no sessions.
fn end_the_released_sessions(consul: &Consul) {
    consul.cli(&["kv", "delete", "-recurse", "serin/fleet/"]);
    consul.cli(&["kv", "delete", "serin/rollouts/web/lock"]);
}

fn rollout_status(world: &World, consul: &Consul) -> Value {
    Ran::of(&mut consul.serin(world, &["rollout", "status", "web", "--json"])).json()
}

#[test]
fn its_rollout_is_taken_over_and_promoted() {
    let world = world!();
    let consul = consul_in_mid_rollout(&world);
    let before = fixture("rollout-status.json");
    assert_includes(&rollout_status(&world, &consul), &before, "status");
    end_the_released_sessions(&consul);

    let stack = Stack::start(&world, &consul, Proxy::BuiltIn);
    assert_eq!(stack.serving("web"), ["v1", "v2"]);
    let load = stack.load("web");
    let mut resume = consul.serin(&world, &["rollout", "resume", "web"]);
    let mut controller = Process::spawn(&world, "rollout", &mut resume);
    assert_eq!(controller.wait_for_exit(), Some(0), "{}", controller.log());
    assert_eq!(stack.serving("web"), ["v2"]);
    load.finish_among(&["v1", "v2"]);

    let (before, after) = (&before["rollouts"][0], &rollout_status(&world, &consul)["rollouts"][0]);
    assert_eq!((&after["id"], after["phase"].as_str()), (&before["id"], Some("promoted")));
    for index in 0..2 {
        assert_includes(&after["events"][index], &before["events"][index], "event");
    }
    let events = after["events"].as_array().unwrap().iter();
    let mut steps = Vec::from_iter(events.map(|event| event["percent"].as_f64().unwrap()));
    steps.dedup();
    assert_eq!(steps, [20.0, 50.0, 100.0]);
}

#[test]
fn its_rollout_is_rolled_back_to_the_weights_that_it_recorded() {
    let world = world!();
    let consul = consul_in_mid_rollout(&world);
    end_the_released_sessions(&consul);
    let stack = Stack::start(&world, &consul, Proxy::BuiltIn);
    wait_for("the sidecar's report", || consul.try_get("/v1/kv/serin/fleet/?recurse"));

    Ran::of(&mut consul.serin(&world, &["rollout", "abort", "web"])).says(0, &["rolled back"]);
    let routes = Plan::of(&world, &consul).routes;
    assert_eq!(["v1", "v2"].map(|id| routes.weight("web", id)), [Some(7.0), Some(0.0)]);
    stack.wait_until_serving("web", &["v1"]);
}

#[test]
fn its_sidecars_report_is_shown_whole() {
    let keys = fixture("consul-keys.json");
    let is_report = |entry: &&Value| {
        let id = entry["key"].as_str().unwrap().strip_prefix("serin/fleet/");
        id.is_some_and(|id| !id.contains('/'))
    };
    let entry = keys.as_array().unwrap().iter().find(is_report).unwrap();
    let text = BASE64_STANDARD.decode(entry["value"].as_str().unwrap()).unwrap();
    let report: Value = serde_json::from_slice(&text).unwrap();

    let world = world!();
    let consul = consul_in_mid_rollout(&world);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let shown = wait_for("both sidecars' reports", || {
        let mut fleet = sidecar.get("/v1/fleet").json()?;
        let sidecars = fleet["sidecars"].as_array_mut().unwrap();
        ensure!(sidecars.len() == 2, "{sidecars:?}");
        Ok(sidecars.iter_mut().find(|it| it["name"] == report["name"]).map(Value::take))
    });
    let shown = shown.expect("the released sidecar is not listed");
    assert_includes(&shown, &report, "report");
    assert!(!shown["disagreements"].to_string().contains("cannot be read"), "{shown}");
}
