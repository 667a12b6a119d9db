//! `serin explain`.

use std::collections::BTreeSet;

use serde_json::json;
use serin_tests::{Client, Consul, Proxy, Request, Stack, World, on_every_proxy, world};

on_every_proxy!(it_agrees_with_the_proxy);

const REQUESTS: usize = 2000;

fn deploy(world: &World, consul: &Consul) {
    consul.deploy(world, "web", &[("w1", 5), ("w2", 3), ("w3", 0)]);
    consul.set(
        "web",
        &[("versions/w3/groups", "user-1, ~*^QA-"), ("versions/w3/feature_candidate", "true")],
    );
    consul.deploy(world, "shop", &[("s1", 1), ("s2", 1)]);
    consul.set("shop", &[("hosts", "*.example.com"), ("groupingStrategy", "random_user")]);
    consul.deploy(world, "cart", &[("c1", 1), ("c2", 2)]);
    let cart = [
        ("hosts", "*.example.com,web"),
        ("paths", "/cart"),
        ("stripPath", "true"),
        ("groupingStrategy", "query:u"),
    ];
    consul.set("cart", &cart);
    consul.deploy(world, "old", &[("o1", 0), ("o2", 1)]);
    consul.set("old", &[("versions/o1/groups", "default"), ("versions/o2/groups", "\"\"")]);
    consul.deploy(world, "off", &[("f1", 1)]);
    consul.set("off", &[("disabled", "true")]);
}

fn it_agrees_with_the_proxy(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    deploy(&world, &consul);
    let stack = Stack::start(&world, &consul, kind);
    let (mut proxy, mut admin) = (stack.client(), Client::new(stack.sidecar.admin));
    let (mut rng, mut verdicts) = (fastrand::Rng::with_seed(7), BTreeSet::new());

    for _ in 0..REQUESTS {
        let hosts =
            ["web", "WEB.corp:80", "a.example.com", "a.b.Example.com.", "old", "off", "nobody"];
        let paths =
            ["/", "/cart", "/cart/items", "//cart/./x", "/cartoon", "/%63art/y", "/x/../cart"];
        let (host, path) = (rng.choice(hosts).unwrap(), rng.choice(paths).unwrap());
        let mut user =
            || format!("{}-{}", rng.choice(["user", "User", "qa"]).unwrap(), rng.u8(..20));
        let query = format!("?a=1&u={}", user());
        let mut headers = vec![
            ("X-Correlation-Id", user()),
            ("Cookie", "theme=dark".to_owned()),
            ("cookie", format!("a=b; AID_3={}", user())),
        ];
        headers.retain(|_| rng.u8(..4) > 0);
        let wishes =
            [("X-Serin-Version", "w3"), ("X-Serin-Version", "w1"), ("Cookie", "serin_version=w3")];
        headers.extend(wishes.get(rng.usize(..12)).map(|(name, value)| (*name, value.to_string())));
        let target = format!("{path}{}", if rng.u8(..4) > 0 { &query } else { "" });

        let lines = Vec::from_iter(headers.iter().map(|(name, value)| format!("{name}: {value}")));
        let question = json!({"url": format!("http://{host}{target}"), "headers": lines});
        let answer = admin
            .send(Request::to("localhost").path("/v1/explain").body("POST", question.to_string()))
            .json()
            .unwrap();
        let request = headers
            .iter()
            .fold(Request::to(host).path(&target), |it, (name, value)| it.header(name, value));
        let reply = proxy.send(request);

        if let Some(status) = answer["refused"].as_u64() {
            assert_eq!(u64::from(reply.status), status, "{question} {answer}");
            assert!(
                answer["reason"].as_str().unwrap().starts_with(reply.header("x-serin-reason")),
                "{question} {answer}"
            );
            verdicts.insert(status.to_string());
        } else {
            let versions = answer["versions"].as_array().unwrap();
            assert!(
                versions.iter().any(|it| it["id"] == reply.backend()),
                "{question} {answer} {reply:?}"
            );
            assert_eq!(versions.len() > 1, answer["rule"] == "random", "{question} {answer}");
            assert_eq!(answer["target"], reply.header("seen-path"), "{question}");
            verdicts.insert(answer["rule"].as_str().unwrap().to_owned());
        }
    }
    let all = [
        "404",
        "503",
        "candidate",
        "default_group",
        "exact_group",
        "random",
        "regex_group",
        "weights",
    ];
    assert_eq!(Vec::from_iter(verdicts), all);
}

#[test]
fn the_command_names_the_app_key_rule_version_and_instances() {
    let world = world!();
    let consul = Consul::start(&world);
    deploy(&world, &consul);
    consul.set("old", &[("groupingStrategy", "client_ip"), ("versions/o2/groups", "192.0.2.1")]);
    let sidecar = serin_tests::Sidecar::start(&world, &consul, &[]);
    let explain = |args: &[&str]| sidecar.ask(&world, &[&["explain"], args].concat());

    let port = sidecar.routes().instances("web", "w3")[0]["port"].to_string();
    let shown =
        ["app: web", "key: \"qa-7\", from header:x-correlation-id", "regex", "version: w3", &port];
    explain(&["https://web/a#b", "-H", " x-correlation-id :qa-7 "]).says(0, &shown);
    explain(&["127.0.0.1:8080/cart/x", "-H", "Host: web"])
        .says(0, &["app: cart", "c2, 66.67% of the time", "path: /x"]);
    explain(&["/", "--app", "old", "--client-ip", "::ffff:192.0.2.1"]).says(0, &["version: o2"]);
    explain(&["wbe"]).says(0, &["404, unknown app; did you mean \"web\""]);
    assert_eq!(explain(&["off", "--json"]).json()["refused"], 503);
    explain(&["/cart"]).says(2, &["has no host"]);
    explain(&["web", "-H", "nonsense"]).says(2, &["is not a header"]);
}
