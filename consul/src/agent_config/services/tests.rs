use super::*;
use crate::local::Probe;

fn load(files: &[(&str, &str)]) -> Result<LocalNode, Error> {
    let texts = Vec::from_iter(files.iter().map(|(name, text)| (name.into(), text.to_string())));
    LocalNode::from_texts(&texts, &|| Ok(Vec::new()))
}

pub(crate) fn hcl(text: &str) -> LocalNode {
    load(&[("a.hcl", text)]).unwrap()
}

#[test]
fn hcl_and_json_in_any_spelling_give_the_same_node() {
    let tidy = r#"service { name = "web", port = 80, tags = ["a", "b"], meta { Team = "x" }
        check { http = "http://a/", interval = "90s", tls_skip_verify = true, header { X-A = ["1", "2"] } } }"#;
    let json = "\u{feff}{\"Services\": [{\"Name\": \" web \", \"Port\": \"80\", \"Tags\": [\"a\", \"b\"],\r\n\"Meta\": {\"Team\": \"x\"}, \"connect\": {}, \"check\": {},
        \"Checks\": [{\"HTTP\": \"http://a/\", \"Interval\": \"1M30S\", \"TLSSkipVerify\": true, \"ttl\": \"\", \"args\": [], \"Header\": {\"x-a\": [\"1\", \"2\"]}}]}]}";
    let (tidy, untidy) = (hcl(tidy), load(&[("a.json", json)]).unwrap());
    assert!(tidy.services == untidy.services && tidy.checks == untidy.checks);
    assert_eq!(tidy.services["web"].record.meta["Team"], "x");
    assert_eq!(tidy.checks["service:web"].record.interval, "1m30s");
}

#[test]
fn checks_get_consuls_ids_limits_and_tokens() {
    let node = load(&[
        ("a.hcl", r#"check { name = "disk", service_id = "w1", tcp = ":22", interval = "10ms" }
            service { id = "w1", name = "old", check { id = "gone", tcp = "a:1", interval = "1s" } }"#),
        ("b.hcl", r#"acl { tokens { config_file_service_registration = "all" } }
            service { id = "w1", name = "web", token = "own"
              check { http = "http://me:hunter2@a/", interval = "1s", deregister_critical_service_after = "1s" }
              checks = [{ grpc = "a:1/cart", interval = "1s" }] }"#),
    ])
    .unwrap();
    let brief = node.checks.iter().map(|(id, it)| (&**id, &*it.record.kind, it.token.as_deref()));
    let expected = [
        ("disk", "tcp", Some("all")),
        ("service:w1:1", "grpc", Some("own")),
        ("service:w1:2", "http", Some("own")),
    ];
    assert_eq!(Vec::from_iter(brief), expected);
    let (disk, http) = (&node.checks["disk"], &node.checks["service:w1:2"]);
    assert_eq!((disk.interval.as_secs(), disk.timeout.as_secs()), (1, 10));
    assert_eq!(http.deregister_after, Some(Duration::from_secs(60)));
    assert!(matches!(&http.probe, Some(Probe::Http(it)) if it.shown_url == "http://me@a/"));
}

#[test]
fn what_cannot_be_run_is_refused_by_name_and_line() {
    let check = |keys: &str| format!("\ncheck {{ name = \"c\", {keys} }}");
    let tcp = |keys: &str| check(&format!("tcp = \"a:1\", interval = \"1s\", {keys}"));
    let service = |keys: &str| format!("\nservice {{ name = \"s\", {keys} }}");
    let many: String =
        (0..=MAX_CHECKS).map(|id| tcp(&format!("id = \"{id}\"")).replace('\n', "")).collect();
    for (text, problem) in [
        (check(r#"args = ["hunter2"], interval = "1s""#), "args: serin runs no script checks"),
        (check(r#"args = ["x"], docker_container_id = "a""#), "no Docker checks"),
        (check(r#"ttl = "1s""#), "no TTL checks"),
        (check(r#"alias_service = "a""#), "no alias checks"),
        (check(r#"tcp = "a:1""#), "needs an interval"),
        (check(r#"http = "hunter2", interval = "1s""#), "http: expected a URL"),
        (check(r#"tcp = "a", interval = "1s""#), "HOST:PORT"),
        (tcp(r#"grpc = "a:1""#), "exactly one of"),
        (tcp("timeout = 5"), "timeout: expected a time"),
        (tcp(r#"status = "good""#), "expected passing"),
        (tcp(r#"service_id = "none""#), "no service in the files"),
        (tcp(r#"header { a = ["hunter2\n2"] }"#), "HTTP cannot carry"),
        (tcp("intervall = 1"), "intervall: serin knows no such key in a check"),
        (tcp(r#"id = "serfHealth""#), "another check has the ID"),
        (service("connect { sidecar_service {} }"), "no mesh sidecar"),
        (service(r#"kind = "mesh-gateway""#), "service mesh"),
        (service("port = 70000"), "port: expected a number"),
        (service("weights { passing = 0 }"), "from 1 to"),
        (service(r#"meta { consul-x = "1" }"#), "Consul's own"),
        ("\nservice { port = 1 }".into(), "needs a name"),
        (format!("\n{many}"), "at most 2000 checks"),
    ] {
        let error = load(&[("a.hcl", &text)]).err().unwrap().to_string();
        assert!(
            error.starts_with("a.hcl, line 2: ")
                && error.contains(problem)
                && !error.contains("hunter2"),
            "{error}"
        );
    }
}
