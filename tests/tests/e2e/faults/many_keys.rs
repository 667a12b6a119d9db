//! A prefix that is too large to be read whole at each change.

use std::time::Duration;

use anyhow::ensure;
use serin_tests::{
    Cluster, Consul, Meter, READ_ONLY, Ran, Routes, Security, Sidecar, World, wait_for,
    wait_within, world,
};

use super::acls::set_rules;
use super::watches::shows;

const APPS: usize = 120;
const VERSIONS: usize = 20;

/// The manual's 5 s, and time for the read that follows.
const NOTICE: Duration = Duration::from_secs(7);

#[derive(Clone, Copy)]
enum Way {
    Http,
    Rpc,
}

fn fill(consul: &Consul) {
    let key = |at| format!("canary/apps/app-{}/versions/v{}/weight", at / VERSIONS, at % VERSIONS);
    consul.set_all((0..APPS * VERSIONS).map(|at| (key(at), "1".to_owned())));
}

fn start(world: &World, cluster: &Cluster, way: Way, args: &[&str]) -> (Sidecar, Meter) {
    let meter = Meter::start(
        world,
        match way {
            Way::Http => cluster.server().http,
            Way::Rpc => cluster.rpc_address(),
        },
    );
    let mut sidecar = Sidecar::spawn(world, &world.address().to_string(), |command| {
        match way {
            Way::Http => command
                .args(["--consul-addr", &meter.address.to_string()])
                .envs(cluster.token.as_ref().map(|token| ("CONSUL_HTTP_TOKEN", token))),
            Way::Rpc => cluster.configure_server(command, meter.address),
        }
        .args(args);
    });
    sidecar.wait_until_ready();
    (sidecar, meter)
}

fn weighs(app: &str, version: &str, weight: Option<u32>) -> impl Fn(&Routes) -> bool {
    move |routes| routes.weight(app, version) == weight.map(f64::from)
}

#[test]
fn over_http_every_kind_of_change_is_followed() {
    every_kind_of_change_is_followed(Way::Http);
}

#[test]
fn over_rpc_every_kind_of_change_is_followed() {
    every_kind_of_change_is_followed(Way::Rpc);
}

fn every_kind_of_change_is_followed(way: Way) {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let consul = cluster.server();
    fill(consul);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 1)]);
    let (sidecar, _meter) = start(&world, &cluster, way, &["--hold-timeout", "0"]);
    let snapshot = consul.snapshot(&world);

    // These overtake the searches that they cause.
    let mut random = fastrand::Rng::with_seed(1);
    let apps = Vec::from_iter((0..40).map(|_| format!("app-{}", random.usize(..APPS))));
    apps.iter().for_each(|app| consul.set_weights(app, &[("v3", 5)]));
    sidecar.wait_for_routes(|routes| apps.iter().all(|app| weighs(app, "v3", Some(5))(routes)));

    consul.delete("app-1/versions/v3");
    sidecar.wait_for_routes(weighs("app-1", "v3", None));
    consul.set_weights("app-1x", &[("v1", 2)]);
    sidecar.wait_for_routes(weighs("app-1x", "v1", Some(2)));
    consul.delete("app-10");
    sidecar.wait_for_routes(weighs("app-10", "v1", None));
    consul.cli(&["kv", "delete", "canary/apps/web/versions/v2/weight"]);
    sidecar.wait_for_routes(weighs("web", "v2", None));

    consul.restore(&snapshot);
    shows(&sidecar, NOTICE, |routes| {
        weighs("app-1", "v3", Some(1))(routes) && routes.apps().len() == APPS + 1
    });
    consul.delete("app-2");
    consul.set_weights("web", &[("v1", 3)]);
    sidecar.wait_for_routes(weighs("web", "v1", Some(3)));
    consul.cli(&["kv", "delete", "-recurse", "canary/"]);
    shows(&sidecar, NOTICE, |routes| routes.apps().is_empty());
}

#[test]
fn a_change_costs_a_small_part_of_the_prefix_and_a_sidecar_of_one_app_confirms_its_own() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let consul = cluster.server();
    fill(consul);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 1)]);
    let sidecars =
        [Way::Http, Way::Rpc].map(|way| start(&world, &cluster, way, &["--apps", "web"]));
    let whole = sidecars.each_ref().map(|(_, meter)| meter.take());
    let set = |args: &[&str]| {
        Ran::of(&mut consul.serin(&world, &[&["set", "web", "--wait"], args].concat()))
            .says(0, &["2 sidecars"]);
    };
    sidecars.iter().for_each(|(sidecar, _)| {
        wait_for("both reports", || {
            ensure!(sidecar.get("/v1/fleet").json()?["sidecars"][1].is_object(), "one is missing");
            Ok(())
        })
    });
    set(&["v1=2", "v2=0", "--key", "stripPath=true"]);
    for (_, meter) in &sidecars {
        meter.take();
    }

    consul.set_weights("app-7", &[("v1", 9)]);
    set(&["v1=3"]);
    for ((sidecar, meter), whole) in sidecars.iter().zip(whole) {
        let read = meter.take();
        assert!(read < whole / 4, "{read} of {whole} bytes");
        assert_eq!(sidecar.routes().weight("web", "v1"), Some(3.0));
    }
    set(&["--remove", "v2"]);
    sidecars.iter().for_each(|(it, _)| assert_eq!(it.routes().weight("web", "v2"), None));
    consul.set_weights("app-7", &[("v1", 10)]);
    sidecars[0].0.ask(&world, &["status", "--fleet"]).says(0, &["none differs"]);
}

#[test]
fn a_prefix_that_acls_hide_is_not_taken_for_deleted() {
    hidden_keys_are_kept(&READ_ONLY.replace("key_prefix \"", "key_prefix \"other"));
}

#[test]
#[ignore = "needs Consul 1.10 or later in SERIN_TEST_CONSUL"]
fn one_app_that_acls_hide_is_not_taken_for_deleted() {
    let hidden = r#"key_prefix "canary/apps/app-11/" { policy = "deny" }"#;
    hidden_keys_are_kept(&format!("{READ_ONLY}\n{hidden}"));
}

fn hidden_keys_are_kept(rules: &str) {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security { acls: true, ..Security::NONE });
    let consul = cluster.server();
    fill(consul);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let args = ["--apps", "web,app-1*", "--hold-timeout", "0"];
    let sidecars = [Way::Http, Way::Rpc].map(|way| start(&world, &cluster, way, &args));
    set_rules(consul, "read-only", rules);
    consul.set_weights("app-11", &[("v1", 2)]);
    for (sidecar, _) in &sidecars {
        wait_within(2 * NOTICE, "the lack to be reported", || {
            ensure!(format!("{:?}", sidecar.stale()).contains("key:read"), "it is not");
            Ok(())
        });
        assert_eq!(sidecar.routes().weight("app-11", "v1"), Some(1.0));
    }
    set_rules(consul, "read-only", READ_ONLY);
    sidecars.iter().for_each(|(it, _)| it.wait_for_routes(weighs("app-11", "v1", Some(2))));
}
