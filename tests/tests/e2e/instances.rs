//! Which instances serve.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde_json::{Value, json};
use serin_tests::{
    Consul, Instance, Plan, Proxy, Request, Sidecar, Stack, on_every_proxy, on_one_proxy,
    wait_until, world,
};

on_every_proxy!(
    instances_share_by_their_consul_weights + gossip,
    ipv6_and_localhost_addresses_work,
    a_host_name_is_resolved_again,
);
on_one_proxy!(
    the_version_comes_from_id_then_meta_then_tag + gossip,
    only_passing_instances_serve + gossip,
    a_flag_admits_warning_instances,
    maintenance_removes_even_the_last_instance + gossip,
    a_version_below_min_healthy_gets_nothing,
    one_id_on_two_nodes_is_two_instances,
);

fn the_version_comes_from_id_then_meta_then_tag(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    consul.set_weights("web", &[("v1", 1), ("v2", 0)]);
    for (id, meta, tag) in [
        ("v1", "v2", "v2"),
        ("meta", "v1", "v2"),
        ("tag", "", "v1"),
        ("other", "v2", "v1"),
        ("none", "", "x"),
    ] {
        let instance = Instance::new("web", id, world.backend(id));
        consul
            .register(&instance.with("Meta", json!({"version": meta})).with("Tags", json!([tag])));
    }
    assert_eq!(Stack::start(&world, &consul, kind).serving("web"), ["meta", "tag", "v1"]);
}

fn only_passing_instances_serve(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    consul.set_weights("web", &[("v1", 1)]);
    let instances = ["a", "b"].map(|name| Instance::new("web", "v1", world.backend(name)));
    consul.register_all(&instances);
    let stack = Stack::start(&world, &consul, kind);
    let expect = |names: &[&str]| {
        stack.wait_until_live(|routes| routes.instances("web", "v1").len() == names.len());
        assert_eq!(stack.serving("web"), names);
    };

    for set_check in [Consul::set_health, Consul::set_node_health] {
        for status in ["critical", "warning"] {
            set_check(&consul, &instances[1], status);
            expect(&["a"]);
            set_check(&consul, &instances[1], "passing");
            expect(&["a", "b"]);
        }
    }
}

fn a_flag_admits_warning_instances(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.set_weights("web", &[("v1", 1)]);
    for status in ["passing", "warning", "critical"] {
        let instance = Instance::new("web", "v1", world.backend(status));
        consul.register(&instance);
        consul.set_health(&instance, status);
    }
    let stack = Stack::start_with(&world, &consul, kind, &["--allow-warning"]);
    assert_eq!(stack.serving("web"), ["passing", "warning"]);
}

fn maintenance_removes_even_the_last_instance(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    consul.set_weights("web", &[("v1", 1)]);
    let service = json!({"Name": "web", "ID": "v1", "Port": world.backend("v1").port()});
    consul.put("/v1/agent/service/register", service);
    let stack = Stack::start(&world, &consul, kind);
    stack.wait_until_live(|routes| routes.is_up("web", "v1"));

    for switch in ["/v1/agent/service/maintenance/v1", "/v1/agent/maintenance"] {
        consul.put(&format!("{switch}?enable=true"), Value::Null);
        stack.wait_until_live(|routes| !routes.is_up("web", "v1"));
        stack.client().send(Request::to("web")).assert_refused(503);

        consul.put(&format!("{switch}?enable=false"), Value::Null);
        stack.wait_until_live(|routes| routes.is_up("web", "v1"));
        assert_eq!(stack.serving("web"), ["v1"]);
    }
}

fn a_version_below_min_healthy_gets_nothing(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 1)]);
    consul.set("web", &[("versions/v2/minHealthy", "2")]);
    let stack = Stack::start(&world, &consul, kind);
    assert_eq!(stack.serving("web"), ["v1"]);

    let second = Instance::new("web", "v2", world.backend("v2"));
    consul.register(&second);
    stack.wait_until_live(|routes| routes.is_up("web", "v2"));
    assert_eq!(stack.serving("web"), ["v1", "v2"]);

    consul.set_health(&second, "critical");
    stack.wait_until_live(|routes| !routes.is_up("web", "v2"));
    assert_eq!(stack.serving("web"), ["v1"]);
}

fn instances_share_by_their_consul_weights(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    consul.set_weights("web", &[("v1", 1)]);
    consul.register(&Instance::new("web", "v1", world.backend("small")).weight(1));
    consul.register(&Instance::new("web", "v1", world.backend("large")).weight(4));
    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();

    // One user throughout, as the instance must not follow the key.
    let small =
        (0..1000).filter(|_| client.backend(Request::to("web").user("alice")) == "small").count();
    // Over six standard deviations.
    assert!(small.abs_diff(200) < 80, "{small} of 1000");
}

fn ipv6_and_localhost_addresses_work(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.set_weights("web", &[("v1", 1)]);
    let ipv6 = |name| world.backend_at(name, (Ipv6Addr::LOCALHOST, 0).into());
    let (named, local) =
        (ipv6("ipv6-name"), world.backend_at("localhost", (Ipv4Addr::LOCALHOST, 0).into()));
    world.resolve("six.serin.test", named);
    consul.register(&Instance::new("web", "v1", ipv6("ipv6")));
    consul.register(&Instance::new("web", "v1", named).with("Address", "six.serin.test"));
    consul.register(&Instance::new("web", "v1", local).on_node("local", "localhost"));
    assert_eq!(
        Stack::start(&world, &consul, kind).serving("web"),
        ["ipv6", "ipv6-name", "localhost"]
    );
}

fn a_host_name_is_resolved_again(kind: Proxy) {
    // Two new worlds give the same port on two addresses.
    let (world, elsewhere) = (world!(), world!());
    let (old, new) = (world.backend("old"), elsewhere.backend("new"));
    let consul = Consul::start(&world);
    consul.set_weights("web", &[("v1", 1)]);
    consul.register(&Instance::new("web", "v1", old).with("Address", "web.serin.test"));
    world.resolve("web.serin.test", old);
    let stack = Stack::start(&world, &consul, kind);
    assert_eq!(stack.serving("web"), ["old"]);

    world.resolve("web.serin.test", new);
    wait_until("the new address to serve", || stack.serving("web") == ["new"]);
}

fn one_id_on_two_nodes_is_two_instances(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.set_weights("web", &[("v1", 1)]);
    let instances = ["a", "b"].map(|name| {
        let (host, address) = (format!("{name}.serin.test"), world.backend(name));
        world.resolve(&host, address);
        let instance = Instance::new("web", "v1", address).on_node(&format!("rack/{name}"), &host);
        consul.register(&instance);
        instance
    });
    let stack = Stack::start(&world, &consul, kind);
    assert_eq!(stack.serving("web"), ["a", "b"]);

    consul.deregister(&instances[0]);
    stack.wait_until_live(|routes| routes.instances("web", "v1").len() == 1);
    assert_eq!(stack.sidecar.routes().instances("web", "v1")[0]["node"], "rack/b");
    assert_eq!(stack.serving("web"), ["b"]);
}

#[test]
fn thousands_of_instances_are_listed_alike_everywhere() {
    const COUNT: usize = 6369;
    fn sorted(list: &[Value], fields: [&str; 4]) -> Vec<[String; 4]> {
        let row = |item: &Value| fields.map(|field| item.pointer(field).unwrap().to_string());
        let mut rows: Vec<_> = list.iter().map(row).collect();
        rows.sort();
        rows
    }
    let world = world!();
    let consul = Consul::start(&world);
    consul.set_weights("web", &[("v1", 1)]);
    // Each ID recurs on many nodes.
    let instances: Vec<_> = (0..COUNT)
        .map(|n| {
            let address = world.address();
            Instance::new("web", &format!("web-{}", n % 7), address)
                .on_node(&format!("node-{}", n / 7), &address.ip().to_string())
                .with("Tags", json!(["v1"]))
        })
        .collect();
    let (early, late) = instances.split_at(COUNT - 200);
    consul.register_all(early);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    consul.register_all(late);
    sidecar.wait_for_routes(|routes| routes.instances("web", "v1").len() == COUNT);

    let routes = sidecar.routes();
    let health = consul.get("/v1/health/service/web");
    let in_consul = sorted(
        health.as_array().unwrap(),
        ["/Node/Node", "/Service/ID", "/Node/Address", "/Service/Port"],
    );
    let in_routes = sorted(routes.instances("web", "v1"), ["/node", "/id", "/address", "/port"]);
    assert!(in_consul == in_routes, "Consul and /v1/routes differ");
    let plan = Plan::of(&world, &consul);
    assert!(
        plan.routes.instances("web", "v1") == routes.instances("web", "v1"),
        "plan and /v1/routes differ"
    );
}
