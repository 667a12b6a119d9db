//! The keys `versionHeader`, `rewritePath` and `stripPrefix`, and how all keys outlast a restart.

use serde_json::json;
use serin_tests::{
    Consul, Instance, Proxy, Ran, Request, Sidecar, Stack, on_every_proxy, on_one_proxy,
    wait_until, world,
};

use super::{after_restarts, set};

on_every_proxy!(
    the_version_header_replaces_a_clients_own_and_stays_text,
    the_instance_learns_what_was_removed_from_the_path,
);
on_one_proxy!(every_key_comes_back_from_the_data_folder_and_from_a_proxy);

fn the_version_header_replaces_a_clients_own_and_stays_text(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let odd = Instance::new("web", "odd", world.backend("odd"));
    consul.register(&odd.with("Meta", json!({"version": "é 1%\r\nX-Evil: 1"})));
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.set(
        "web",
        &[("versions/é 1%\r\nX-Evil: 1/groups", "alice"), ("versionHeader", "X-Backend")],
    );
    let stack = Stack::start(&world, &consul, kind);
    for (user, version) in [("bob", "v1"), ("alice", "%C3%A9%201%25%0D%0AX-Evil:%201")] {
        let request =
            Request::to("web").user(user).header("x-backend", "a").header("X-BACKEND", "b");
        let reply = stack.client().send(request);
        for name in ["x-backend", "seen-x-backend"] {
            assert_eq!(Vec::from_iter(reply.headers.get_all(name)), [version], "{name}");
        }
    }
    Ran::of(&mut consul.serin(&world, &["set", "web", "--key", "versionHeader=Content-Length"]))
        .says(1, &["a header that is free to use"]);
}

fn the_instance_learns_what_was_removed_from_the_path(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let stack = Stack::start(&world, &consul, kind);
    for (keys, cases) in [
        (
            &["paths=/api,/", "stripPath=true"][..],
            &[("/api/a?b", "/a?b", "/api"), ("/x", "/x", "")][..],
        ),
        (
            &["stripPath=", "rewritePath=/v2/"],
            &[("/api?b", "/v2?b", "/api"), ("//api/./a/", "/v2/a/", "/api"), ("/x", "/v2/x", "")],
        ),
        (&["rewritePath=/"], &[("/api", "/", "/api")]),
        (
            &["paths=/api*", "rewritePath=/v2"],
            &[("/apiary", "/v2/ary", "/api"), ("/api../x", "/v2/x", "/api")],
        ),
        (&["paths=/api/v1", "stripPrefix=/api"], &[("/api/v1/a", "/v2/v1/a", "/api")]),
    ] {
        set(&world, &consul, keys);
        for (path, sent, prefix) in cases {
            let reply = stack
                .client()
                .send(Request::to("web").path(path).header("x-forwarded-prefix", "/forged"));
            let seen =
                reply.headers.get("seen-x-forwarded-prefix").map_or("", |it| it.to_str().unwrap());
            assert_eq!((reply.header("seen-path"), seen), (*sent, *prefix), "{keys:?} {path}");
            let explained =
                stack.sidecar.ask(&world, &["explain", &format!("web{path}"), "--json"]).json();
            assert_eq!(explained["target"], *sent);
        }
    }
}

const KEYS: [(&str, &str); 10] = [
    ("groupingStrategy", "cookie:visitor"),
    ("setCookie", "1h"),
    ("versionHeader", "x-version"),
    ("paths", "/api*"),
    ("rewritePath", "/v2"),
    ("stripPrefix", "/a"),
    ("mirrorMethods", "POST"),
    ("upstreamHost", "address_and_port"),
    ("versions/v1/lane", "blue"),
    ("versions/v2/mirror", "12.5%"),
];

fn every_key_comes_back_from_the_data_folder_and_from_a_proxy(kind: Proxy) {
    let world = world!();
    let mut consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    consul.set("web", &KEYS);
    let mut stack = Stack::start(&world, &consul, kind);
    Ran::of(&mut consul.serin(&world, &["plan"])).says(0, &["lane: web v1", "copies of 12.5% of"]);
    let state = |stack: &Stack| {
        let reply = stack.client().send(Request::to("web").path("/api"));
        let seen =
            ["seen-path", "seen-host", "seen-baggage", "x-version"].map(|name| reply.header(name));
        let attributes = reply.header("set-cookie").split_once(';').unwrap().1;
        json!([seen, attributes])
    };
    let before = state(&stack);
    wait_until("the routes to be saved", || stack.sidecar.saved_routes().exists());
    after_restarts(&world, &mut consul, &mut stack, kind, |stack| assert_eq!(state(stack), before));
}

#[test]
fn status_names_each_key_that_the_released_filter_ignores() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    consul.set("web", &KEYS);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let _proxy = Proxy::BuiltIn.start_with_released_filter(&world, &sidecar.feed);
    wait_until("all to be named", || {
        let status = sidecar.status();
        let keys = status["unsupported"].as_array().unwrap().iter().map(|it| &it["key"]);
        keys.eq(["setCookie", "lane", "mirror", "versionHeader", "rewritePath", "paths"])
    });
}
