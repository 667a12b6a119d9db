//! The keys `match` and `trustedSources`, and `--domains`.

use anyhow::ensure;
use fastrand::Rng;
use serde_json::{Value, json};
use serin_tests::{
    Backend, Client, Consul, Crowd, Instance, Proxy, Ran, Request, Sidecar, Stack, on_every_proxy,
    on_one_proxy, wait_for, wait_until, world,
};

on_every_proxy!(
    explain_agrees_with_traffic_over_random_rules,
    only_trusted_sources_may_name_a_candidate,
    domains_restrict_the_match_by_first_label,
);
on_one_proxy!(
    a_rule_comes_after_a_candidate_and_before_groups_and_outlasts_mistakes_and_restarts,
    a_rollout_does_not_judge_the_requests_that_a_rule_sends,
);

const CONDITIONS: [&str; 14] = [
    r#"header["X-Staff"] == "yes""#,
    r#"header.x-staff is not empty"#,
    r#"header.x-staff not contains "e""#,
    r#"cookie.tenant in ["acme", "a b"]"#,
    r#"cookie.tenant matches "^A""#,
    r#"query.beta == 1"#,
    r#"query.beta is empty"#,
    r#"method == "POST""#,
    r#"method not in ["GET", "PUT"]"#,
    r#"host == "web.example.com""#,
    r#"path matches "^/api/v2/""#,
    r#"path == "/a/b""#,
    r#"client_ip in "10.0.0.0/8""#,
    r#"client_ip != "2001:db8::1""#,
];

fn one_of<'a>(rng: &mut Rng, all: &[&'a str]) -> &'a str {
    all[rng.usize(..all.len())]
}

fn random_rule(rng: &mut Rng, depth: usize) -> String {
    if depth == 0 {
        return one_of(rng, &CONDITIONS).to_owned();
    }
    let [left, right] = [(); 2].map(|()| random_rule(rng, depth - 1));
    format!("{}({left} {} {right})", one_of(rng, &["", "not "]), one_of(rng, &["and", "and", "or"]))
}

fn explain_agrees_with_traffic_over_random_rules(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("a", 0), ("b", 0), ("rest-1", 1), ("rest-2", 1)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let stack =
        Stack { proxies: vec![kind.start_trusting(&world, &sidecar.feed, "127.0.0.0/8")], sidecar };
    let (mut client, mut admin) = (stack.client(), Client::new(stack.sidecar.admin));
    let (mut rng, mut by_rule) = (Rng::with_seed(21), 0);
    for round in 0..20 {
        let rules = [(); 2].map(|()| random_rule(&mut rng, 1 + round % 2));
        consul.set("web", &[("versions/a/match", &rules[0]), ("versions/b/match", &rules[1])]);
        stack.wait_until_live(|routes| {
            routes.0["apps"]["web"]["versions"]["b"]["match"] == rules[1]
        });
        for user in 0..100 {
            let method = one_of(&mut rng, &["GET", "POST", "PUT", "DELETE"]);
            let host = one_of(&mut rng, &["web", "WEB.example.com.", "web.example.com:8080"]);
            let path = one_of(&mut rng, &["/", "/api/v2/x", "/api//v2/../v1", "/a/./%62"])
                .to_owned()
                + one_of(&mut rng, &["", "?beta=1", "?x=1&BETA=%31", "?beta"]);
            let ip = one_of(&mut rng, &["10.1.2.3", "192.0.2.1", "2001:db8::1"]);
            let mut lines =
                vec![format!("x-correlation-id: {user}"), format!("x-forwarded-for: {ip}")];
            for choices in [
                &["X-Staff: yes", "x-staff: no", "accept: */*"],
                &["cookie: a=b; Tenant=acme", "cookie: tenant=Acme", "cookie: tenant=a b"],
            ] {
                lines.extend((0..rng.usize(..3)).map(|_| one_of(&mut rng, choices).to_owned()));
            }
            let question = json!({"url": format!("{host}{path}"), "method": method, "headers": lines, "client_ip": ip});
            let ask = Request::to("localhost")
                .path("/v1/explain")
                .header("content-type", "application/json");
            let answer = admin.send(ask.body("POST", question.to_string())).json().unwrap();
            let headers = lines.iter().map(|line| line.split_once(": ").unwrap());
            let request = Request::to(host).path(&path).body(method, "");
            let request =
                headers.fold(request, |request, (name, value)| request.header(name, value));
            assert_eq!(
                client.backend(request),
                answer["versions"][0]["id"],
                "{rules:?} {question}"
            );
            by_rule += usize::from(answer["rule"] == "match");
        }
    }
    assert!((400..1800).contains(&by_rule), "{by_rule} of 2000 met a rule");
}

fn a_rule_comes_after_a_candidate_and_before_groups_and_outlasts_mistakes_and_restarts(
    kind: Proxy,
) {
    const RULE: &str = r#"header["X-Staff"] == "yes" and method == "POST""#;
    let world = world!();
    let mut consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("grouped", 0), ("named", 0), ("staff", 0)]);
    consul.set(
        "web",
        &[("versions/grouped/groups", "alice"), ("versions/named/feature_candidate", "true")],
    );
    let mut stack = Stack::start(&world, &consul, kind);
    let set = |args: &[&str]| Ran::of(consul.serin(&world, &["set", "web", "--wait"]).args(args));
    let (staff, mut client) =
        (Request::to("web").user("alice").header("x-staff", "yes"), stack.client());
    let post = staff.clone().body("POST", "");

    set(&["--key", "versions/staff/match=method = 'POST'"])
        .says(1, &["at column 8", "nothing was written"]);
    set(&["--key", &format!("versions/staff/match={RULE}")]).says(0, &[]);
    assert_eq!([client.backend(staff), client.backend(post.clone())], ["grouped", "staff"]);
    assert_eq!(client.backend(post.clone().header("x-serin-version", "named")), "named");
    let explain = |method| {
        stack.sidecar.ask(&world, &["explain", "web", "-H", "X-Staff: yes", "--method", method])
    };
    explain("get").says(
        0,
        &[r#"staff does not match: header["X-Staff"] == "yes" is true; method == "POST" is false"#],
    );
    explain("post").says(0, &["staff matches", "version: staff"]);
    Ran::of(&mut consul.serin(&world, &["plan"])).says(0, &[&format!("match: web staff: {RULE}")]);

    set(&["--disable", "staff"]).says(0, &[]);
    assert_eq!(client.backend(post.clone()), "grouped");
    explain("POST").says(0, &["staff would match, but is not up"]);
    set(&["--enable", "staff"]).says(0, &[]);
    consul.set("web", &[("versions/staff/match", "method ==")]);
    stack.wait_until_live(|routes| routes.rejects("web", "versions/staff/match"));
    assert_eq!(client.backend(post.clone()), "staff");

    wait_until("the rule to be saved", || {
        std::fs::read_to_string(stack.sidecar.saved_routes())
            .is_ok_and(|text| text.contains("X-Staff"))
    });
    super::after_restarts(&world, &mut consul, &mut stack, kind, |stack| {
        assert_eq!(stack.client().backend(post.clone()), "staff");
    });
}

fn a_rollout_does_not_judge_the_requests_that_a_rule_sends(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let canary = Backend::flawed("v2", world.address(), serin_tests::Flaw::Status(500));
    consul.register(&Instance::new("web", "v2", canary.address()));
    consul.set("web", &[("versions/v2/match", "header.x-correlation-id is not empty")]);
    let stack = Stack::start(&world, &consul, kind);
    let _visit = Crowd::USUAL.visit(stack.proxy(), "web");
    let args = ["rollout", "start", "web", "--to", "v2", "--steps", "50,100", "--warm-up", "0s"];
    let mut rollout =
        serin_tests::Process::spawn(&world, "rollout", &mut consul.serin(&world, &args));
    rollout.wait_for_log(&["go to \"v2\" whatever the weights, and are not judged"]);
    let [before, _] = stack.sidecar.counts("web", "v2");
    wait_until("many failures", || stack.sidecar.counts("web", "v2")[0] > before + 900);
    assert_eq!(stack.sidecar.status()["rollouts"][0]["phase"], "running");

    consul.set("web", &[("versions/v2/match", "")]);
    assert_eq!(rollout.wait_for_exit(), Some(1));
    assert!(rollout.log().contains("the canary fails more requests"), "{}", rollout.log());
}

fn only_trusted_sources_may_name_a_candidate(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    consul.set(
        "web",
        &[("versions/v2/feature_candidate", "true"), ("trustedSources", "10.0.0.0/88")],
    );
    let stack = Stack::start(&world, &consul, kind);
    let by_header =
        Request::to("web").header("x-serin-version", "v2").header("x-forwarded-for", "10.0.0.1");
    let by_cookie = Request::to("web").header("cookie", "serin_version=v2");
    let served = || [&by_header, &by_cookie].map(|request| stack.client().backend(request.clone()));
    assert_eq!(served(), ["v1"; 2], "a bad value has opened the candidate to all");

    for (sources, version) in
        [("10.0.0.0/8", "v1"), ("10.0.0.0/8, 127.0.0.0/8", "v2"), ("::1", "v1"), ("", "v2")]
    {
        let key = format!("trustedSources={sources}");
        Ran::of(&mut consul.serin(&world, &["set", "web", "--key", &key, "--wait"])).says(0, &[]);
        assert_eq!(served(), [version; 2], "{sources}");
        let args = ["explain", "web", "-H", "X-Serin-Version: v2", "--client-ip", "127.0.0.1"];
        let explained = stack.sidecar.ask(&world, &args);
        assert_eq!(
            explained.out.contains("not in trustedSources"),
            version == "v1",
            "{explained:?}"
        );
    }
}

fn domains_restrict_the_match_by_first_label(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "pay", &[("v1", 1)]);
    consul.deploy(&world, "shop", &[("v1", 1)]);
    consul.set("shop", &[("hosts", "shop.other.example")]);
    let stack = Stack::start_with(&world, &consul, kind, &["--domains", "Example.com.,.consul"]);
    // A later change must not lose the domains.
    stack.shift(&consul, "pay", &[("v1", 2)]);
    for (host, status) in [
        ("pay", 200),
        ("pay.EXAMPLE.com:8080", 200),
        ("pay.service.consul", 200),
        ("shop.other.example", 200),
        ("pay.evil.example", 404),
        ("pay.notexample.com", 404),
        ("pay.example.com.evil.example", 404),
    ] {
        assert_eq!(stack.client().send(Request::to(host)).status, status, "{host}");
    }
    stack.sidecar.ask(&world, &["explain", "pay.evil.example"]).says(0, &["404"]);
}

#[test]
fn status_says_that_the_released_filter_ignores_all_three() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    consul.set("web", &[("versions/v2/match", "path == '/'"), ("trustedSources", "::1")]);
    let sidecar = Sidecar::start(&world, &consul, &["--domains", "example.com"]);
    let stack = Stack {
        proxies: vec![Proxy::BuiltIn.start_with_released_filter(&world, &sidecar.feed)],
        sidecar,
    };
    wait_for("all three to be named", || {
        let all = stack.sidecar.status()["unsupported"].clone();
        let needs = Value::from_iter(all.as_array().unwrap().iter().map(|it| it["needs"].clone()));
        ensure!(needs == json!(["match", "trusted_sources", "domains"]), "{all}");
        Ok(())
    });
    assert_eq!(stack.serving("web"), ["v1"]);
}
