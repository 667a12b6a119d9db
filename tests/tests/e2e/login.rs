//! `--login-method`, with Consul's method for Kubernetes and a real API server.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use serin_tests::{
    Cluster, Consul, Kubernetes, READ_ONLY, Ran, Security, Sidecar, World, wait_within, world,
};

const FLEET: &str = include_str!("../../../configs/acl/fleet.hcl");

/// Returns a cluster with the auth method `k8s`, and a file with a bearer token that it accepts.
fn start<'w>(
    world: &'w World,
    kubernetes: &Kubernetes,
    mut method: Value,
) -> (Cluster<'w>, PathBuf) {
    let mut cluster = Cluster::start(world, 1, Security::FULL);
    cluster.token = None;
    let consul = cluster.server();
    consul.deploy(world, "web", &[("v1", 1)]);
    consul.put("/v1/acl/policy", json!({"Name": "serin", "Rules": format!("{READ_ONLY}{FLEET}")}));
    consul.put("/v1/acl/role", json!({"Name": "serin", "Policies": [{"Name": "serin"}]}));
    (method["Name"], method["Type"]) = (json!("k8s"), json!("kubernetes"));
    method["Config"] = kubernetes.auth_method_config("edge");
    consul.put("/v1/acl/auth-method", method);
    let rule = json!({"AuthMethod": "k8s", "Selector": "serviceaccount.name == serin", "BindType": "role", "BindName": "serin"});
    consul.put("/v1/acl/binding-rule", rule);
    let file = world.dir("account").join("token");
    fs::write(&file, format!("\u{feff}{}\r\n", kubernetes.add_account("edge", "serin"))).unwrap();
    (cluster, file)
}

fn log_in<'c>(command: &'c mut Command, file: &Path) -> &'c mut Command {
    command
        .args(["--login-method", "k8s", "--login-meta", "pod=edge-0", "--login-token-file"])
        .arg(file)
}

/// Starts a sidecar on each source.
fn sidecars(world: &World, cluster: &Cluster, file: &Path) -> [Sidecar; 3] {
    [0, 1, 2].map(|source| {
        Sidecar::spawn(world, &world.address().to_string(), |command| {
            match source {
                0 => log_in(command, file).args(["--consul-addr", &cluster.server().url()]),
                1 => cluster.configure(log_in(command, file), "member"),
                _ => cluster.configure_server(log_in(command, file), cluster.rpc_address()),
            };
        })
    })
}

/// Returns the accessors of the tokens that logins have made.
fn tokens(consul: &Consul) -> BTreeSet<String> {
    let tokens = consul.get("/v1/acl/tokens?authmethod=k8s");
    let accessor = |token: &Value| {
        assert!(token["Description"].as_str().unwrap().contains("edge-0"), "{token}");
        token["AccessorID"].as_str().unwrap().to_owned()
    };
    tokens.as_array().into_iter().flatten().map(accessor).collect()
}

fn all_follow(consul: &Consul, sidecars: &[Sidecar], weight: u32) {
    consul.set_weights("web", &[("v1", weight)]);
    for sidecar in sidecars {
        sidecar.wait_for_routes(|routes| routes.weight("web", "v1") == Some(weight.into()));
        sidecar.wait_until_fresh();
    }
}

#[test]
fn every_source_logs_in_again_when_its_token_is_deleted_and_logs_out_at_exit() {
    let world = world!();
    let kubernetes = Kubernetes::start(&world, "edge");
    let (cluster, file) = start(&world, &kubernetes, json!({}));
    let (consul, good) = (cluster.server(), fs::read(&file).unwrap());
    let plan = || Ran::of(log_in(&mut consul.serin(&world, &["plan"]), &file));
    plan().says(0, &["web"]);
    assert_eq!(tokens(consul).len(), 0);

    fs::write(&file, "").unwrap();
    plan().says(2, &["it is empty"]);
    let stranger = kubernetes.add_account("edge", "stranger");
    fs::write(&file, &stranger).unwrap();
    plan().says(1, &["cannot log in", "k8s", "binding rule"]);
    let mut sidecars = sidecars(&world, &cluster, &file);
    sidecars.iter_mut().for_each(|it| drop(it.process.wait_for_log(&["cannot log in"])));

    fs::write(&file, good).unwrap();
    sidecars.iter_mut().for_each(Sidecar::wait_until_ready);
    let first = tokens(consul);
    assert_eq!(first.len(), 3);
    for accessor in &first {
        consul.cli(&["acl", "token", "delete", "-id", accessor]);
    }
    all_follow(consul, &sidecars, 2);
    assert_eq!(tokens(consul).difference(&first).count(), 3);

    for sidecar in &mut sidecars {
        sidecar.process.terminate();
        assert_eq!(sidecar.process.wait_for_exit(), Some(0));
        assert!(!sidecar.process.log().contains(&stranger));
    }
    assert_eq!(tokens(consul).len(), 0);
}

#[test]
#[ignore = "needs Consul 1.10 or later in SERIN_TEST_CONSUL"]
fn a_token_is_replaced_before_it_expires() {
    const LIFETIME: Duration = Duration::from_secs(60);
    let world = world!();
    let kubernetes = Kubernetes::start(&world, "edge");
    let (cluster, file) = start(&world, &kubernetes, json!({"MaxTokenTTL": "1m"}));
    let (consul, mut sidecars) = (cluster.server(), sidecars(&world, &cluster, &file));
    sidecars.iter_mut().for_each(Sidecar::wait_until_ready);
    let first = tokens(consul);
    wait_within(LIFETIME.mul_f64(0.9), "new tokens", || {
        let now = tokens(consul);
        ensure!(now.len() == 3 && now.is_disjoint(&first), "{now:?}");
        Ok(())
    });
    all_follow(consul, &sidecars, 2);
    for log in sidecars.iter().map(|it| it.process.log()) {
        assert!(!log.contains("keeping the last routes"), "{log}");
    }
}
