use std::sync::Arc;

use serin_routemap::{KeyKind, KeySource};

use super::*;

fn reading(keys: &[(&str, &str)]) -> Reading {
    let keys = keys.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    read("apps/", "web", &keys, false)
}

fn rejected(keys: &[(&str, &str)]) -> Vec<String> {
    let findings = reading(keys).rejected.into_iter();
    findings.map(|finding| format!("{}: {}", finding.key, finding.cause)).collect()
}

#[test]
fn untidy_keys_read_as_tidy_ones() {
    let tidy = reading(&[
        ("groupingStrategy", "random_user"),
        ("hosts", "*.example.com,shop.example"),
        ("paths", "/,/api"),
        ("upstreamHost", "address"),
        ("upstreamPort", "80"),
        ("versions/v1/weight", "0.25"),
        ("versions/v1/groups", "a,b"),
        ("versions/v1/feature_candidate", "true"),
    ]);
    assert_eq!(tidy.rules.key, KeySource::new(KeyKind::Cookie, "aid_3"));
    assert_eq!(tidy.rules.paths, ["", "/api"]);
    assert_eq!(tidy.rules.versions["v1"].weight.unwrap().billionths(), 250_000_000);
    assert_eq!((&tidy.rejected[..], &tidy.warnings[..]), (&[][..], &[][..]));

    let untidy = reading(&[
        ("GroupingStrategy", "\u{feff}RANDOM_USER\r\n"),
        ("hosts", " Shop.Example.:443 , *.example.com,"),
        ("paths", "api/, /"),
        ("hashSalt", "\n"),
        ("upstreamHost", "Address "),
        ("upstreamPort", "'80'"),
        ("versions/v1/weight", " \"0.250\"\n"),
        ("versions/v1/groups", "\u{feff} a , b\r\n"),
        ("versions/v1/feature_candidate", "True"),
    ]);
    assert_eq!(untidy, tidy);
}

#[test]
fn a_bad_value_is_named_with_its_key() {
    let weights = ["ten", "-1", "NaN", "inf", "1,5", "1e99", "1e-99", "%", "1 0"];
    let others = [
        ("groupingStrategy", "cookie:"),
        ("hosts", "http://a.example"),
        ("hosts", "a.*"),
        ("hosts", ","),
        ("paths", "/api/*/x"),
        ("upstreamPort", "0"),
        ("upstreamHost", "other"),
        ("disabled", "maybe"),
        ("ejection", "sometimes"),
        ("balance", "least_conn"),
        ("slowStart", "30"),
        ("timeout", "1us"),
        ("timeout", "25h"),
        ("retries", "6"),
        ("retryOn", "404"),
        ("maxRequests", "0"),
        ("upstreamProtocol", "http3"),
        ("upstreamTls", "ture"),
        ("upstreamServerName", "10.0.0.1"),
        ("upstreamServerName", "a b"),
        ("versions/v1/minHealthy", "1.5"),
    ];
    for (key, value) in
        weights.map(|weight| ("versions/v1/weight", weight)).into_iter().chain(others)
    {
        let [finding] = &rejected(&[(key, value)])[..] else { panic!("{key} = {value} was taken") };
        assert!(finding.starts_with(&format!("apps/web/{key}: {value:?} is not")), "{finding}");
    }
}

#[test]
fn balancing_keys_are_saved_as_they_are_meant_however_they_are_written() {
    let keys = [
        ("Ejection", "OFF", "off"),
        ("balance", "\"Least_Request\"", "least_request"),
        ("slowstart", "90S\r\n", "1m 30s"),
        ("timeout", "\u{feff}300 ms", "300ms"),
        ("retries", " 0", "0"),
        ("retryOn", "5XX,\r\n429 ,500", "429,500,502,503,504"),
        ("maxRequests", "'100'", "100"),
        ("upstreamProtocol", "HTTP2", "http2"),
        ("upstreamTls", "Yes", "true"),
        ("upstreamServerName", "Web.Internal.", "web.internal"),
        ("preferZone", "1", "true"),
    ];
    let untidy = reading(&keys.map(|(key, written, _)| (key, written)));
    assert!(untidy.rules.balancing.to_keys().map(|(_, value)| value).eq(keys.map(|it| it.2)));
    assert_eq!(untidy, reading(&keys.map(|(key, _, saved)| (key, saved))));
    assert_eq!(untidy.warnings[0].cause, "it has no effect while retries is 0");

    let slip = reading(&[("upstreamTls", "ture")]).rules.balancing.for_filters("Web");
    assert_eq!(slip.tls_name, "web.service.consul");
}

#[test]
fn percentages_must_be_all_of_the_weights_and_total_100() {
    let with = |a, b, c| {
        rejected(&[("versions/a/weight", a), ("versions/b/weight", b), ("versions/c/weight", c)])
    };
    assert!(with("99.99%", "0.01 %", "0").is_empty());
    assert!(with("33.3%", "33.3%", "33.4%").is_empty());
    assert_eq!(
        with("60%", "30%", "0")[1],
        "apps/web/versions/b/weight: the percentages total 90, not 100"
    );
    assert!(with("60%", "40", "0")[0].ends_with("all above 0 must be"));
}

#[test]
fn a_group_belongs_to_one_version() {
    for (first, second) in [("x,Alice", "y,aLICE"), ("default", "y,default")] {
        let reading = reading(&[("versions/a/groups", first), ("versions/b/groups", second)]);
        assert_eq!(reading.rejected[0].key, "apps/web/versions/b/groups");
        assert_eq!(reading.rules.versions["b"], VersionRules::default());
    }
    assert!(
        rejected(&[("versions/a/groups", "x,x,default"), ("versions/b/groups", r"\default")])
            .is_empty()
    );
}

#[test]
fn what_has_no_effect_is_warned_of() {
    let reading = reading(&[
        ("groupingStrategy", "by_moon"),
        ("versions/a/groups", "default"),
        ("versions/a/wieght", "1"),
        ("versions/b/weight", "1"),
    ]);
    let causes: Vec<_> = reading.warnings.iter().map(|finding| finding.cause.as_str()).collect();
    assert_eq!(
        causes,
        [
            "unknown strategy \"by_moon\"; it acts as random_session",
            "unknown key; did you mean \"weight\"?",
            "the weight has no effect while version \"a\" has the group default",
        ]
    );
    assert_eq!((reading.rules.key, reading.rejected), (values::session_key(), vec![]));
}

#[test]
fn an_only_version_needs_no_weight() {
    for (key, value, weight) in [
        ("versions/a/b/feature_candidate", "false", Weight::ONE),
        ("versions/a/b/weight", "0", Weight::ZERO),
        ("versions/a/b/groups", "x", Weight::ZERO),
    ] {
        let rules = reading(&[(key, value)]).rules;
        assert_eq!(rules.weight_of(&rules.versions["a/b"]), weight, "{key}");
    }
}

#[test]
fn a_change_compiles_only_the_groups_that_it_changes() {
    let keys = |weight: &str, last: &str| -> Keys {
        let groups =
            [("a", "~^a"), ("b", last)].map(|(id, list)| (VersionKey::Groups.of(id), list.into()));
        groups.into_iter().chain([(VersionKey::Weight.of("a"), weight.into())]).collect()
    };
    let mut first = read("", "web", &keys("1", "~^b"), false);
    let mut second = read_again("", "web", &keys("2", "~^c"), false, &mut first);
    let is_shared =
        |id: &str| Arc::ptr_eq(&first.rules.versions[id].groups, &second.rules.versions[id].groups);
    assert_eq!((is_shared("a"), is_shared("b")), (true, false));
    assert_eq!(second, read("", "web", &keys("2", "~^c"), false));

    let mut clashing = keys("2", "x");
    clashing.insert(VersionKey::Groups.of("a"), "x".into());
    for _ in 0..2 {
        second = read_again("", "web", &clashing, false, &mut second);
        assert_eq!(second.rejected.len(), 1);
    }
}

#[test]
fn the_manual_has_a_row_for_every_key_and_for_no_other() {
    let pages =
        [include_str!("../../../docs/routing.md"), include_str!("../../../docs/balancing.md")];
    let rows = pages.into_iter().flat_map(|page| {
        let table = page.lines().skip_while(|line| !line.starts_with("| Key "));
        table.take_while(|line| line.starts_with('|'))
    });
    let mut described =
        Vec::from_iter(rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()));
    let of_app = AppKey::ALL.iter().map(|key| key.name().to_owned());
    let of_app = of_app.chain(RolloutKey::ALL.iter().map(|key| key.name().to_owned()));
    let of_app = of_app.chain(TargetingKey::ALL.iter().map(|key| key.name().to_owned()));
    let of_app = of_app.chain(BalancingKey::ALL.iter().map(|key| key.name().to_owned()));
    let mut real = Vec::from_iter(of_app.chain(VersionKey::ALL.iter().map(|key| key.of("<id>"))));
    described.sort_unstable();
    real.sort_unstable();
    assert_eq!(described, real);
}
