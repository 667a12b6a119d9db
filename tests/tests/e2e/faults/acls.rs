//! Answers that are empty for want of rights, and answers that are just empty.

use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use serde_json::json;
use serin_tests::{
    Cluster, Consul, Instance, Proxy, READ_ONLY, Security, Sidecar, Stack, World, wait_for,
    wait_within, world,
};

const ACLS: Security = Security { acls: true, ..Security::NONE };

/// Each rule of the shipped policy, and how its lack is named.
const RULES: [(&str, &str); 3] = [
    ("key_prefix", r#"key:read on the prefix "canary/apps/""#),
    ("service_prefix", r#"service:read on "web""#),
    ("node_prefix", "node:read"),
];

#[derive(Clone, Copy)]
enum Source {
    Http,
    Gossip,
}

impl Source {
    fn configure(self, cluster: &Cluster, command: &mut Command, token: &str) {
        match self {
            Self::Http => command.args(["--consul-addr", &cluster.server().url()]),
            Self::Gossip => cluster.configure(command, "serin"),
        }
        .env("CONSUL_HTTP_TOKEN", token);
    }

    fn sidecar(self, world: &World, cluster: &Cluster, token: &str) -> Sidecar {
        Sidecar::spawn(world, &world.address().to_string(), |command| {
            self.configure(cluster, command, token);
        })
    }
}

/// The shipped policy with one rule made to cover nothing that exists.
fn without(rule: &str) -> String {
    READ_ONLY.replace(&format!("\n{rule} \""), &format!("\n{rule} \"other"))
}

pub(super) fn set_rules(consul: &Consul, policy: &str, rules: &str) {
    let policies = consul.get("/v1/acl/policies");
    let found = policies.as_array().unwrap().iter().find(|it| it["Name"] == policy).unwrap();
    let path = format!("/v1/acl/policy/{}", found["ID"].as_str().unwrap());
    consul.put(&path, json!({"Name": policy, "Rules": rules}));
}

#[track_caller]
fn assert_plan(world: &World, configure: impl FnOnce(&mut Command), lacks: Option<&str>) {
    let mut command = world.serin();
    configure(command.arg("plan"));
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(lacks.is_some().into()), "{lacks:?}: {output:?}");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(lacks.is_none_or(|lacks| said.contains(&format!("it needs {lacks}"))), "{said}");
}

#[test]
fn plan_names_the_missing_permission_and_believes_what_is_empty() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, ACLS);
    let consul = cluster.server();
    let plan = |token: &str, lacks| {
        for source in [Source::Http, Source::Gossip] {
            assert_plan(&world, |command| source.configure(&cluster, command, token), lacks);
        }
    };
    let least = cluster.token.as_deref().unwrap();
    plan(least, None);
    plan("", Some(RULES[0].1));

    // An app with no instances, to a token whose rights come from a role and an identity.
    consul.set_weights("web", &[("v1", 1)]);
    consul.token("keys", r#"key_prefix "canary/apps/web/" { policy = "read" }"#);
    let role = json!({
        "Name": "router",
        "Policies": [{"Name": "keys"}],
        "ServiceIdentities": [{"ServiceName": "router"}],
    });
    consul.put("/v1/acl/role", role);
    let by_role = consul.put("/v1/acl/token", json!({"Roles": [{"Name": "router"}]}));
    plan(by_role["SecretID"].as_str().unwrap(), None);
    let tokens = RULES.map(|(rule, _)| consul.token(rule, &without(rule)));
    // No node is hidden yet that has an instance.
    plan(&tokens[2], None);

    consul.deploy(&world, "web", &[("v1", 1)]);
    for (token, (_, needs)) in tokens.iter().zip(RULES) {
        plan(token, Some(needs));
    }
    let anonymous = "/v1/acl/token/00000000-0000-0000-0000-000000000002";
    consul.put(anonymous, json!({"Policies": [{"Name": "read-only"}]}));
    consul.set_weights("idle", &[("v1", 1)]);
    plan("", None);
}

#[test]
fn an_agent_that_has_cached_the_old_policy_misleads_nobody() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, ACLS);
    let (consul, agent) = (cluster.server(), cluster.agent("agent", json!({})));
    let instance = Instance::new("web", "v1", world.backend("v1"));
    consul.register(&instance);
    consul.set_weights("web", &[("v1", 1)]);
    // Asking about this one's lack of instances fills the agent's cache.
    consul.set_weights("idle", &[("v1", 1)]);
    let mut sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        command.args(["--consul-addr", &agent.url()]);
        command.env("CONSUL_HTTP_TOKEN", cluster.token.as_deref().unwrap());
    });
    sidecar.wait_until_ready();

    set_rules(consul, "read-only", "");
    let mut change = 1;
    wait_for("both denials", || {
        change += 1;
        consul.set_weights("web", &[("v1", change)]);
        consul.register(&instance.clone().weight(change));
        assert!(sidecar.routes().is_up("web", "v1") && sidecar.held().is_empty());
        let stale = json!(sidecar.stale()).to_string();
        ensure!(stale.contains("key:read") && stale.contains("service:read"), "{stale}");
        Ok(())
    });
}

#[test]
fn where_all_is_allowed_by_default_nothing_is_missing() {
    let world = world!();
    let mut config = Security::acl_settings();
    config["acl"]["default_policy"] = "allow".into();
    let consul = Consul::start_with(&world, world.address(), config);
    let over_http = |command: &mut Command| _ = command.args(["--consul-addr", &consul.url()]);
    assert_plan(&world, over_http, None);
    consul.set_weights("web", &[("v1", 1)]);
    assert_plan(&world, over_http, None);
}

fn lost_rights_keep_the_routes(source: Source) {
    let world = world!();
    let cluster = Cluster::start(&world, 1, ACLS);
    let consul = cluster.server();
    let instance = Instance::new("web", "v1", world.backend("v1"));
    consul.register(&instance);
    consul.set_weights("web", &[("v1", 1)]);
    let sidecar = source.sidecar(&world, &cluster, cluster.token.as_deref().unwrap());
    let stack = Stack::around(&world, sidecar, Proxy::BuiltIn);
    let load = stack.load("web");

    let mut change = 1;
    for (rule, needs) in RULES {
        set_rules(consul, "read-only", &without(rule));
        wait_for(&format!("{needs} to be missed"), || {
            // Changes end the blocked queries, which keep the rights that they began with.
            change += 1;
            consul.set_weights("web", &[("v1", change)]);
            consul.register(&instance.clone().weight(change));
            let stale = stack.sidecar.stale();
            let named = |it: &serde_json::Value| it["cause"].as_str().unwrap().contains(needs);
            ensure!(stale.iter().any(named), "{stale:?}");
            Ok(())
        });
        load.wait_for_more(20);
        assert!(stack.sidecar.routes().is_up("web", "v1") && stack.sidecar.held().is_empty());

        set_rules(consul, "read-only", READ_ONLY);
        wait_within(Duration::from_secs(5), "the rights to be back", || {
            let stale = stack.sidecar.stale();
            ensure!(stale.is_empty(), "{stale:?}");
            Ok(())
        });
        stack.wait_until_live(|routes| routes.weight("web", "v1") == Some(change.into()));
    }
    load.finish_among(&["v1"]);
}

#[test]
fn lost_rights_keep_the_routes_over_http() {
    lost_rights_keep_the_routes(Source::Http);
}

#[test]
fn lost_rights_keep_the_routes_by_gossip() {
    lost_rights_keep_the_routes(Source::Gossip);
}

#[test]
fn a_narrow_token_follows_its_own_data_until_none_is_left() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, ACLS);
    let consul = cluster.server();
    let ours = Instance::new("web", "v1", world.backend("v1"));
    consul.register_all(&[ours.clone(), ours.clone().on_node("theirs", "127.0.0.1")]);
    consul.set_weights("web", &[("v1", 1)]);
    consul.set_weights("theirs", &[("v1", 1)]);
    let rules = r#"
        key_prefix "canary/apps/web/" { policy = "read" }
        service "web" { policy = "read" }
        node_prefix "node-web-" { policy = "read" }
    "#;
    let token = consul.token("narrow", rules);
    let sidecars = [Source::Http, Source::Gossip].map(|source| {
        let mut sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
            source.configure(&cluster, command.args(["--hold-timeout", "0"]), &token);
        });
        sidecar.wait_until_ready();
        assert_eq!(sidecar.routes().apps(), ["web"]);
        assert_eq!(sidecar.routes().instances("web", "v1").len(), 1);
        sidecar
    });

    consul.deregister(&ours);
    sidecars.iter().for_each(|it| it.wait_for_routes(|routes| !routes.is_up("web", "v1")));
    consul.delete("web");
    for sidecar in sidecars {
        sidecar.wait_for_routes(|routes| routes.apps().is_empty());
        assert!(!sidecar.process.log().contains("ACLs hide"));
    }
}
