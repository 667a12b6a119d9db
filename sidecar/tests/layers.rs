//! The order of each crate's modules. Outside its tests, a module may use only those after it.

use std::fs;
use std::path::{Path, PathBuf};

const SIDECAR: &[&str] = &[
    "fuzzing", "cli", "daemon", "admin", "control", "pipeline", "proxy", "feed", "stats", "net",
    "util",
];
const ROUTING: &[&str] = &["edit", "compile", "routes", "rules", "rfc3339", "text"];
#[rustfmt::skip]
const CONSUL: &[&str] = &[
    "fuzzing", "agent_config", "local", "gossip", "discover", "client", "watch", "acl",
    "rotation", "transport", "rpc", "http", "leader_probe", "backoff", "catalog", "wire",
    "login", "permission", "query", "operation", "session", "records", "credentials", "tls",
    "secret", "json_mistake", "msgpack", "refusal", "error", "mutex",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| sources(&entry.path())).collect(),
        Err(_) => {
            Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then(|| path.into()))
        }
    }
}

/// The first name of each path that begins at the crate's root.
fn modules_used(text: &str) -> impl Iterator<Item = &str> {
    text.split("crate::").skip(1).flat_map(|rest| {
        let paths = match rest.strip_prefix('{') {
            Some(list) => Vec::from_iter(list.split(';').take(1).flat_map(|it| it.split(','))),
            None => vec![rest],
        };
        paths
            .into_iter()
            .flat_map(|it| it.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next())
    })
}

fn violations(package: &str, order: &[&str]) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(package).join("src");
    let place = |name: &str| order.iter().position(|it| *it == name);
    let (mut found, mut uses) = (Vec::new(), 0);
    for file in sources(&root) {
        let shown = file.strip_prefix(&root).unwrap_or(&file).to_string_lossy();
        let module = shown.split(['/', '.']).next().unwrap_or_default();
        if ["lib", "main"].contains(&module) || shown.contains("tests") {
            continue;
        }
        let Some(own) = place(module) else {
            found.push(format!("{shown} is in no layer"));
            continue;
        };
        let text = fs::read_to_string(&file).expect("a source file is text");
        for (used, other) in modules_used(&text).filter_map(|used| Some((used, place(used)?))) {
            uses += 1;
            found.extend((other < own).then(|| format!("{shown} uses {used}")));
        }
    }
    assert!(uses > order.len(), "{} seems to have no imports", root.display());
    found
}

#[test]
fn each_module_uses_only_those_below_it() {
    assert_eq!(violations("sidecar", SIDECAR), [""; 0]);
    assert_eq!(violations("routing", ROUTING), [""; 0]);
    assert_eq!(violations("consul", CONSUL), [""; 0]);
}

#[test]
fn an_order_that_is_wrong_is_noticed() {
    let reversed = Vec::from_iter(SIDECAR.iter().rev().copied());
    assert!(violations("sidecar", &reversed).contains(&"cli/run.rs uses daemon".to_owned()));
}

#[test]
fn the_routing_crate_names_no_runtime_flags_or_colours() {
    let manifest = include_str!("../../routing/Cargo.toml");
    assert!(["tokio", "clap", "anstyle", "tracing"].iter().all(|name| !manifest.contains(name)));
}
