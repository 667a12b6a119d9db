use serin_consul::Health;

use super::*;

fn parse(text: &str) -> Contents {
    Contents::parse(text.as_bytes(), "canary/apps/").unwrap()
}

fn problem<T: AsRef<[u8]>>(text: T) -> String {
    Contents::parse(text.as_ref(), "canary/apps/").unwrap_err().to_string()
}

#[test]
fn every_form_of_the_keys_reads_alike() {
    let export = r#"[
        {"key": "canary/apps/web/hosts", "flags": 0, "value": "YSxi"},
        {"key": "canary/apps/web/versions/v1/weight", "flags": 0, "value": "MC4xMA=="},
        {"key": "elsewhere", "flags": 0, "value": ""}
    ]"#;
    let expected = parse(export);
    let values: Vec<_> = expected.keys.iter().map(|entry| entry.value.as_slice()).collect();
    assert_eq!(values, [&b"a,b"[..], b"0.10"]);
    for text in [
        &format!(r#"{{"keys": {export}}}"#),
        &format!("\u{feff}{}\r\n", export.replace('\n', "\r\n").replace("key", "Key")),
        r#"{"keys": {"web": {"hosts": ["a", "b"], "versions": {"v1": {"weight": 0.10}}}}}"#,
        r#"{" KEYS ": {"web/hosts": "a,b", "web/": {"versions/v1/weight": "0.10", "x": null}}}"#,
        r#"{"//": 1, "//": 2, "keys": {"canary/apps/web": {"hosts": "a,b", "// why": [],
            "versions/v1/weight": 0.10}}, "instances": null}"#,
    ] {
        assert_eq!(parse(text), expected, "{text}");
    }
}

#[test]
fn untidy_instances_read_as_tidy_ones() {
    let web = |text: &str| parse(&format!(r#"{{"instances": {text}}}"#)).instances("web");
    let tidy = web(r#"{"web": [{"address": "[::1]:81", "version": "2", "tags": ["a"],
        "weight": 3, "health": "warning"}]}"#);
    let untidy = web(r#"{"Web": {"Address": " ::1 ", "Port": "81", "Meta": {"version": 2},
        "Tags": "a", "Weight": 3.0, "Health": "WARNING "}}"#);
    assert_eq!(tidy, untidy);
    let [it] = &tidy[..] else { panic!("{tidy:?}") };
    assert_eq!((&*it.id, &*it.address, it.port, it.weights.passing), ("2", "::1", 81, 3));
    assert_eq!(it.health, Health::Warning);
}

#[test]
fn a_problem_names_its_line_and_cause() {
    let instance = |text: &str| format!("{{\"instances\": {{\"web\": [\n{text}]}}}}");
    for (text, expected) in [
        (" \r\n".into(), "it is empty"),
        ("{\n\"keys\": {".into(), "line 2: the file ends before"),
        ("{\n\"keys\": {}\n\"instances\": {}}".into(), "line 3: not valid JSON at column 1"),
        (
            "{\n\"keys\": {},\n}".into(),
            "line 2: not valid JSON at column 11: JSON allows no trailing",
        ),
        (instance("{\"address\": \"a\"},"), "trailing comma"),
        ("{\n// why\n}".into(), "line 2: not valid JSON at column 1: JSON has no comments"),
        ("# why\n{}".into(), r#"or write it as a member: "//": "text""#),
        ("{\n\"kyes\": {}}".into(), "line 2: unknown field \"kyes\"; did you mean \"keys\"?"),
        ("{\"keys\": {\"a/b\": 1,\n\"a\": {\"b\": 2}}}".into(), "/a/b\" is also on line 1"),
        ("{\"keys\": {\"a/groups\":\n[\"~a{1,2}\"]}}".into(), "line 2: an item of this list"),
        ("[\n{\"key\": \"a\", \"value\": \"10\"}]".into(), "line 2: this value is not base64"),
        ("[\n{\"key\": \"other/a\"}]".into(), "line 2: \"other/a\" is not under"),
        ("null".into(), "line 1: expected an object"),
        (format!("{}1{}", "{\"keys\":".repeat(9999), "}".repeat(9999)), "nested too deeply"),
        (instance("{}"), "line 2: this instance has no \"address\""),
        (instance(r#"{"address": "http://a"}"#), "line 2: expected an address"),
        (instance(r#"{"address": "a:70000"}"#), "line 2: \"70000\" is not a port"),
        (instance(r#"{"address": "a:1", "port": 2}"#), "different ports"),
        (instance(r#"{"address": "a", "weight": -1}"#), "\"-1\" is not a weight"),
        (instance(r#"{"address": "a", "health": "ok"}"#), "\"ok\" is not passing"),
        (instance("{\"address\": \"a\"},\n{\"address\": \"a\"}"), "is also on line 2"),
    ] {
        let problem = problem::<String>(text);
        assert!(problem.contains(expected), "{problem}");
    }
    assert!(problem(b"{\n\xff").starts_with("line 2: this is not UTF-8"));
}

#[test]
fn no_half_written_file_is_taken_for_a_whole_one() {
    let whole = r#"{"keys": {"wéb/hosts": "a"}, "instances": {"web": [{"address": "a:1"}]}}"#;
    parse(whole);
    (0..whole.len()).for_each(|end| drop(problem(&whole.as_bytes()[..end])));
}
