//! Getting in, and being a good member.

use serde_json::{Value, json};
use serin_tests::{
    Cluster, Consul, GOSSIP_KEY, READ_ONLY, Routes, Security, Status, Tls, wait_until, world,
};

use super::{NAME, assert_follows};

#[test]
fn in_clear() {
    is_an_alive_client_of_which_nobody_complains(&Cluster::start(&world!(), 1, Security::NONE));
}

#[test]
fn with_encryption_acls_and_mutual_tls() {
    is_an_alive_client_of_which_nobody_complains(&Cluster::start(&world!(), 1, Security::FULL));
}

#[test]
fn over_ipv6() {
    let world = world!();
    let cluster = Cluster::start_on_ipv6(&world, Security::ENCRYPTED);
    is_an_alive_client_of_which_nobody_complains(&cluster);
    assert_eq!(cluster.server().member(NAME).unwrap()["Addr"], "::1");
}

fn is_an_alive_client_of_which_nobody_complains(cluster: &Cluster) {
    let server = cluster.server();
    let before = server.process.log().len();
    let mut sidecar = cluster.sidecar(NAME);
    server.wait_for_node(NAME);
    assert_follows(&sidecar, server, 1);
    server.cli(&["event", "-name", "deploy", "payload"]);
    wait_until("the server to have probed it", || probes(server) >= 3);

    let members = server.cli(&["members"]);
    let row = members.lines().find(|row| row.starts_with(NAME)).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace().skip(2).take(2)), ["alive", "client"]);
    assert_eq!(server.get(&format!("/v1/health/node/{NAME}"))[0]["Status"], "passing");
    let shown = [sidecar.process.log(), sidecar.status().to_string()].concat();
    for secret in cluster.token.as_deref().into_iter().chain([GOSSIP_KEY]) {
        assert!(!shown.contains(secret), "{shown}");
    }

    sidecar.process.terminate();
    assert_eq!(sidecar.process.wait_for_exit(), Some(0));
    server.wait_for_member(NAME, Status::Left);
    // It logs only warnings and errors. On a busy machine, its check of its own health times out.
    let log = server.process.log();
    let mut complaints = log[before..].lines();
    let harmless = ["error getting server health", "url=/v1/agent/metrics"];
    assert_eq!(complaints.find(|line| !harmless.iter().any(|it| line.contains(it))), None);
}

/// How many probes it sent in the ten seconds that its metrics cover.
fn probes(consul: &Consul) -> u64 {
    // A recent Consul fails this call while a gauge has no value yet.
    let Ok(metrics) = consul.try_get("/v1/agent/metrics") else { return 0 };
    let mut samples = metrics["Samples"].as_array().unwrap().iter();
    let probes = samples.find(|sample| sample["Name"] == "consul.memberlist.probeNode");
    probes.map_or(0, |sample| sample["Count"].as_u64().unwrap())
}

#[test]
fn auto_encrypt_gets_the_client_certificate() {
    let world = world!();
    let mut cluster =
        Cluster::start(&world, 1, Security { tls: Tls::AutoEncrypt, ..Security::FULL });
    let rules = format!(r#"{READ_ONLY} node "{NAME}" {{ policy = "write" }}"#);
    cluster.token = Some(cluster.server().token("agent", &rules));

    let mut without = cluster.spawn_sidecar("without", |command| command);
    without.process.wait_for_log(&["joined the cluster"]);
    let sidecar = cluster.spawn_sidecar(NAME, |command| command.arg("--auto-encrypt"));
    assert_follows(&cluster.wait_until_joined(NAME, sidecar), cluster.server(), 1);
    assert_eq!(without.get("/readyz").status, 503);
}

#[test]
fn plan_reads_the_routes_and_joins_nothing() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::FULL);
    let server = cluster.server();
    server.deploy(&world, "web", &[("v1", 1)]);

    let mut plan = world.serin();
    let printed = xtask::command::output(cluster.configure(plan.args(["plan", "--json"]), NAME));
    assert!(Routes(serde_json::from_str(&printed.unwrap()).unwrap()).is_up("web", "v1"));

    // Whatever `plan` sent has been handled by the time a later join has.
    let _later = cluster.agent("later", json!({}));
    assert_eq!(server.get("/v1/agent/members").as_array().unwrap().len(), 2);
    assert_eq!(server.get(&format!("/v1/catalog/node/{NAME}")), Value::Null);
}
