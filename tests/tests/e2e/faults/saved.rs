//! Starting from the saved routes.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use serin_tests::{
    Cluster, Consul, GOSSIP_KEY, Instance, Proxy, Security, Sidecar, Signal, Stack,
    on_both_sources, wait_for, wait_until, wait_within, world,
};

use super::holds::{deploy, remove};

const SAVED: &str = "the saved routes";

on_both_sources!(
    they_serve_with_holds_and_last_good_rules_until_consul_answers,
    a_restart_into_an_empty_cluster_is_held,
    a_proxy_keeps_a_map_that_is_later_than_the_saved_one,
);

/// Gives `app` a new salt and returns the file that has it, and so all that went before.
#[track_caller]
fn save(sidecar: &Sidecar, consul: &Consul, app: &str, salt: &str) -> String {
    consul.set(app, &[("hashSalt", salt)]);
    sidecar.wait_for_routes(|routes| routes.0["apps"][app]["hash_salt"] == salt);
    wait_within(Duration::from_secs(1), "the routes to be saved", || {
        let text = fs::read_to_string(sidecar.saved_routes())?;
        ensure!(text.contains(salt), "{text}");
        Ok(text)
    })
}

fn they_serve_with_holds_and_last_good_rules_until_consul_answers(kind: Proxy) {
    const BAD_KEY: &str = "versions/v2/weight";
    let world = world!();
    let mut consul = Consul::start_for(&world, kind);
    for app in ["web", "rejected"] {
        consul.deploy(&world, app, &[("v1", 1), ("v2", 0)]);
    }
    let held = deploy(&world, &consul, "held", ["a", "b"]);
    let mut stack = Stack::start(&world, &consul, kind);
    held.iter().for_each(|instance| consul.set_health(instance, "critical"));
    consul.set("rejected", &[("versions/v2/groups", "default"), (BAD_KEY, "ten")]);
    stack.wait_for_holds(&["held"]);
    save(&stack.sidecar, &consul, "web", "pepper");
    let assert_serves = |stack: &Stack, web: &str| {
        assert_eq!(stack.serving("web"), [web]);
        assert_eq!(stack.serving("rejected"), ["v1"]);
        assert_eq!(stack.serving("held"), ["a", "b"]);
        assert_eq!(stack.sidecar.held(), ["held"]);
    };

    // The proxy is new too, so all that it knows comes from the file. Consul is silent.
    stack.proxies.clear();
    stack.sidecar.process.kill();
    consul.set_weights("web", &[("v1", 0), ("v2", 1)]);
    consul.process.signal(Signal::STOP);
    stack.sidecar.restart(&world);
    stack.sidecar.wait_until_stale(SAVED);
    stack.add_proxy(&world, kind);
    let loads = [stack.load("held"), stack.load("rejected")];
    assert_serves(&stack, "v1");

    consul.process.signal(Signal::CONT);
    stack.sidecar.wait_until_fresh();
    stack.wait_until_live(|routes| routes.weight("web", "v2") == Some(1.0));
    assert_serves(&stack, "v2");
    assert!(stack.sidecar.routes().rejects("rejected", BAD_KEY));

    // Now Consul refuses.
    save(&stack.sidecar, &consul, "web", "nutmeg");
    consul.process.kill();
    stack.sidecar.restart(&world);
    stack.sidecar.wait_until_stale(SAVED);
    stack.wait_until_live(|_| true);
    assert_serves(&stack, "v2");
    let [held, rejected] = loads;
    held.finish_among(&["a", "b"]);
    rejected.finish_among(&["v1"]);
}

fn a_restart_into_an_empty_cluster_is_held(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let instances = deploy(&world, &consul, "web", ["a", "b"]);
    let mut stack = Stack::start(&world, &consul, kind);
    let load = stack.load("web");
    save(&stack.sidecar, &consul, "web", "pepper");

    stack.sidecar.process.kill();
    remove(&consul, &["web"]);
    instances.iter().for_each(|instance| consul.deregister(instance));
    stack.sidecar.restart(&world);
    stack.sidecar.wait_until_fresh();
    stack.wait_for_holds(&["web"]);
    assert_eq!(stack.serving("web"), ["a", "b"]);

    // Keys come back before instances do.
    consul.set_weights("web", &[("v1", 2)]);
    stack.wait_until_live(|routes| routes.0["apps"]["web"]["held"]["kind"] == "collapse");
    assert_eq!(stack.serving("web"), ["a", "b"]);
    consul.register(&Instance::new("web", "v1", world.backend("new")));
    stack.wait_for_holds(&[]);
    assert_eq!(stack.serving("web"), ["new"]);
    load.finish_among(&["a", "b", "new"]);
}

fn a_proxy_keeps_a_map_that_is_later_than_the_saved_one(kind: Proxy) {
    let world = world!();
    let mut consul = Consul::start_for(&world, kind);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let mut stack = Stack::start(&world, &consul, kind);
    let earlier = save(&stack.sidecar, &consul, "web", "pepper");
    stack.shift(&consul, "web", &[("v1", 0), ("v2", 1)]);
    let load = stack.load("web");

    stack.sidecar.process.kill();
    consul.process.kill();
    fs::write(stack.sidecar.saved_routes(), earlier).unwrap();
    stack.sidecar.restart(&world);
    wait_until("the sidecar to take the later map over", || {
        stack.sidecar.routes().weight("web", "v2") == Some(1.0)
    });
    wait_until("every filter to have asked", || {
        stack.sidecar.status()["proxies"].as_array().unwrap().len() == stack.proxy().filters
    });
    load.finish_among(&["v2"]);
}

#[test]
fn a_torn_corrupt_or_too_new_file_is_set_aside() {
    let world = world!();
    let mut consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let mut stack = Stack::start(&world, &consul, Proxy::Envoy);
    let load = stack.load("web");
    let good = save(&stack.sidecar, &consul, "web", "pepper");
    consul.process.kill();
    let sidecar = &mut stack.sidecar;

    for bad in [
        &good.as_bytes()[..good.len() / 2],
        b"",
        &[0xff; 4096],
        good.replace("pepper", "popper").as_bytes(),
        good.replace(r#""format":1"#, r#""format":2"#).as_bytes(),
    ] {
        sidecar.process.kill();
        fs::write(sidecar.saved_routes(), bad).unwrap();
        sidecar.respawn(&world);
        sidecar.process.wait_for_log(&["routes.json", "set aside"]);
        sidecar.wait_until_stale("");
        assert_eq!(sidecar.get("/readyz").status, 503);
        assert!(fs::read(sidecar.saved_routes().with_extension("json.bad")).unwrap() == bad);
        assert!(!sidecar.saved_routes().exists());
    }
    load.finish_among(&["v1"]);
}

#[test]
fn a_full_disk_stops_only_the_saving() {
    const COMPLAINT: &str = "cannot save the routes";
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let mut stack = Stack::start(&world, &consul, Proxy::Envoy);
    let load = stack.load("web");
    let before = save(&stack.sidecar, &consul, "web", "pepper");

    let draft = stack.sidecar.saved_routes().with_extension("json.tmp");
    symlink("/dev/full", &draft).unwrap();
    consul.set("web", &[("hashSalt", "nutmeg")]);
    stack.sidecar.process.wait_for_log(&[COMPLAINT, "No space left"]);
    stack.shift(&consul, "web", &[("v1", 0), ("v2", 1)]);
    assert_eq!(stack.serving("web"), ["v2"]);
    assert_eq!(fs::read_to_string(stack.sidecar.saved_routes()).unwrap(), before);

    fs::remove_file(draft).unwrap();
    wait_for("another try", || {
        ensure!(fs::read_to_string(stack.sidecar.saved_routes())?.contains("nutmeg"));
        Ok(())
    });
    assert_eq!(stack.sidecar.process.log().matches(COMPLAINT).count(), 1);
    load.finish_among(&["v1", "v2"]);
}

#[test]
fn the_file_has_a_format_and_no_secret() {
    const PASSWORD: &str = "correct-horse";
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::FULL);
    let (consul, token) = (cluster.server(), cluster.token.as_deref().unwrap());
    let instance = Instance::new("web", "v1", world.address());
    consul.register(&instance.with("Meta", json!({"password": PASSWORD})));
    consul.set("web", &[("versions/v1/weight", "1"), ("databasePassword", PASSWORD)]);
    let over_http = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        command.args(["--consul-addr", &consul.url()]).env("CONSUL_HTTP_TOKEN", token);
    });

    for (mut sidecar, salt) in [(cluster.sidecar("edge"), "pepper"), (over_http, "nutmeg")] {
        sidecar.wait_until_ready();
        let text = save(&sidecar, consul, "web", salt);
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["format"], 1);
        for secret in [token, GOSSIP_KEY, PASSWORD] {
            assert!(!text.contains(secret), "{text}");
        }
    }
}
