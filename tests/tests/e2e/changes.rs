//! Changes while traffic flows.

use serin_tests::{
    Consul, GrpcStream, Instance, Load, Proxy, Request, Stack, WebSocket, on_every_proxy, world,
};

on_every_proxy!(
    changes_under_load_fail_nothing_and_cut_no_stream + gossip,
    the_last_state_of_a_burst_wins + gossip,
    apps_come_and_go + gossip
);

fn changes_under_load_fail_nothing_and_cut_no_stream(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    consul.set_weights("web", &[("v1", 1), ("v2", 0)]);
    let first = Instance::new("web", "v1", world.backend("first"));
    consul.register(&first);
    let stack = Stack::start(&world, &consul, kind);
    let address = stack.proxy().address;
    let mut websocket = WebSocket::open(address, "web");
    let mut grpc = GrpcStream::open(stack.proxy().grpc, "web");
    let workers = stack.proxy().process.children();
    assert_eq!(workers.len(), if kind == Proxy::Nginx { 2 } else { 0 });

    // The instance that holds both streams is among those that come and go.
    for version in ["v1", "v2"] {
        consul.register(&Instance::new("web", version, world.backend(version)));
        let refusing = world.address();
        consul.register(&Instance::new("web", version, refusing));
    }
    stack.wait_until_live(|routes| routes.instances("web", "v2").len() == 2);
    let load = Load::start(address, "web");
    for change in 1..=200 {
        match change % 10 {
            3 => {
                consul.deregister(&first);
                stack.wait_until_live(|routes| routes.instances("web", "v1").len() == 2);
            }
            7 => {
                consul.register(&first);
                stack.wait_until_live(|routes| routes.instances("web", "v1").len() == 3);
            }
            _ => stack.shift(&consul, "web", &[("v1", 200 - change), ("v2", change)]),
        }
        load.wait_for_more(10);
        websocket.assert_echoes(&change.to_string());
        grpc.assert_echoes(&change.to_string());
    }

    assert_eq!(Vec::from_iter(load.finish().into_keys()), ["first", "v1", "v2"]);
    grpc.finish();
    assert_eq!(stack.proxy().process.children(), workers);
    assert_eq!(stack.serving("web"), ["v2"]);
}

fn the_last_state_of_a_burst_wins(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 1)]);
    let passing = Instance::new("web", "v2", world.backend("passing"));
    let stack = Stack::start(&world, &consul, kind);

    for weight in 1..=150 {
        consul.register(&passing);
        consul.set_weights("web", &[("v1", weight), ("v2", 1)]);
        consul.deregister(&passing);
    }
    consul.register(
        &Instance::new("web", "v2", world.backend("last"))
            .on_node("last", &world.address().ip().to_string()),
    );
    consul.set_weights("web", &[("v1", 0)]);

    stack.wait_until_live(|routes| {
        routes.weight("web", "v1") == Some(0.0)
            && routes.instances("web", "v2").iter().any(|item| item["node"] == "last")
    });
    assert_eq!(stack.serving("web"), ["last", "v2"]);
}

fn apps_come_and_go(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let stack = Stack::start(&world, &consul, kind);
    stack.client().send(Request::to("web")).assert_refused(404);

    for app in ["web", "shop"] {
        consul.deploy(&world, app, &[(app, 1)]);
        stack.wait_until_live(|routes| routes.is_up(app, app));
        assert_eq!(stack.serving(app), [app]);
    }

    consul.delete("web");
    stack.wait_until_live(|routes| routes.apps() == ["shop"]);
    stack.client().send(Request::to("web")).assert_refused(404);
    assert_eq!(stack.serving("shop"), ["shop"]);
}
