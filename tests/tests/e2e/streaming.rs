//! Health by Consul's subscription stream. The consul crate tests the same logic on a scripted server.

use std::net::SocketAddr;

use serde_json::json;
use serin_tests::{
    Cluster, Consul, Instance, Meter, READ_ONLY, Security, Sidecar, World, wait_until, world,
};

const INSTANCES: usize = 6369;

fn sidecar(world: &World, cluster: &Cluster, server: SocketAddr) -> Sidecar {
    let mut sidecar = Sidecar::spawn(world, &world.address().to_string(), |command| {
        cluster.configure_server(command, server).arg("--no-report");
    });
    sidecar.wait_until_ready();
    sidecar
}

fn wait_for_instances(sidecar: &Sidecar, count: usize) {
    sidecar.wait_for_metrics(&[&format!(
        r#"serin_version_instances{{app="web",version="v1"}} {count}"#
    )]);
}

fn instance(number: usize) -> Instance {
    let address = SocketAddr::from(([127, 250, (number >> 8) as u8, number as u8], 8080));
    Instance::new("web", &format!("web-{number}"), address).with("Tags", ["v1"])
}

#[test]
#[ignore = "needs Consul 1.10 or later in SERIN_TEST_CONSUL"]
fn one_failing_instance_of_thousands_costs_a_few_bytes_even_after_a_lost_connection() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::FULL);
    let (consul, instances) = (cluster.server(), Vec::from_iter((0..INSTANCES).map(instance)));
    consul.register_all(&instances);
    consul.set_weights("web", &[("v1", 1)]);
    let meter = Meter::start(&world, cluster.rpc_address());
    // A server can resume a stream only while some client still follows that service.
    let sidecars = [meter.address, cluster.rpc_address()].map(|it| sidecar(&world, &cluster, it));
    let bytes_to_fail = |number: usize| {
        meter.take();
        consul.set_health(&instances[number], "critical");
        sidecars.iter().for_each(|it| wait_for_instances(it, INSTANCES - 1 - number));
        meter.take()
    };
    let mut bytes = Vec::from_iter((0..9).map(bytes_to_fail));
    bytes.sort_unstable();
    println!("bytes for each change: {bytes:?}");
    assert!(bytes[4] < 2048, "{bytes:?}");

    meter.cut();
    let mut resumed = 0;
    wait_until("a new connection", || {
        resumed += meter.take();
        sidecars[0].process.log().matches("using a Consul server").count() == 2
    });
    // The sidecar asks for the leader every 2 s, and it has long resubscribed by the next answer.
    for _ in 0..3 {
        wait_until("more answers", || Some(meter.take()).inspect(|more| resumed += more) > Some(0));
    }
    resumed += bytes_to_fail(9);
    assert!(resumed < 50_000, "{resumed}");
}

#[test]
#[ignore = "needs Consul 1.10 or later in SERIN_TEST_CONSUL"]
fn a_stream_gives_what_a_query_gives_and_a_lost_permission_removes_nothing() {
    let world = world!();
    let mut cluster = Cluster::start(&world, 1, Security::FULL);
    cluster.token = Some(cluster.server().token("streams", READ_ONLY));
    let consul = cluster.server();
    consul.deploy(&world, "web", &[("v1", 1)]);
    let streaming = sidecar(&world, &cluster, cluster.rpc_address());
    let agrees_with_a_query = || {
        let queried = sidecar(&world, &cluster, cluster.rpc_address()).routes().0["apps"].take();
        streaming.wait_for_routes(|routes| routes.0["apps"] == queried);
    };
    let [weighted, moved, renamed, failed] = [1, 2, 3, 4].map(instance);
    let weighted = weighted.weight(7).with("Meta", json!({"note": "é \"quoted\""}));
    [&weighted, &moved, &renamed, &failed].into_iter().for_each(|it| consul.register(it));
    wait_for_instances(&streaming, 5);
    agrees_with_a_query();

    consul.register(&moved.with("Port", 9090).with("Address", "127.251.0.1"));
    consul.register(&renamed.with("Service", "shop"));
    consul.set_node_health(&failed, "critical");
    consul.deregister(&weighted);
    wait_for_instances(&streaming, 2);
    agrees_with_a_query();

    let policy = consul.get("/v1/acl/policy/name/streams")["ID"].take();
    let set_rules = |rules: &str| {
        let path = format!("/v1/acl/policy/{}", policy.as_str().unwrap());
        consul.put(&path, json!({"Name": "streams", "Rules": rules}));
    };
    set_rules(r#"key_prefix "" { policy = "read" }"#);
    streaming.wait_until_stale("web");
    wait_for_instances(&streaming, 2);
    set_rules(READ_ONLY);
    streaming.wait_until_fresh();
    consul.register(&weighted);
    wait_for_instances(&streaming, 3);
}

#[test]
#[ignore = "needs Consul 1.10 or later in SERIN_TEST_CONSUL"]
fn a_server_with_streaming_off_is_queried() {
    let world = world!();
    let consul = Consul::start_with(
        &world,
        world.address(),
        json!({"rpc": {"enable_streaming": false}, "use_streaming_backend": false}),
    );
    consul.deploy(&world, "web", &[("v1", 1)]);
    let leader = consul.get("/v1/status/leader");
    let mut sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        command.args(["--server", leader.as_str().unwrap()]);
    });
    sidecar.process.wait_for_log(&["using blocking queries with this server"]);
    consul.register(&instance(1));
    wait_for_instances(&sidecar, 2);
}

#[test]
#[ignore = "needs Consul 1.10 or later in SERIN_TEST_CONSUL"]
fn hundreds_of_services_share_one_connection() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let (consul, apps) = (cluster.server(), Vec::from_iter((0..500).map(|it| format!("app{it}"))));
    apps.iter().for_each(|app| consul.set_weights(app, &[("v1", 1)]));
    let mut sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        cluster.configure_server(command, cluster.rpc_address()).args(["--log-level", "debug"]);
    });
    sidecar.wait_until_ready();
    for (count, id) in [(1, "a"), (2, "b")] {
        let instance = |app: &String| {
            Instance::new(app, id, SocketAddr::from(([127, 250, 0, count as u8], 8080)))
                .with("Tags", ["v1"])
        };
        consul.register_all(&Vec::from_iter(apps.iter().map(instance)));
        sidecar.wait_for_routes(|routes| {
            apps.iter().all(|app| routes.instances(app, "v1").len() == count)
        });
    }
    let log = sidecar.process.log();
    assert!(log.contains("DEBUG") && !log.contains("the stream has failed"), "{log}");
}
