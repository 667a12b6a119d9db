//! Joins that must fail, say why, and harm nobody.

use serde_json::json;
use serin_tests::{Cluster, Consul, Security, Sidecar, Signal, Status, world};

use super::{NAME, assert_follows};

#[track_caller]
fn assert_refused(sidecar: &mut Sidecar, cause: &str) {
    sidecar.process.wait_for_log(&["ERROR", cause]);
    assert!(!sidecar.process.log().contains("joined the cluster"));
}

#[test]
fn a_wrong_or_missing_key() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::ENCRYPTED);
    for mut sidecar in [
        cluster.spawn_sidecar(NAME, |command| {
            command.env("SERIN_ENCRYPT", "BwcHBwcHBwcHBwcHBwcHBw==")
        }),
        cluster.spawn_sidecar(NAME, |command| command.env_remove("SERIN_ENCRYPT")),
    ] {
        assert_refused(&mut sidecar, "gossip key");
        assert_eq!(sidecar.get("/readyz").status, 503);
    }
    assert_eq!(cluster.server().member(NAME), None);
}

#[test]
fn a_key_where_the_cluster_has_none() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let mut sidecar = cluster
        .spawn_sidecar(NAME, |command| command.env("SERIN_ENCRYPT", serin_tests::GOSSIP_KEY));
    assert_refused(&mut sidecar, "gossip key");
}

#[test]
fn a_wrong_datacenter() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let mut sidecar = cluster.spawn_sidecar(NAME, |command| command.args(["--datacenter", "mars"]));
    assert_refused(&mut sidecar, "datacenter");
    assert_eq!(sidecar.get("/readyz").status, 503);
    assert_eq!(cluster.server().member(NAME), None);
}

#[test]
fn a_taken_name() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let incumbent = cluster.agent(NAME, json!({}));
    let spawn = || cluster.spawn_sidecar(NAME, |command| command);
    the_incumbent_is_unharmed_and_then_gives_way(&cluster, &incumbent, spawn, "name is taken");
}

#[test]
fn a_taken_id() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let id = "0b5e4c0a-52c1-4e0d-8f3b-6a7d9c1e2f40";
    let incumbent = cluster.agent("incumbent", json!({"node_id": id}));
    let file = world.dir("config").join("agent.json");
    std::fs::write(&file, json!({"node_name": NAME, "node_id": id}).to_string()).unwrap();
    let spawn = || cluster.spawn_sidecar(NAME, |command| command.arg("--consul-config").arg(&file));
    the_incumbent_is_unharmed_and_then_gives_way(&cluster, &incumbent, spawn, "ID is taken");
}

fn the_incumbent_is_unharmed_and_then_gives_way(
    cluster: &Cluster,
    incumbent: &Consul,
    spawn: impl Fn() -> Sidecar,
    cause: &str,
) {
    let server = cluster.server();
    let record = || {
        let node = server.wait_for_node(&incumbent.name);
        (server.member(&incumbent.name), node["ID"].clone(), node["CreateIndex"].clone())
    };
    let before = record();

    // One that gives up must not leave in the incumbent's name.
    let mut quitter = spawn();
    assert_refused(&mut quitter, cause);
    quitter.process.terminate();
    quitter.process.wait_for_exit();
    let mut sidecar = spawn();
    assert_refused(&mut sidecar, cause);
    // Two members with one ID would keep every real agent out.
    let _later = cluster.agent("later", json!({}));
    assert_eq!(record(), before);
    assert_eq!(server.get("/v1/agent/members").as_array().unwrap().len(), 3);

    // Not `leave`: the sidecar may take the name before the server is seen to call it left.
    incumbent.stop_by(Signal::TERM);
    let sidecar = cluster.wait_until_joined(NAME, sidecar);
    assert_ne!(server.wait_for_member(NAME, Status::Alive)["Port"], incumbent.gossip.port());
    assert_follows(&sidecar, server, 1);
}
