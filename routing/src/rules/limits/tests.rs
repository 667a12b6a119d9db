use super::*;
use crate::rules::values::BadValue;
use crate::rules::{Keys, Reading, read};

fn reading<K: Into<String>, V: Into<Vec<u8>>>(keys: impl IntoIterator<Item = (K, V)>) -> Reading {
    let keys: Keys = keys.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
    read("", "web", &keys, false)
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

fn versions(count: usize, name: &str, value: &str) -> Vec<(String, String)> {
    (0..count).map(|n| (format!("versions/v{n:05}/{name}"), value.to_owned())).collect()
}

#[track_caller]
fn assert_refused(reading: &Reading, key: &str, cause: impl ToString) {
    let [finding] = &reading.rejected[..] else { panic!("{:?}", reading.rejected) };
    assert!(
        finding.key.ends_with(key) && finding.cause.contains(&cause.to_string()),
        "{finding:?}"
    );
    assert!(finding.key.len() + finding.cause.len() < 1300);
}

#[test]
fn a_value_may_reach_its_limit_and_not_pass_it() {
    const GROUPS_KEY: &str = "versions/a/groups";
    type Value = fn(usize) -> String;
    let cases: [(&str, Limit, Value); 9] = [
        ("hosts", LIST_ITEMS, |n| list(n, |n| format!("h{n}"))),
        ("paths", LIST_ITEMS, |n| list(n, |n| format!("/{n}"))),
        ("paths", NAME_BYTES, |n| format!("/{}", "a".repeat(n - 1))),
        ("groupingStrategy", NAME_BYTES, |n| format!("cookie:{}", "a".repeat(n))),
        ("failoverDatacenters", DATACENTERS, |n| list(n, |n| format!("dc{n}"))),
        ("hashSalt", APP_BYTES, |n| "a".repeat(n - "hashSalt".len())),
        (GROUPS_KEY, GROUPS, |n| list(n, |n| n.to_string())),
        (GROUPS_KEY, REGEX_BYTES, |n| format!("~{}", "a".repeat(n))),
        (GROUPS_KEY, REGEXES, |n| list(n, |_| "~a".into())),
    ];
    for (key, limit, value) in cases {
        assert_eq!(reading([(key, value(limit.0))]).rejected, [], "{limit}");
        assert_refused(&reading([(key, value(limit.0 + 1))]), key, limit);
    }
    let long = format!("versions/{}/weight", "é".repeat(KEY_BYTES.0));
    assert_refused(&reading([(long, "1")]), "é/weight", KEY_BYTES);
    let regexes = list(17, |_| format!("~{}", "a".repeat(REGEX_BYTES.0)));
    assert_refused(&reading([(GROUPS_KEY, regexes)]), GROUPS_KEY, ALL_REGEX_BYTES);
}

#[test]
fn too_many_mounts_cost_the_hosts_and_never_widen_the_paths() {
    let with = |hosts| {
        let paths = list(100, |n| format!("/{n}"));
        reading([("hosts", list(hosts, |n| format!("h{n}"))), ("paths", paths)])
    };
    assert_eq!(with(100).rejected, []);
    let over = with(101);
    assert_refused(&over, "hosts", MOUNTS);
    assert_eq!(
        (over.rules.hosts, over.rules.paths.len()),
        (vec!["web".into(), "web.*".into()], 100)
    );
}

#[test]
fn versions_share_the_limits_on_groups() {
    let half = |prefix| list(GROUPS.0 / 2 + 1, |n| format!("{prefix}{n}"));
    let both = reading([("versions/a/groups", half("a")), ("versions/b/groups", half("b"))]);
    assert_refused(&both, "b/groups", GROUPS);

    let regexes = reading(versions(REGEX_VERSIONS.0 + 1, "groups", "'~a'"));
    assert_refused(&regexes, "v00100/groups", REGEX_VERSIONS);

    let mut large = versions(REGEX_BATCHES.0 + 1, "groups", "~(a{1000}){25}");
    large.push(("versions/w/groups".into(), "~b".into()));
    assert_refused(&reading(large), "v00008/groups", REGEX_BATCHES);
}

#[test]
fn regexes_are_compiled_together_and_a_faulty_one_is_still_named() {
    let many = list(5000, |_| "~(a{1000}){25}".into());
    let with = |groups| reading([("versions/a/groups", groups)]);
    assert_refused(&with(many.clone()), "groups", BadValue::RegexesTooLarge);
    assert_refused(&with(format!("~a,~(?=b),{many}")), "groups", "\"~(?=b)\" cannot be used");
    let deep = format!("~{}a{}", "(".repeat(5000), ")".repeat(5000));
    assert_refused(&with(deep), "groups", "nested");
}

#[test]
fn the_emergency_switch_beats_every_limit() {
    let mut huge = versions(1, "weight", "1");
    huge.push(("a".into(), "a".repeat(APP_BYTES.0)));
    for (mut keys, limit) in [
        (versions(VERSIONS.0, "weight", "1"), VERSIONS),
        ((0..KEYS.0).map(|n| (format!("a{n}"), String::new())).collect(), KEYS),
        (huge, APP_BYTES),
    ] {
        keys.extend(["disabled", "versions/z/Disabled"].map(|key| (key.into(), "true".into())));
        let reading = reading(keys);
        assert_refused(&reading, "", limit);
        assert!(reading.rules.disabled && reading.rules.versions["z"].disabled, "{limit}");
    }
}

#[test]
fn a_flood_of_findings_is_counted_and_not_listed() {
    let keys = [versions(1000, "wieght", "1"), versions(500, "weight", "x")].concat();
    let Reading { rejected, warnings, .. } = reading(keys);
    assert_eq!((rejected.len(), warnings.len()), (101, 101));
    assert_eq!(rejected[100].cause, "400 more are not listed");
    assert_eq!(warnings[100].cause, "900 more are not listed");
}
