//! Requests that are placed by name or by group.

use std::collections::BTreeSet;

use serin_tests::{
    Consul, Instance, NginxMap, Proxy, Request, Stack, on_every_proxy, on_one_proxy, world,
};

on_every_proxy!(
    existing_data_routes_as_an_nginx_map_does,
    the_key_can_be_any_cookie_header_or_parameter,
    only_a_feature_candidate_can_be_asked_for,
);
on_one_proxy!(a_changed_group_moves_its_user + gossip);

/// In order of version id, which is the order of the `map`.
const GROUPS: [(&str, &[&str]); 4] = [
    ("v1", &["default"]),
    ("v2", &["~^beta-", "~*^QA[0-9]+$", "~7$"]),
    ("v3", &["alice", "beta-exact", r"\default", r"\~x", r#""a,b""#, "~^beta-late", "~mid"]),
    ("v4", &[r#""""#, "'two words'", "~^z*$"]),
];

const KEYS: [&str; 22] = [
    "",
    "alice",
    "ALICE",
    "alice2",
    "%61lice",
    "beta-1",
    "BETA-1",
    "beta-exact",
    "Beta-Exact",
    "beta-late",
    "qa12",
    "QA12",
    "qa12x",
    "default",
    "~x",
    "a,b",
    "a",
    "amidst",
    "mid7",
    "two words",
    "zz",
    "nobody",
];

/// Each app's grouping strategy, and the nginx variable that it stands for.
const APPS: [(&str, &str, &str); 3] = [
    ("by-user", "random_user", "$cookie_aid_3"),
    ("by-pid", "random_pid", "$cookie_pid"),
    ("by-session", "random_session", "$http_x_correlation_id"),
];

fn ways_to_send(host: &str, key: &str) -> Vec<Request> {
    let plain = || Request::to(host);
    let mut requests = vec![plain(), plain().user(key)];
    for name in ["aid_3", "pid"] {
        let cookies = [
            format!("{name}={key}"),
            format!("a=1; {}={key}; b=2", name.to_uppercase()),
            format!("x{name}=alice; {name}x=alice; {name}={key}"),
            format!("{name}={key}; {name}=alice"),
        ];
        requests.extend(cookies.map(|cookie| plain().header("cookie", cookie)));
        requests.push(plain().header("cookie", "a=1").header("cookie", format!("{name}={key}")));
    }
    requests
}

fn existing_data_routes_as_an_nginx_map_does(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let mut entries = Vec::new();
    for (version, groups) in GROUPS {
        let (name, address) = (format!("{version}.serin.test"), world.backend(version));
        world.resolve(&name, address);
        entries.extend(groups.iter().map(|&group| (group, format!("{name}:{}", address.port()))));
        for (app, strategy, _) in APPS {
            consul.register(&Instance::new(app, version, address).with("Address", &*name));
            consul.set(
                app,
                &[
                    ("groupingStrategy", strategy),
                    ("scaleMode", "linear"),
                    (&format!("versions/{version}/groups"), &groups.join(",")),
                    (&format!("versions/{version}/weight"), "1"),
                    (&format!("versions/{version}/feature_candidate"), "false"),
                ],
            );
        }
    }
    let nginx = NginxMap::start(&world, &APPS.map(|(app, _, variable)| (app, variable)), &entries);
    let mut reference = nginx.client();
    let mut cases = Vec::new();
    for (app, ..) in APPS {
        let mut reached = BTreeSet::new();
        for request in KEYS.iter().flat_map(|key| ways_to_send(app, key)) {
            let expected = reference.backend(request.clone());
            reached.insert(expected.clone());
            cases.push((request, expected));
        }
        assert_eq!(reached.len(), GROUPS.len(), "the keys must reach every version of {app}");
    }

    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();
    for (request, expected) in cases {
        assert_eq!(client.backend(request.clone()), expected, "{request:?}");
    }
}

fn the_key_can_be_any_cookie_header_or_parameter(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let cases = [
        ("a", "cookie:uid", Request::to("a").header("cookie", "uid=alice")),
        ("b", "header:X-User", Request::to("b").header("x-user", "alice")),
        ("c", "query:uid", Request::to("c").path("/?xuid=bob&uid=alice")),
        ("d", "unheard_of", Request::to("d").user("alice")),
    ];
    for (app, strategy, _) in &cases {
        consul.deploy(&world, app, &[("v1", 1), ("v2", 0)]);
        consul.set(app, &[("groupingStrategy", strategy), ("versions/v2/groups", "alice")]);
    }
    consul.deploy(&world, "by-ip", &[("v1", 1), ("v2", 0)]);
    consul.set(
        "by-ip",
        &[("groupingStrategy", "client_ip"), ("versions/v2/groups", r"~^127\.[0-9.]+$")],
    );

    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();
    for (app, strategy, request) in cases {
        assert_eq!(client.backend(request), "v2", "{strategy}");
        assert_eq!(client.backend(Request::to(app)), "v1", "{strategy}");
    }
    assert!(stack.sidecar.routes().warns_of("d", "groupingStrategy"));
    assert_eq!(client.backend(Request::to("by-ip")), "v2");
    assert_eq!(client.backend(Request::to("by-ip").header("x-forwarded-for", "192.0.2.1")), "v2");
}

fn only_a_feature_candidate_can_be_asked_for(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0), ("v3", 0)]);
    consul
        .set("web", &[("versions/v2/feature_candidate", "true"), ("versions/v3/groups", "alice")]);
    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();
    let asking = |version: &str| Request::to("web").header("x-serin-version", version);

    assert_eq!(client.backend(asking("v2")), "v2");
    assert_eq!(client.backend(asking("v2").user("alice")), "v2");
    assert_eq!(client.backend(Request::to("web").header("cookie", "serin_version=v2")), "v2");
    assert_eq!(client.backend(asking("v3")), "v1");
    assert_eq!(client.backend(asking("v9")), "v1");

    consul.set("web", &[("versions/v2/disabled", "true")]);
    stack.wait_until_live(|routes| !routes.is_up("web", "v2"));
    assert_eq!(client.backend(asking("v2")), "v1");
}

fn a_changed_group_moves_its_user(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    consul.set("web", &[("versions/v2/groups", "alice")]);
    let stack = Stack::start(&world, &consul, kind);
    let mut client = stack.client();
    let mut versions =
        || ["alice", "bob"].map(|user| client.backend(Request::to("web").user(user)));
    assert_eq!(versions(), ["v2", "v1"]);

    // The weight only marks the change.
    consul.set("web", &[("versions/v2/groups", "~^b"), ("versions/v1/weight", "2")]);
    stack.wait_until_live(|routes| routes.weight("web", "v1") == Some(2.0));
    assert_eq!(versions(), ["v1", "v2"]);
}
