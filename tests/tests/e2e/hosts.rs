//! Which app a request is for, and what its upstream sees.

use serde_json::json;
use serin_tests::{Consul, Instance, Proxy, Request, Stack, on_every_proxy, on_one_proxy, world};

on_every_proxy!(
    hosts_choose_the_app,
    the_longest_path_wins_and_can_be_stripped,
    the_upstream_host_and_port_can_be_replaced,
);
on_one_proxy!(
    flags_set_the_default_upstream_host_and_port,
    only_apps_with_keys_or_the_exposing_tag_are_routed + gossip,
    a_sidecar_can_be_limited_to_some_apps,
    an_app_with_no_instance_is_listed_and_refused,
);

fn hosts_choose_the_app(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    for app in ["web", "shop"] {
        consul.deploy(&world, app, &[(app, 1)]);
    }
    consul.set("shop", &[("hosts", "buy.example.com, *.stores.example.com")]);
    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();

    for host in ["web", "web.example.com", "WEB.example.com.:8080"] {
        assert_eq!(client.backend(Request::to(host)), "web", "{host}");
    }
    for host in ["buy.example.com", "Buy.Example.com:443", "north.stores.example.com"] {
        assert_eq!(client.backend(Request::to(host)), "shop", "{host}");
    }
    for host in ["shop", "stores.example.com", "webs.example.com", "example.web"] {
        client.send(Request::to(host)).assert_refused(404);
    }
}

fn the_longest_path_wins_and_can_be_stripped(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    for (app, paths, strip) in
        [("site", "/", "false"), ("api", "/api", "false"), ("admin", "/api/admin,/ops", "true")]
    {
        consul.deploy(&world, app, &[(app, 1)]);
        consul.set(app, &[("hosts", "example.com"), ("paths", paths), ("stripPath", strip)]);
    }
    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();
    let mut get = |path| client.send(Request::to("example.com").path(path));

    for (path, app, seen) in [
        ("/", "site", "/"),
        ("/apiary", "site", "/apiary"),
        ("/api", "api", "/api"),
        ("/api/users?a=1", "api", "/api/users?a=1"),
        ("/api/admin", "admin", "/"),
        ("/api/admin/users?a=1", "admin", "/users?a=1"),
        ("/ops?a=1", "admin", "/?a=1"),
    ] {
        let reply = get(path);
        assert_eq!([reply.backend(), reply.header("seen-path")], [app, seen], "{path}");
    }
    assert_eq!(get("/api/../index").backend(), "site");
    assert_eq!(get("/x/../api/admin/users").backend(), "admin");
}

fn the_upstream_host_and_port_can_be_replaced(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let address = world.backend("real");
    world.resolve("one.serin.test", address);
    consul.deploy(&world, "kept", &[("v1", 1)]);
    consul.register(
        &Instance::new("moved", "v1", world.backend("registered"))
            .with("Address", "one.serin.test"),
    );
    consul.set(
        "moved",
        &[
            ("versions/v1/weight", "1"),
            ("upstreamHost", "address"),
            ("upstreamPort", &address.port().to_string()),
        ],
    );
    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();

    assert_eq!(
        client.send(Request::to("kept.example.com")).header("seen-host"),
        "kept.example.com"
    );
    let reply = client.send(Request::to("moved"));
    assert_eq!(reply.backend(), "real");
    assert_eq!(reply.header("seen-host").split(':').next(), Some("one.serin.test"));
}

fn flags_set_the_default_upstream_host_and_port(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let address = world.backend("real");
    for app in ["web", "kept"] {
        consul.deploy(&world, app, &[("v1", 1)]);
    }
    consul.set("kept", &[("upstreamHost", "preserve")]);
    let args = ["--upstream-host", "address", "--upstream-port", &address.port().to_string()];
    let stack = Stack::start_with(&world, &consul, kind, &args);
    let mut client = stack.client();

    let reply = client.send(Request::to("web"));
    assert_eq!(reply.backend(), "real");
    assert_eq!(reply.header("seen-host").split(':').next(), Some(&*address.ip().to_string()));
    assert_eq!(client.send(Request::to("kept")).header("seen-host"), "kept");
}

fn only_apps_with_keys_or_the_exposing_tag_are_routed(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let tagged = |app| Instance::new(app, app, world.backend(app)).with("Tags", json!(["public"]));
    consul.register(&tagged("blog"));
    consul.register(&Instance::new("database", "database", world.backend("database")));
    let stack = Stack::start_with(&world, &consul, kind, &["--expose-tag", "public"]);
    assert_eq!(stack.serving("blog"), ["blog"]);
    stack.client().send(Request::to("database")).assert_refused(404);

    consul.register(&tagged("wiki"));
    stack.wait_until_live(|routes| routes.is_up("wiki", "all"));
    assert_eq!(stack.serving("wiki"), ["wiki"]);
}

fn a_sidecar_can_be_limited_to_some_apps(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    for app in ["shop-eu", "shop-us", "web", "webhooks"] {
        consul.deploy(&world, app, &[("v1", 1)]);
    }
    let stack = Stack::start_with(&world, &consul, kind, &["--apps", "shop-*,web"]);
    assert_eq!(stack.sidecar.routes().apps(), ["shop-eu", "shop-us", "web"]);
    assert_eq!(stack.serving("shop-us"), ["v1"]);
    stack.client().send(Request::to("webhooks")).assert_refused(404);
}

fn an_app_with_no_instance_is_listed_and_refused(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.set_weights("web", &[("v1", 1)]);
    let stack = Stack::start(&world, &consul, kind);
    assert_eq!(stack.sidecar.routes().weight("web", "v1"), Some(1.0));
    stack.client().send(Request::to("web")).assert_refused(503);
}
