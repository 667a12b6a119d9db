use std::sync::Arc;

use fastrand::Rng;
use serin_routemap::*;

use crate::fixture::*;

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| item.to_string()).collect()
}

fn mounted(hosts: &[&str], paths: &[&str]) -> App {
    let mut app = app(&[("v1", 1)]);
    app.settings.hosts = strings(hosts);
    app.settings.paths = strings(paths);
    app.settings.strip_path = true;
    app
}

#[test]
fn each_rule_gives_way_to_the_next_when_its_version_is_down() {
    let order = [
        ("e", Rule::Candidate),
        ("d", Rule::ExactGroup),
        ("b", Rule::RegexGroup),
        ("c", Rule::RegexGroup),
        ("f", Rule::DefaultGroup),
        ("a", Rule::Weights),
    ];
    let mut web = app(&[("a", 1), ("b", 0), ("c", 0), ("d", 0), ("e", 0), ("f", 0), ("g", 0)]);
    let groups =
        |exact, patterns| Arc::new(Groups { exact: strings(exact), patterns: strings(patterns) });
    web.versions.get_mut("b").unwrap().groups = groups(&[], &["^x", "ice$"]);
    web.versions.get_mut("c").unwrap().groups = groups(&[], &["^A"]);
    web.versions.get_mut("d").unwrap().groups = groups(&["aLICE"], &[]);
    web.versions.get_mut("e").unwrap().share.candidate = true;
    web.versions.get_mut("f").unwrap().share.default = true;

    let request =
        Headers(&[("key", "Alice"), ("x-serin-version", "g"), ("cookie", "serin_version=e")]);
    let outcome = |web: &App| {
        let router = router([("web", web.clone())]);
        let decision = router.decide(&request, Some("web"), &mut Rng::with_seed(1));
        decision.map(|decision| (decision.version().to_owned(), decision.rule()))
    };
    for (id, rule) in order {
        assert_eq!(outcome(&web), Ok((id.to_owned(), rule)));
        web.versions.get_mut(id).unwrap().share.up = false;
    }
    assert_eq!(outcome(&web), Err(Refusal::NoWeight));
    web.versions.get_mut("g").unwrap().endpoints = [].into();
    assert_eq!(outcome(&web), Err(Refusal::NothingUp));
    web.settings.disabled = true;
    assert_eq!(outcome(&web), Err(Refusal::Disabled));
}

#[test]
fn only_the_empty_group_matches_an_empty_key() {
    for (exact, version) in [(&[][..], "a"), (&[""][..], "b")] {
        let mut web = app(&[("a", 1), ("b", 0)]);
        web.versions.get_mut("b").unwrap().groups =
            Arc::new(Groups { exact: strings(exact), patterns: strings(&[".*"]) });
        assert_eq!(decide(&router([("web", web)]), "web", "").unwrap().version(), version);
    }
}

#[test]
fn the_grouping_key_comes_from_where_the_app_says() {
    let request = Headers(&[
        (":path", "/?u=query"),
        ("u", "header"),
        ("cookie", "a=b"),
        ("cookie", "u=cookie"),
        ("client-ip", "::1"),
    ]);
    for (kind, key) in [
        (KeyKind::Query, "query"),
        (KeyKind::Header, "header"),
        (KeyKind::Cookie, "cookie"),
        (KeyKind::ClientIp, "::1"),
    ] {
        assert_eq!(KeySource::new(kind, "U").read(&request), key.as_bytes());
    }
}

#[test]
fn the_closest_host_and_then_the_longest_path_find_the_app() {
    let router = router([
        ("web", mounted(&["web", "web.*"], &[""])),
        ("wild", mounted(&["*.shop.example"], &[""])),
        ("deep", mounted(&["*.eu.shop.example"], &[""])),
        ("api", mounted(&["web.example", "[::1]"], &["/api"])),
        ("v2", mounted(&["web.example"], &["/api/v2"])),
        ("any", mounted(&["*"], &["/any"])),
    ]);
    for (host, target, expected) in [
        ("WEB:8080", "/", Some(("web", None))),
        ("web.example.", "/apis", Some(("web", None))),
        ("web.example", "/api?q=/v2", Some(("api", Some("/?q=/v2")))),
        ("[::1]:80", "/api/", Some(("api", Some("/")))),
        ("web.example", "//x/../%61pi/v2/a%2fb?%61", Some(("v2", Some("/a%2Fb?%61")))),
        ("web.example", "/api/../admin", Some(("web", None))),
        ("web.shop.example", "/", Some(("wild", None))),
        ("a.b.eu.shop.example", "/", Some(("deep", None))),
        ("shop.example", "/any/thing", Some(("any", Some("/thing")))),
        ("shop.example", "/", None),
        ("webs", "/", None),
        ("", "", None),
    ] {
        let request = Headers(&[(":authority", host), (":path", target)]);
        let decision = router.decide(&request, None, &mut Rng::with_seed(1)).ok();
        let found = decision.map(|decision| (decision.app(), decision.stripped_target(&request)));
        assert_eq!(
            found,
            expected.map(|(app, target)| (app, target.map(Vec::from))),
            "{host}{target}"
        );
    }
}

#[test]
fn patterns_that_need_backtracking_or_much_memory_are_refused() {
    for (pattern, cause) in
        [("(?=a)", "look-around"), (r"(a)\1", "backreferences"), ("(a{999}){999}", "limit")]
    {
        let error = check_patterns(&strings(&[pattern])).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
