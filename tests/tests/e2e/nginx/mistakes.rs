//! What `nginx -t` says of a wrong configuration.

use std::fs;

use serin_tests::world;

use super::Folder;

/// Each with what its message must hold. `FILTER` stands for a correct `serin_filter`.
const MISTAKES: &[(&str, &str)] = &[
    ("serin on;", "serin_filter"),
    ("serin_app shop;", "serin_filter"),
    ("serin_feed 127.0.0.1:7460;", "serin_filter"),
    ("upstream u { serin_balancer; }", "serin_filter"),
    ("serin_filter missing.wasm;", "/missing.wasm"),
    ("serin_filter text.wasm;", "/text.wasm"),
    ("serin_filter empty.wasm;", "/empty.wasm"),
    ("serin_filter no-exports.wasm;", "/no-exports.wasm"),
    ("FILTER serin_feed localhost:7460;", "IP:PORT or unix:PATH"),
    ("FILTER serin_feed 127.0.0.1;", "IP:PORT or unix:PATH"),
    ("FILTER serin_feed 127.0.0.1:0;", "IP:PORT or unix:PATH"),
    ("FILTER serin_feed http://127.0.0.1:7460;", "IP:PORT or unix:PATH"),
    ("FILTER serin_feed unix:;", "IP:PORT or unix:PATH"),
    ("FILTER serin_feed '';", "IP:PORT or unix:PATH"),
    ("FILTER serin_zone_size lots;", "size"),
    ("FILTER serin_zone_size 4k;", "size"),
    ("FILTER serin_zone_size '';", "size"),
    ("FILTER serin maybe;", r#""on" or "off""#),
    ("FILTER serin_app $no_such;", "no_such"),
    ("FILTER serin_app '${open';", "bracket"),
    ("FILTER serin_balancer;", "not allowed here"),
    ("server { serin_filter filter.wasm; }", "not allowed here"),
    ("FILTER FILTER", "duplicate"),
    ("FILTER serin on; serin off;", "duplicate"),
    ("FILTER serin_app a; serin_app b;", "duplicate"),
    ("FILTER serin_feed [::1]:1; serin_feed [::1]:2;", "duplicate"),
    ("FILTER serin_zone_size 1m; serin_zone_size 2m;", "duplicate"),
];

/// The same, within an `upstream` block.
const UPSTREAM_MISTAKES: &[(&str, &str)] = &[
    ("serin_balancer; serin_balancer;", "duplicate"),
    ("serin_balancer; server 127.0.0.1:1;", r#"remove the "server""#),
    ("server 127.0.0.1:1; serin_balancer;", r#"remove the "server""#),
    ("serin_balancer; zone z 1m;", r#"remove the "zone""#),
    ("zone z 1m; serin_balancer; keepalive 8;", r#"remove the "zone""#),
    ("least_conn; serin_balancer;", "first"),
    ("serin_balancer; least_conn;", "balancing method"),
    ("serin_balancer; ip_hash; keepalive 8;", "balancing method"),
    ("serin_balancer; keepalive 8; random two;", "balancing method"),
    ("serin_balancer; hash $uri consistent;", "balancing method"),
];

#[test]
fn each_mistake_fails_the_check_and_says_what_to_change() {
    let world = world!();
    let folder = Folder::new(&world);
    for (name, bytes) in [("text", "hello"), ("empty", ""), ("no-exports", "\0asm\x01\0\0\0")] {
        fs::write(folder.0.join(format!("{name}.wasm")), bytes).unwrap();
    }
    let check = |http: &str| {
        folder.configure(&http.replace("FILTER", "serin_filter filter.wasm;"));
        let output = folder.command(&["-t"]).output().unwrap();
        (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
    };
    let assert_refused = |http: &str, advice: &str| {
        let (code, log) = check(http);
        // A crash has no exit code.
        assert_eq!(code, Some(1), "{http}\n{log}");
        let advises = |line: &str| line.contains("[emerg]") && line.contains(advice);
        assert!(log.lines().any(advises), "{http}\n{log}");
    };

    for (http, advice) in MISTAKES {
        assert_refused(http, advice);
    }
    for (upstream, advice) in UPSTREAM_MISTAKES {
        assert_refused(&format!("FILTER upstream u {{ {upstream} }}"), advice);
    }
    // From 1.29.7, nginx applies `keepalive` to the balancing method wherever that stands.
    let keepalive_first = "FILTER upstream u { keepalive 8; serin_balancer; }";
    let version = String::from_utf8(folder.command(&["-v"]).output().unwrap().stderr).unwrap();
    let numbers = version.split(|it: char| !it.is_ascii_digit()).flat_map(str::parse::<u32>);
    if numbers.lt([1, 29, 7]) {
        assert_refused(keepalive_first, "first");
    } else {
        assert_eq!(check(keepalive_first).0, Some(0));
    }
    let all = "FILTER serin_feed [::1]:7460; serin_zone_size 1m; serin ON; serin_app $host;
        upstream u { serin_balancer; keepalive 8; }";
    for right in ["", all] {
        let (code, log) = check(right);
        assert_eq!(code, Some(0), "{right}\n{log}");
    }
}
