//! Finding Consul through the APIs of EC2 and Kubernetes.

use std::net::SocketAddr;

use serde_json::json;
use serin_tests::{Consul, Kubernetes, Moto, Sidecar, World, world};

/// A server that gossips at `serf` and has the app `web`.
fn consul(world: &World, serf: SocketAddr) -> Consul {
    let ports = json!({"ports": {"serf_lan": serf.port()}});
    let consul = Consul::start_with(world, world.address(), ports);
    consul.deploy(world, "web", &[("v1", 1)]);
    consul
}

fn join(world: &World, node: &str, target: &str) -> Sidecar {
    Sidecar::spawn(world, &world.address().to_string(), |command| {
        command.args(["--join", target, "--node", node, "--bind", &world.address().to_string()]);
        command.env("AWS_EC2_METADATA_DISABLED", "true");
    })
}

#[track_caller]
fn assert_joins(sidecar: &mut Sidecar, consul: &Consul) {
    sidecar.process.wait_for_log(&["joined the cluster"]);
    sidecar.wait_until_ready();
    assert!(sidecar.routes().is_up("web", "v1"));
    let members = consul.get("/v1/agent/members");
    assert!(members.as_array().unwrap().iter().any(|member| member["Name"] == "edge"), "{members}");
}

#[test]
fn ec2_gives_the_running_instances_with_the_tag() {
    let world = world!();
    // EC2 knows no ports.
    let serf = SocketAddr::new(world.address().ip(), 8301);
    let consul = consul(&world, serf);
    let moto = Moto::start(&world);
    moto.run_instance(serf.ip(), "consul");
    moto.stop_instance(&moto.run_instance(serf.ip(), "retired"));
    let [id, secret] = moto.require_keys();

    let mut stopped = join(&world, "stopped", &moto.target("retired", &id, &secret));
    stopped.process.wait_for_log(&["tag_value=retired", "nothing that is running"]);
    let mut refused = join(&world, "refused", &moto.target("consul", &id, "hunter2"));
    refused.process.wait_for_log(&["EC2 refused the request", "AuthFailure"]);
    assert!(!refused.process.log().contains("hunter2"));

    let mut sidecar = join(&world, "edge", &moto.target("consul", &id, &secret));
    assert_joins(&mut sidecar, &consul);
    for text in [sidecar.process.log(), sidecar.status().to_string()] {
        assert!(!text.contains(&secret), "{text}");
    }
}

#[test]
fn kubernetes_is_asked_until_a_pod_matches() {
    let world = world!();
    let serf = world.address();
    let consul = consul(&world, serf);
    let cluster = Kubernetes::start(&world, "mesh");
    cluster.add_pod("mesh", "other-label", "web", serf);
    cluster.add_pod("mesh", "other-field", "consul", serf);
    let target = |user| {
        format!(
            r#"provider=k8s kubeconfig={:?} namespace=mesh label_selector="app in (consul, vault)" field_selector="metadata.name!=other-field""#,
            cluster.kubeconfig(&world, user)
        )
    };

    let mut refused = join(&world, "refused", &target(json!({"token": Kubernetes::STRANGER})));
    refused.process.wait_for_log(&["403 Forbidden", "stranger", "cannot list"]);
    assert!(!refused.process.log().contains(Kubernetes::STRANGER));

    let mut sidecar = join(&world, "edge", &target(cluster.client_certificate()));
    sidecar.process.wait_for_log(&["nothing that is running"]);
    cluster.add_pod("mesh", "server-0", "consul", serf);
    assert_joins(&mut sidecar, &consul);
}
