//! `--route-tags`.

use serde_json::json;
use serin_tests::{
    Backend, Certificates, Consul, Instance, Nomad, Proxy, Ran, Request, Sidecar, Stack, World,
    on_both_sources, on_every_proxy, on_one_proxy, wait_until, world,
};

on_every_proxy!(nomad_jobs_with_fabios_tags_need_no_key, fabios_options_mean_what_they_mean_there);
on_both_sources!(serin_tags_give_keys_and_kv_wins);
on_one_proxy!(routes_in_tags_outlast_a_restart_without_consul);

fn tagged(world: &World, service: &str, name: &str, tags: &[&str]) -> Instance {
    Instance::new(service, name, world.backend(name)).with("Tags", json!(tags))
}

fn nomad_jobs_with_fabios_tags_need_no_key(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let (nomad, route) = (Nomad::start(&world, &consul), "shop.test/");
    let stack = Stack::start_with(&world, &consul, kind, &["--route-tags", "fabio", "--no-report"]);
    let web = json!({"Tags": ["urlprefix-shop.test/"], "CanaryTags": ["urlprefix-shop.test/ weight=0.25", "urlprefix-next.test/"]});
    nomad.run_service("web", web.clone(), world.backend("v1"), 0);
    let api = json!({"Tags": ["urlprefix-shop.test/api strip=/api"]});
    nomad.run_service("api", api, world.backend("api"), 0);
    nomad.wait_for_success();
    stack.wait_until_live(|routes| {
        routes.instances(route, "web:rest").len() == 2 && routes.is_up("shop.test/api", "api:rest")
    });
    let reply = stack.client().send(Request::to("shop.test").path("/api/cart?a=1"));
    assert_eq!([reply.backend(), reply.header("seen-path")], ["api", "/cart?a=1"]);
    stack.client().send(Request::to("web")).assert_refused(404);
    let load = stack.load("shop.test");

    nomad.run_service("web", web, world.backend("v2"), 1);
    stack.wait_until_live(|routes| routes.weight(route, "web:weighted") == Some(25.0));
    let tally = stack.tally("shop.test", 400);
    assert!((70..130).contains(&tally["v2"]), "{tally:?}");
    assert_eq!(stack.tally("shop.test", 400), tally, "the weight is sticky");
    assert_eq!(stack.serving("next.test"), ["v2"]);

    nomad.promote();
    nomad.wait_for_success();
    stack.wait_until_serving("shop.test", &["v2"]);
    stack.wait_until_live(|routes| routes.apps() == [route, "shop.test/api"]);
    load.finish_among(&["v1", "v2"]);
    assert_eq!(consul.try_get("/v1/kv/?keys").unwrap_or(json!([])), json!([]));
}

fn fabios_options_mean_what_they_mean_there(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let (address, certificates) =
        (world.address(), Certificates::for_name(&world, "safe.service.consul"));
    let safe = Backend::secure("safe", world.address(), &certificates);
    let tags = [
        "urlprefix-/",
        "urlprefix-/foo strip=/foo prepend=/baz",
        "urlprefix-/admin allow=ip:10.0.0.0/8",
        "urlprefix-*.$DC.test/own/ host=dst",
        "urlprefix-:3306 proto=tcp",
    ];
    for instance in [
        Instance::new("web", "web", world.backend_at("web", address)).with("Tags", json!(tags)),
        tagged(
            &world,
            "web",
            "other",
            &[
                "urlprefix-/admin",
                "urlprefix-/Bar/x strip=/Bar",
                "urlprefix-/ redirect=301,https://a.test",
            ],
        ),
        Instance::new("safe", "safe", safe.address())
            .with("Tags", json!(["urlprefix-safe.test proto=https"])),
        tagged(&world, "web-sidecar-proxy", "mesh", &["urlprefix-/"])
            .with("Kind", "connect-proxy")
            .with("Proxy", json!({"DestinationServiceName": "web"})),
    ] {
        consul.register(&instance);
    }
    let sidecar = Sidecar::start(&world, &consul, &["--route-tags", "fabio"]);
    let stack = Stack {
        proxies: vec![kind.start_with_ca(&world, &sidecar.feed, &certificates.path("ca.pem"))],
        sidecar,
    };
    stack.wait_until_live(|_| true);
    let send = |host: &str, path: &str| stack.client().send(Request::to(host).path(path));
    for (host, path, expected) in [
        ("a.test", "/foo/bar", ["web", "/baz/bar", "a.test"]),
        ("a.test", "/foobar?x", ["web", "/baz/bar?x", "a.test"]),
        ("a.test", "/foo", ["web", "/baz/", "a.test"]),
        ("a.test", "/Bar/xy", ["other", "/xy", "a.test"]),
        ("a.test", "/bar/xy", ["web", "/bar/xy", "a.test"]),
        ("a.b.dc1.test", "/own/", ["web", "/own/", &address.to_string()]),
        ("a.b.dc1.test", "/own", ["web", "/own", "a.b.dc1.test"]),
        ("safe.test", "/foo", ["safe", "/foo", "safe.test"]),
    ] {
        let reply = send(host, path);
        assert_eq!(
            [reply.backend(), reply.header("seen-path"), reply.header("seen-host")],
            expected
        );
    }
    assert_eq!(send("a.test", "/foo/bar").header("seen-x-forwarded-prefix"), "/foo");
    assert_eq!(stack.serving("a.test"), ["web"]);
    for path in ["/admin", "/admin/users", "/administrator", "/x/../%61dmin"] {
        send("a.test", path).assert_refused(503);
    }
    let words = [
        r#"the option "allow", which restricts access, so the route is refused"#,
        "option redirect=301",
        "by its port",
    ];
    Ran::of(&mut consul.serin(&world, &["plan", "--route-tags", "fabio"])).says(1, &words);
    stack.sidecar.ask(&world, &["status"]).says(0, &words[..1]);
}

fn serin_tags_give_keys_and_kv_wins(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let instance = |name: &str, host: &str| {
        let tags = [&*format!("Serin.Hosts = {host}"), "serin.versionHeader=x-version", name];
        tagged(&world, "web", name, &tags)
    };
    let all = [instance("v1", "shop.test"), instance("v2", "new.test"), instance("v3", "new.test")];
    consul.register(&all[0]);
    consul.register(&tagged(&world, "plain", "plain", &["urlprefix-/"]));
    let stack = Stack::start_with(&world, &consul, kind, &["--route-tags", "SERIN"]);
    assert_eq!(stack.sidecar.routes().apps(), ["web"]);
    assert_eq!(stack.client().send(Request::to("shop.test")).header("x-version"), "all");

    consul.register(&all[1]);
    stack.wait_until_serving("shop.test", &["v1", "v2"]);
    let warning = r#"instances disagree: "shop.test" is used, and not "new.test""#;
    let warnings = stack.sidecar.routes().0["apps"]["web"]["warnings"].take();
    assert_eq!(warnings, json!([{"key": "tag serin.Hosts", "cause": warning}]));
    consul.register(&all[2]);
    stack.wait_until_live(|routes| routes.0["apps"]["web"]["hosts"] == json!(["new.test"]));

    consul.set("web", &[("HOSTS", "kv.test"), ("versions/v3/groups", "alice")]);
    stack.wait_until_live(|routes| routes.0["apps"]["web"]["hosts"] == json!(["kv.test"]));
    consul.set("web", &[("versions/all/weight", "1")]);
    stack.wait_until_live(|routes| routes.is_up("web", "all"));
    assert_eq!(stack.client().send(Request::to("kv.test").user("alice")).header("x-version"), "v3");
    assert_eq!(stack.serving("kv.test"), ["v1", "v2"]);
}

fn routes_in_tags_outlast_a_restart_without_consul(kind: Proxy) {
    let world = world!();
    let mut consul = Consul::start(&world);
    let all = [
        tagged(
            &world,
            "web",
            "web",
            &[
                "urlprefix-a.test/ prepend=/x",
                "urlprefix-a.test/admin auth=staff",
                "serin.versionHeader=x-version",
            ],
        ),
        tagged(&world, "shop", "shop", &["serin.hosts=b.test"]),
    ];
    consul.register_all(&all);
    let mut stack = Stack::start_with(&world, &consul, kind, &["--route-tags", "serin,fabio"]);
    wait_until("the routes to be saved", || stack.sidecar.saved_routes().exists());
    super::after_restarts(&world, &mut consul, &mut stack, kind, |stack| {
        let reply = stack.client().send(Request::to("a.test"));
        assert_eq!([reply.header("seen-path"), reply.header("x-version")], ["/x/", "web:rest"]);
        stack.client().send(Request::to("a.test").path("/admin")).assert_refused(503);
        assert_eq!(stack.serving("b.test"), ["shop"]);
    });
    consul.respawn(&world);
    // This Consul has lost its catalog, and the routes are held until the instances are back.
    stack.wait_for_holds(&["a.test/", "shop"]);
    assert_eq!(stack.serving("a.test"), ["web"]);
    consul.register_all(&all);
    stack.wait_for_holds(&[]);
    assert_eq!([stack.serving("a.test"), stack.serving("b.test")], [["web"], ["shop"]]);
}
