//! The Consul client joins names, kinds and checks as Consul itself does.

use std::fmt::Debug;
use std::time::Duration;

use serde_json::json;
use serin_consul::{
    Client, Health, HttpConfig, Registration, RpcConfig, Server, ServiceKind, Watch,
};
use serin_tests::{Consul, Instance, Ran, world};
use tokio::runtime::Runtime;

/// Well under the 30 s after which a watch with no connection of its own reads anyway.
const DEADLINE: Duration = Duration::from_secs(15);

/// Over HTTP, this many watches of services get a connection each. The rest share queries.
const OWN_CONNECTIONS: usize = 16;

/// One service, watched in each way that the client has.
struct Watches {
    watches: Vec<(&'static str, Watch<Vec<Registration>>)>,
    _others: Vec<Watch<Vec<serin_consul::Instance>>>,
    runtime: Runtime,
    deadline: Duration,
}

impl Watches {
    fn start(consul: &Consul, service: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let _inside = runtime.enter();
        let http = || Client::http(HttpConfig::from_env(Some(&consul.url())).unwrap()).unwrap();
        let address = consul.get("/v1/status/leader").as_str().unwrap().parse().unwrap();
        let server = Server { name: consul.name.clone(), address, offers_tls: false };
        let config = RpcConfig { datacenter: "dc1".into(), ..RpcConfig::default() };
        let rpc = Client::rpc(config, tokio::sync::watch::channel(vec![server]).1).unwrap();

        let busy = http();
        let mut others = Vec::from_iter((0..OWN_CONNECTIONS).map(|_| busy.watch_service("consul")));
        others.iter_mut().for_each(|watch| drop(runtime.block_on(watch.next()).unwrap()));
        let watches = [("HTTP", http()), ("HTTP, shared", busy), ("RPC", rpc)]
            .map(|(way, client)| (way, client.watch_registrations(service, None)));
        Self { watches: watches.into(), _others: others, runtime, deadline: DEADLINE }
    }

    /// Waits until each watch gives instances with these values of `field`.
    #[track_caller]
    fn show<T: PartialEq + Debug>(&mut self, field: fn(&Registration) -> T, expected: &[T]) {
        for (way, watch) in &mut self.watches {
            let mut last = None;
            let found = self.runtime.block_on(async {
                let search = async {
                    while last.as_deref() != Some(expected) {
                        last = Some(Vec::from_iter(watch.next().await.unwrap().iter().map(field)));
                    }
                };
                tokio::time::timeout(self.deadline, search).await
            });
            assert!(found.is_ok(), "over {way}: {last:?}, not {expected:?}");
        }
    }
}

#[test]
fn checks_reach_instances_by_node_and_id_in_any_case() {
    use Health::*;
    let world = world!();
    let consul = Consul::start(&world);
    let on_node = |app, id, node| Instance::new(app, id, world.address()).on_node(node, "10.0.0.1");
    let check = |node: &str, mut check: serde_json::Value| {
        check["Name"] = "check".into();
        consul.put(
            "/v1/catalog/register",
            json!({"Node": node, "SkipNodeUpdate": true, "Check": check}),
        );
    };
    let remove = |node: &str, id: &str| {
        consul.put("/v1/catalog/deregister", json!({"Node": node, "CheckID": id}));
    };
    let health = |it: &Registration| it.instance.health;

    // The first instance is renamed, which leaves the old name in its check.
    consul.register(&on_node("old", "First", "Node-A"));
    check("Node-A", json!({"CheckID": "stale", "ServiceID": "First", "Status": "warning"}));
    consul.register(&on_node("Web", "First", "Node-A"));
    consul.register(&on_node("web", "second", "node-b"));
    let mut watches = Watches::start(&consul, "wEB");
    watches.show(health, &[Warning, Passing]);

    // A recent Consul refuses a check whose service ID is in another case.
    let id = if Consul::is_recent() { "second" } else { "SECOND" };
    // A watch reads at any change at first. These rounds outlast that.
    for (status, expected) in [("critical", Critical), ("passing", Passing), ("warning", Warning)] {
        check("NODE-B", json!({"CheckID": "own", "ServiceID": id, "Status": status}));
        watches.show(health, &[Warning, expected]);
    }
    // With no service ID this is a check of the node, whatever service it names.
    check("node-b", json!({"CheckID": "disk", "ServiceName": "other", "Status": "critical"}));
    watches.show(health, &[Warning, Critical]);
    check("node-b", json!({"CheckID": "_node_maintenance", "Status": "critical"}));
    watches.show(health, &[Warning, Maintenance]);
    // Consul wakes no blocked query for this. Only over HTTP does the client look for itself.
    watches.watches.retain(|(way, _)| *way != "RPC");
    // A polled watch does so at least every 90 s.
    watches.deadline += Duration::from_secs(90);
    remove("node-a", "stale");
    watches.show(health, &[Passing, Maintenance]);
}

#[test]
fn a_sidecar_proxy_has_its_services_tags_but_its_own_kind_and_maintenance() {
    let world = world!();
    let consul = Consul::start(&world);
    let web =
        json!({"Name": "web", "Port": 80, "Tags": ["edge"], "Connect": {"SidecarService": {}}});
    consul.put("/v1/agent/service/register", web);
    let facts = |it: &Registration| (it.kind, it.instance.tags.join(","), it.instance.health);
    let mut proxy = Watches::start(&consul, "web-sidecar-proxy");
    // Nothing listens on its port.
    proxy.show(facts, &[(ServiceKind::ConnectProxy, "edge".into(), Health::Critical)]);

    let mut web = Watches::start(&consul, "web");
    let maintain = |what: &str, on: bool| {
        consul.put(&format!("/v1/agent/{what}?enable={on}"), serde_json::Value::Null);
    };
    let mut has = |health| web.show(facts, &[(ServiceKind::Typical, "edge".into(), health)]);
    maintain("service/maintenance/web-sidecar-proxy", true);
    proxy.show(|it| it.instance.health, &[Health::Maintenance]);
    has(Health::Passing);
    for what in ["service/maintenance/web", "maintenance"] {
        maintain(what, true);
        has(Health::Maintenance);
        maintain(what, false);
        has(Health::Passing);
    }
}

#[test]
fn hidden_nodes_are_noticed_for_a_service_in_another_case() {
    let world = world!();
    let consul = Consul::start_with_acls(&world);
    consul.register(&Instance::new("Web", "v1", world.address()));
    consul.set_weights("web", &[("v1", 1)]);
    let rules = r#"key_prefix "" { policy = "read" } service_prefix "" { policy = "read" }"#;
    let mut plan = consul.serin(&world, &["plan", "--json"]);
    Ran::of(plan.env("CONSUL_HTTP_TOKEN", consul.token("no-nodes", rules)))
        .says(1, &[r#"node:read on the nodes of "web""#]);
}
