//! A real agent and serin get the same files, and the catalog must hold the same for both.

use std::time::Duration;

use anyhow::ensure;
use hyper::Response;
use serde_json::{Value, json};
use serin_tests::{
    Backend, Certificates, Cluster, Consul, Flaw, Signal, Site, wait_for, wait_until, wait_within,
    world,
};

use super::{Host, WITH_ACLS, checks, services, statuses, wait_for_statuses, writer_of};

/// Returns a node's records, without what names the node or the time of a write.
fn records(server: &Consul, node: &str) -> Value {
    let without = |mut record: Value, fields: &[&str]| {
        let is_kept = |key: &str| !fields.contains(&key) && !key.ends_with("Index");
        record.as_object_mut().unwrap().retain(|key, _| is_kept(key));
        record
    };
    let mut listed = server.get(&format!("/v1/catalog/node/{node}"));
    listed["Node"]["Meta"].as_object_mut().unwrap().remove("consul-version");
    let services =
        listed["Services"].as_object().unwrap().values().map(|it| without(it.clone(), &[]));
    let checks = checks(server, node).into_iter().map(|check| {
        // Go and Rust word the error of a connection differently.
        let is_worded =
            check["Status"] == "critical" && !check["Output"].to_string().contains("Output:");
        // An agent leaves these out, or writes `0s`, for a check outside a service's block.
        let outside: &[&str] = if check["Notes"] == "outside" { &["Type", "Timeout"] } else { &[] };
        without(check, &[outside, &["Node", if is_worded { "Output" } else { "" }]].concat())
    });
    json!([
        without(listed["Node"].clone(), &["ID", "Node"]),
        Value::from_iter(services),
        Value::from_iter(checks)
    ])
}

#[track_caller]
fn wait_until_same(server: &Consul, expected: &str) {
    ["real", "serin"].into_iter().for_each(|node| wait_for_statuses(server, node, expected));
    wait_for("the same records", || {
        let [real, own] = ["real", "serin"].map(|node| records(server, node));
        ensure!(real == own, "\n{real}\n{own}");
        Ok(())
    });
}

#[test]
fn through_passing_warning_failing_new_files_and_a_restart() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, WITH_ACLS);
    let (server, certificates) = (cluster.server(), Certificates::for_name(&world, "localhost"));
    let [web, rpc] = ["web", "rpc"].map(|name| Backend::start(name, world.address()));
    let secure = Backend::secure("secure", world.address(), &certificates);
    let echo = Site::start(world.address(), |request| match request.uri().path() {
        "/moved" => Response::builder()
            .status(307)
            .header("location", "here?a=1")
            .body(String::new())
            .unwrap(),
        _ => {
            let seen =
                ["host", "x-a", "user-agent", "accept"].map(|name| request.headers().get_all(name));
            let seen = seen.map(Vec::from_iter);
            Response::new(format!(
                "{} {} {} {seen:?} {:?}",
                "x".repeat(9000),
                request.method(),
                request.uri(),
                request.body()
            ))
        }
    });
    let [http, grpc, tls, echo_address] =
        [web.address(), rpc.address(), secure.address(), echo.address];
    let (token, node_token) =
        (writer_of(server, "web"), server.token("nodes", r#"node_prefix "" { policy = "write" }"#));
    let first = format!(
        r#"node_meta {{ Rack = "r1" }}
        check_update_interval = "2s"
        services {{
          id = "web-1", name = "web", port = 8080, address = "10.1.2.3", token = "{token}"
          tags = ["v1", "Blue"]
          meta {{ Version = "1" }}
          weights {{ passing = 5, warning = 0 }}
          tagged_addresses {{ wan {{ address = "192.0.2.1", port = 80 }} }}
          checks = [
            {{ http = "http://{http}/health", interval = "1s", timeout = "30s", failures_before_critical = 2, success_before_passing = 2 }},
            {{ id = "echo", name = "Echo", http = "http://{echo_address}/moved", method = "POST", body = "ping", header {{ X-A = ["1", "2"], Host = ["web.test"] }}, interval = "1s" }},
            {{ id = "idle", tcp = "{http}", interval = "8000h", status = "warning" }},
            {{ id = "tls", http = "https://{tls}", tls_skip_verify = true, interval = "1s" }},
            {{ id = "untrusted", http = "https://{tls}", interval = "1s", status = "passing" }},
          ]
        }}
        check {{ name = "port", notes = "outside", tcp = "{grpc}", interval = "1s", token = "{node_token}" }}"#
    );
    let second = format!(
        r#"
        services {{
          name = "web-rpc", port = 9090, token = "{token}"
          checks = [
            {{ id = "rpc", grpc = "{grpc}", interval = "1s" }},
            {{ id = "rpc-part", grpc = "{grpc}/part", interval = "1s", status = "passing" }},
            {{ id = "rpc-tls", grpc = "{tls}", grpc_use_tls = true, tls_skip_verify = true, interval = "1s" }},
          ]
        }}"#
    );
    let hosts = ["real", "serin"].map(|name| Host::new(&world, &cluster, name));
    hosts.iter().for_each(|host| host.define(&(first.clone() + &second)));
    let (mut agent, mut sidecar) = (hosts[0].agent(&world), hosts[1].serin(&world, &[]));
    let expected = |port: &str, rpc: &str, web: &str| {
        let rpc = if rpc.is_empty() {
            String::new()
        } else {
            format!("rpc={rpc} rpc-part=critical rpc-tls=passing ")
        };
        format!(
            "echo=passing idle=warning port={port} {rpc}service:web-1:1={web} tls=passing untrusted=critical"
        )
    };
    wait_until_same(server, &expected("passing", "passing", "passing"));

    web.change_flaw(Flaw::Status(429));
    wait_until_same(server, &expected("passing", "passing", "warning"));
    web.change_flaw(Flaw::Status(503));
    drop(rpc);
    wait_until_same(server, &expected("critical", "critical", "critical"));
    sidecar
        .ask(&world, &["status"])
        .says(0, &["services: web-1, web-rpc", "503 Service Unavailable"]);
    sidecar.wait_for_metrics(&[
        r#"serin_check_status{check="rpc",service="web-rpc",status="critical"} 1"#,
        "serin_node_problems 0",
    ]);

    // A mistake changes nothing, and the next good files apply.
    hosts[1].define("service {");
    sidecar.process.signal(Signal::HUP);
    sidecar.wait_for_metrics(&["serin_node_problems 1", "serin_node_services 2"]);
    web.change_flaw(Flaw::None);
    hosts.iter().for_each(|host| host.define(&first.replace("Blue", "Green")));
    sidecar.process.signal(Signal::HUP);
    agent.reload();
    wait_until_same(server, &expected("critical", "", "passing"));
    assert_eq!(
        (services(server, "serin"), &sidecar.status()["node"]["problems"]),
        (vec!["web-1".into()], &json!([]))
    );

    // An agent writes new meta only at its next comparison, so it is no measure here.
    hosts[1].define(&first.replace("r1", "r2"));
    sidecar.process.signal(Signal::HUP);
    wait_until("the new meta", || server.wait_for_node("serin")["Meta"]["Rack"] == "r2");

    // What changed while neither ran is found at the start.
    agent.process.kill();
    sidecar.process.kill();
    let _rpc = Backend::start("rpc", grpc);
    web.change_flaw(Flaw::Status(429));
    hosts.iter().for_each(|host| host.define(&(first.clone() + &second)));
    agent.respawn(&world);
    agent.wait_until_synced(&world);
    sidecar.respawn(&world);
    wait_until_same(server, &expected("passing", "passing", "warning"));
    assert!(!sidecar.process.log().contains(&token));
}

#[test]
fn a_service_that_stays_critical_goes_and_changes_behind_its_back_are_undone() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, WITH_ACLS);
    let (server, up, down) = (cluster.server(), world.backend("up"), world.address());
    let token = writer_of(server, "web");
    let service = |name: &str, address| {
        format!(
            r#"services {{ name = "{name}", port = 80, token = "{token}"
              check {{ tcp = "{address}", interval = "1s", deregister_critical_service_after = "1m" }} }}
            "#
        )
    };
    let hosts = ["real", "serin"].map(|name| Host::new(&world, &cluster, name));
    hosts.iter().for_each(|host| {
        host.define(&(service("web-a", up) + &service("web-b", up) + &service("web-c", down)))
    });
    let _both = (hosts[0].agent(&world), hosts[1].serin(&world, &[]));
    let passing = "service:web-a=passing service:web-b=passing";
    wait_until_same(server, &format!("{passing} service:web-c=critical"));

    server.put("/v1/catalog/deregister", json!({"Node": "serin", "ServiceID": "web-a"}));
    for (id, status) in [("web-b", "critical"), ("stray", "passing")] {
        let check = json!({"CheckID": format!("service:{id}"), "Name": "x", "ServiceID": id, "Status": status});
        let service = json!({"ID": id, "Service": id, "Port": 81});
        let node = json!({"Node": "serin", "Address": "192.0.2.1", "NodeMeta": {"a": "b"}, "Service": service, "Check": check});
        server.put("/v1/catalog/register", node);
    }
    // An agent compares within two minutes, and looks for critical services every 30 s.
    wait_within(Duration::from_secs(120), "both nodes to be right", || {
        let found = ["real", "serin"].map(|node| statuses(server, node));
        ensure!(found == [passing; 2], "{found:?}");
        Ok(())
    });
    wait_until_same(server, passing);
    wait_until("the ID to be back", || server.wait_for_node("serin")["ID"] != "");
}
