#![allow(clippy::unwrap_used)]

use std::fs;

use super::*;

const KEY: &str = "AAECAwQFBgcICQoLDA0ODw==";

fn machine() -> io::Result<Vec<Interface>> {
    let addresses = [
        ("lo", "127.0.0.1", 8),
        ("docker0", "172.17.0.1", 16),
        ("eth0", "fe80::1", 64),
        ("eth0", "fd00::5", 64),
        ("eth0", "10.1.2.3", 24),
        ("eth1", "93.184.216.34", 24),
        ("down0", "10.0.0.1", 8),
    ];
    let interfaces = addresses.map(|(name, ip, prefix)| Interface {
        name: name.into(),
        ip: ip.parse().unwrap(),
        prefix,
        is_up: name != "down0",
        is_default: name == "eth0",
    });
    Ok(interfaces.into())
}

fn read(files: &[(&str, &str)]) -> Result<AgentConfig, AgentConfigError> {
    let texts: Vec<_> = files.iter().map(|&(name, text)| (name.into(), text.into())).collect();
    AgentConfig::from_texts(&texts, &machine)
}

fn hcl(text: &str) -> AgentConfig {
    read(&[("a.hcl", text)]).unwrap()
}

fn bind(template: &str) -> Result<String, String> {
    let ip = hcl(&format!("bind_addr = {template:?}")).bind.unwrap();
    ip.map(|ip| ip.to_string()).map_err(|error| error.to_string())
}

#[test]
fn every_form_of_a_file_reads_the_same() {
    let json = r#"{"datacenter": "East", "ports": {"serf_lan": 9301}, "node_name": null,
        "acl": [{"tokens": [{"default": "t"}]}], "retry_join": ["a", "b"]}"#;
    let blocks = "# one\ndatacenter = \"east\" // two\n/* three\n*/ ports { serf_lan = 9301 }\n\
        acl { tokens { agent = \"u\" } }\nacl { tokens { default = \"t\" } }\n\
        retry_join = [\n\"a\", # four\n\"b\",\n]";
    let odd = "\u{feff}\"Datacenter\" = <<-EOT\r\n  east\r\n  EOT\r\n\
        \"ports\" = { \"serf_lan\" = \"9301\", dns = -1, }\r\nacl \"tokens\" { default = \" t \" }\r\n\
        retry_join = \"a\"\r\nretry_join = [\"b\"]\r\nnote = \"${f(\"{}\")} \\x41\"";
    let cr = &*blocks.replace('\n', "\r");
    for file in
        [("a.json", json), ("a.hcl", json), ("a.hcl", blocks), ("a.hcl", odd), ("a.hcl", cr)]
    {
        let config = read(&[file]).unwrap();
        assert_eq!(config.datacenter.as_deref(), Some("east"), "{file:?}");
        assert_eq!((config.port, config.rpc.token.as_deref()), (Some(9301), Some("t")));
        assert_eq!((config.join.len(), config.node_name), (2, None));
    }
}

#[test]
fn later_values_win_and_lists_are_joined() {
    let first = format!(
        "server = true\nnode_name = \"a\"\nencrypt = {KEY:?}\nretry_join = [\"10.0.0.1\"]\n\
         ports {{ serf_lan = 1 }}\nleave_on_terminate = false"
    );
    let second = r#"{"server": false, "node_name": "b", "encrypt": "", "ports": {"http": 2},
        "start_join": ["10.0.0.3"], "retry_join": ["10.0.0.2"]}"#;
    let config = read(&[("a.hcl", &first), ("b.json", second), ("c.json", " ")]).unwrap();
    assert_eq!((config.node_name.as_deref(), config.port), (Some("b"), Some(1)));
    assert!(config.server.is_none() && config.key.is_none());
    assert_eq!((config.leave_on_terminate, config.skip_leave_on_interrupt), (Some(false), None));
    assert_eq!(config.join.len(), 3);
    assert!(config.join[1].to_string().contains("10.0.0.2"));
}

#[test]
fn a_new_spelling_wins_only_within_its_file() {
    let both = "acl { tokens { default = \"new\" } }\nacl_token = \"old\"\n\
        tls { defaults { ca_file = \"new\" }\ninternal_rpc { cert_file = \"rpc\" } }\nca_file = \"old\"";
    let rpc = hcl(both).rpc;
    assert_eq!((rpc.token, rpc.ca_file), (Some("new".into()), Some("new".into())));
    assert!(!rpc.verify_outgoing);

    let later = "acl_token = \"later\"\nca_file = \"later\"\ncert_file = \"later\"\nverify_server_hostname = true";
    let rpc = read(&[("a.hcl", both), ("b.hcl", later)]).unwrap().rpc;
    assert_eq!((rpc.token, rpc.ca_file), (Some("later".into()), Some("later".into())));
    assert_eq!(rpc.cert_file, Some("rpc".into()));
    assert!(rpc.verify_outgoing && rpc.verify_server_hostname);
}

#[test]
fn unused_keys_are_listed_once_and_services_are_found() {
    let config = hcl("ui = true\nui = false\nports { dns = 53, serf_lan = 1 }\nchecks = []\n\
        telemetry { a = 1, b = 2 }\ntls { https { ca_file = \"x\" } }\nservice { name = \"web\" }");
    assert_eq!(config.unused, ["ports.dns", "service", "telemetry", "tls.https", "ui"]);
    assert_eq!(config.asks_for_apis, ["ports.dns"]);
    assert_eq!(config.services.unwrap().to_string(), "a.hcl, line 7");
}

#[test]
fn errors_name_the_file_and_line_and_no_secret() {
    let deep = format!("\na = {}", "[".repeat(10_000));
    for (name, text, problem) in [
        ("a.hcl", "\nencrypt = \"secret!\"", "encrypt: a gossip key must be base64"),
        ("a.hcl", "\nencrypt = secret", "double quotes"),
        ("a.hcl", "\nencrypt = \"secret\nui = true", "never closed"),
        ("a.hcl", "\nacl {\nenabled = true\n", "never closed"),
        ("a.hcl", "\nsecret\nui = true", "expected = or {"),
        ("a.hcl", "\nacl { tokens = \"secret\" }", "acl.tokens: expected a block"),
        ("a.hcl", "\nnode_name = [\"a\"]", "not a list"),
        ("a.hcl", "\nports { serf_lan = 70000 }", "expected a port"),
        ("a.hcl", "\nrejoin_after_leave = \"maybe\"", "true or false"),
        ("a.hcl", "\nretry_join = [\"provider=aws key=secret\"]", "retry_join"),
        ("a.hcl", "\ntls_min_version = \"SSLv3\"", "TLSv1_3"),
        ("a.hcl", "\nserf_lan_allowed_cidrs = [\"10.0.0.1\"]", "a network"),
        ("a.hcl", "\ngossip_lan { probe_interval = \"0s\" }", "from 1ms to 1h"),
        ("a.hcl", "\nadvertise_reconnect_timeout = \"1 day\"", "a time"),
        ("a.hcl", "\nsegment = \"alpha\"", "default pool"),
        ("a.hcl", "\nauto_config { enabled = true }", "auto_config"),
        ("a.hcl", &deep, "too deeply"),
        ("a.json", "{\n\"encrypt\": \"secret\",\n}", "trailing comma"),
        ("a.json", "{\n// secret\n}", "no comments; remove this one, or use a .hcl file"),
        ("a.json", "\n# secret\n{}", "no comments"),
    ] {
        let error = read(&[(name, text)]).err().unwrap().to_string();
        assert!(error.starts_with(&format!("{name}, line 2: ")), "{error}");
        assert!(error.contains(problem) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn no_cut_of_a_file_panics() {
    let text = "é = \"\\é${\"é\"}\" /* é */ a \"b\" { c = [1, {d = <<E\né\nE\n}] } # é\n\
        bind_addr = \"{{ GetInterfaceIP `é` | é }}\"";
    for (at, _) in text.char_indices() {
        drop((read(&[("a.hcl", &text[..at])]), read(&[("a.hcl", &text[at..])])));
    }
}

#[test]
fn templates_choose_an_address() {
    for (template, ip) in [
        ("[::]", "::"),
        ("{{ GetPrivateIP }}", "10.1.2.3"),
        ("{{GetPublicIP}}", "93.184.216.34"),
        (r#"{{ GetInterfaceIP "eth0" }}"#, "10.1.2.3"),
        ("{{- GetInterfaceIP `^(docker|br)0$` -}}", "172.17.0.1"),
        (
            r#"{{ GetPrivateInterfaces | include "network" "172.16.0.0/12" | attr "address" }}"#,
            "172.17.0.1",
        ),
        (
            r#"{{ GetDefaultInterfaces | include "type" "IPv6" | include "flags" "forwardable|up" | attr "address" }}"#,
            "fd00::5",
        ),
        (
            r#"{{ GetAllInterfaces | include "rfc" "1918" | exclude "name" "^do" | sort "-address" | limit 1 | join "address" " " }}"#,
            "10.1.2.3",
        ),
    ] {
        assert_eq!(bind(template).as_deref(), Ok(ip), "{template}");
    }
    for (template, problem) in [
        (r#"{{ GetInterfaceIP "wlan0" }}"#, "matches no address"),
        ("{{ GetPrivateIPs }}", "expected one address"),
        (r#"{{ GetAllInterfaces | math "address" "+1" }}"#, "cannot evaluate \"math"),
        ("{{ GetPrivateIP", "malformed"),
        ("localhost", "expected an IP address"),
    ] {
        let error = bind(template).unwrap_err();
        assert!(
            error.starts_with("a.hcl, line 1: bind_addr") && error.contains(problem),
            "{error}"
        );
    }
}

#[test]
fn a_folder_gives_its_own_files_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let (path, paths) = (folder.path(), [folder.path().to_owned()]);
    assert!(AgentConfig::load(&paths).is_err());
    fs::create_dir(path.join("z.hcl")).unwrap();
    for name in ["10.hcl", "9.hcl", "9.hcl.bak", "z.hcl/inner.hcl"] {
        fs::write(path.join(name), format!("node_name = {name:?}")).unwrap();
    }
    assert_eq!(AgentConfig::load(&paths).unwrap().node_name.as_deref(), Some("9.hcl"));
}

#[test]
fn the_data_folder_gives_the_id_and_the_keys() {
    let folder = tempfile::tempdir().unwrap();
    let (path, id) = (folder.path(), "6c1e1b52-7d0a-4c57-9a53-0f6f3f1b7e11");
    let config = hcl(&format!("data_dir = {path:?}"));
    assert_eq!((config.stored_node_id().unwrap(), config.stored_keys().unwrap()), (None, None));

    fs::create_dir(path.join("serf")).unwrap();
    fs::write(path.join("node-id"), format!("{id}\n")).unwrap();
    fs::write(path.join("serf/local.keyring"), format!("[{KEY:?}]")).unwrap();
    assert_eq!(config.stored_node_id().unwrap().as_deref(), Some(id));
    assert_eq!(config.stored_keys().unwrap(), Some(vec![KEY.parse().unwrap()]));
    let without = hcl(&format!("data_dir = {path:?}\ndisable_keyring_file = true"));
    assert_eq!(without.stored_keys().unwrap(), None);
}

#[test]
fn the_settings_of_tls_for_rpc_override_the_defaults() {
    let options = |text| hcl(text).rpc_options;
    assert!(options("tls_min_version = \"tls13\"").requires_tls13);
    let both = options(
        "tls { defaults { tls_min_version = \"TLSv1_3\", tls_cipher_suites = \"A, B\" }\n\
         internal_rpc { tls_min_version = \"TLSv1_2\" } }",
    );
    assert_eq!((both.requires_tls13, both.cipher_suites), (false, vec!["A".into(), "B".into()]));
}

#[tokio::test]
async fn a_join_target_with_no_port_gets_the_agents_own() {
    let config = hcl(r#"ports { serf_lan = 9301 }
        retry_join = ["10.0.0.1", "10.0.0.2:7", "provider=moon", "exec=echo 10.0.0.3 10.0.0.4:8"]"#);
    let mut found = Vec::new();
    for target in &config.join {
        found.extend(target.resolve().await.unwrap().iter().map(ToString::to_string));
    }
    assert_eq!(found, ["10.0.0.1:9301", "10.0.0.2:7", "10.0.0.3:9301", "10.0.0.4:8"]);
    assert!(config.missing_provider.unwrap().to_string().contains("moon"));
}
