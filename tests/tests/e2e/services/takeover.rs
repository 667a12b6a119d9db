//! What becomes of an agent's services when serin takes its place, or runs beside it.

use serde_json::json;
use serin_tests::{Backend, Cluster, Flaw, Proxy, Stack, wait_until, world};

use super::{Host, WITH_ACLS, checks, services, statuses, wait_for_statuses, writer_of};

#[test]
fn only_the_member_with_the_agents_name_removes_its_services() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, WITH_ACLS);
    let (server, host) = (cluster.server(), Host::new(&world, &cluster, "host"));
    let (token, up) = (writer_of(server, "web"), world.backend("up"));
    host.define(&format!(r#"service {{ name = "web", token = "{token}", check {{ tcp = "{up}", interval = "1s" }} }}"#));
    let mut agent = host.agent(&world);
    agent.put(
        "/v1/agent/service/register",
        json!({"Name": "job", "Check": {"TTL": "1h", "Status": "passing"}}),
    );
    let all = "service:job=passing service:web=passing";
    wait_for_statuses(server, "host", all);

    let bind = world.address().to_string();
    let beside = host.serin(&world, &["--ignore-services", "--node", "beside", "--bind", &bind]);
    let beside = cluster.wait_until_joined("beside", beside);
    let mut twin =
        host.serin(&world, &["--ignore-services", "--bind", &world.address().to_string()]);
    twin.process.wait_for_log(&["the node name is taken"]);
    twin.wait_until_ready();
    assert_eq!((&*statuses(server, "host"), services(server, "beside").len()), (all, 0));
    assert!(beside.status()["node"].is_null() && !beside.metrics().contains("serin_node_"));
    drop(twin);

    agent.process.kill();
    let mut sidecar = host.serin(&world, &[]);
    wait_for_statuses(server, "host", "service:web=passing");
    assert_eq!(services(server, "host"), ["web"]);
    sidecar.process.kill();
    let _ignoring = host.serin(&world, &["--ignore-services"]);
    wait_until("nothing to be left", || services(server, "host").is_empty());
}

#[test]
fn a_denied_service_is_named_and_keeps_no_other_out() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, WITH_ACLS);
    let (server, host) = (cluster.server(), Host::new(&world, &cluster, "host"));
    let token = writer_of(server, "web");
    let cart = world.address();
    let check = format!(r#"check {{ tcp = "{cart}", interval = "1s" }}"#);
    host.define(&format!(r#"services = [{{ name = "cart", token = "{token}", {check} }}, {{ name = "web", token = "{token}" }}]"#));
    let mut sidecar = host.serin(&world, &[]);
    wait_until("the other service", || services(server, "host") == ["web"]);
    sidecar.wait_until_ready();
    let words =
        ["needs attention", r#"cannot write the service "cart""#, r#"service:write on "cart""#];
    assert!(!sidecar.ask(&world, &["status"]).says(0, &words).out.contains(&token));

    // The denied service's check cannot be written either, and that is not the servers' fault.
    let _passing = Backend::flawed("cart", cart, Flaw::None);
    sidecar.process.wait_for_log(&["cannot write the check", "is not in the catalog"]);
}

#[test]
fn routes_change_beside_200_checks_of_which_half_hang() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, WITH_ACLS);
    let (server, host) = (cluster.server(), Host::new(&world, &cluster, "host"));
    server.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let (token, up) = (writer_of(server, "job"), world.backend("up"));
    let hung = Backend::flawed("hung", world.address(), Flaw::Hangs(100));
    let service = |number: usize| {
        let (address, timeout) = match number % 4 {
            0 => (hung.address(), "1h"),
            1 => (hung.address(), "500ms"),
            _ => (up, "1h"),
        };
        let check = format!(
            r#"http = "http://{address}/", interval = "1s", timeout = "{timeout}", status = "warning""#
        );
        format!("service {{ name = \"job-{number}\", token = \"{token}\", check {{ {check} }} }}\n")
    };
    host.define(&(0..200).map(service).collect::<String>());
    let stack = Stack::around(&world, host.serin(&world, &[]), Proxy::BuiltIn);
    wait_until("every check to have begun", || {
        let count =
            |status| checks(server, "host").iter().filter(|it| it["Status"] == status).count();
        hung.requests() >= 100 && ["passing", "warning", "critical"].map(count) == [100, 50, 50]
    });
    for round in 0..20 {
        stack.shift(server, "web", &[("v1", round % 2), ("v2", 1 - round % 2)]);
        assert_eq!(stack.serving("web"), [["v2", "v1"][round as usize % 2]]);
    }
}
