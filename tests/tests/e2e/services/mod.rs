//! A gossip member's own services and checks.

mod beside_an_agent;
mod proxy;
mod takeover;

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::ensure;
use serde_json::{Value, json};
use serin_tests::{Cluster, Consul, READ_ONLY, Security, Sidecar, World, wait_for};

const WITH_ACLS: Security = Security { acls: true, ..Security::NONE };

/// The folder of one host's agent.
struct Host {
    name: &'static str,
    folder: PathBuf,
    gossip: SocketAddr,
}

impl Host {
    /// The agent's token may write only the node, and the default token may only read.
    fn new(world: &World, cluster: &Cluster, name: &'static str) -> Self {
        let (folder, gossip) = (world.dir("consul.d"), world.address());
        let rules = format!(r#"{READ_ONLY} node "{name}" {{ policy = "write" }}"#);
        let tokens =
            json!({"agent": cluster.server().token(name, &rules), "default": cluster.token});
        let config = json!({
            "node_name": name,
            "data_dir": world.dir("data"),
            "bind_addr": gossip.ip(),
            "retry_join": [cluster.server().gossip],
            "disable_update_check": true,
            "ports": {"serf_lan": gossip.port(), "dns": -1},
            "primary_datacenter": "dc1",
            "acl": {"enabled": true, "default_policy": "deny", "tokens": tokens},
        });
        fs::write(folder.join("node.json"), config.to_string()).unwrap();
        Self { name, folder, gossip }
    }

    fn define(&self, text: &str) {
        fs::write(self.folder.join("services.hcl"), text).unwrap();
    }

    /// Returns once the agent runs.
    fn agent(&self, world: &World) -> Consul {
        let mut agent = Consul::from_folder(world, self.name, self.gossip, &self.folder);
        agent.wait_until_synced(world);
        agent
    }

    fn serin(&self, world: &World, args: &[&str]) -> Sidecar {
        Sidecar::spawn(world, &world.address().to_string(), |command| {
            command.arg("--consul-config").arg(&self.folder).args(args);
        })
    }
}

fn writer_of(server: &Consul, services: &str) -> String {
    server.token(
        &format!("writes-{services}"),
        &format!(r#"service_prefix "{services}" {{ policy = "write" }}"#),
    )
}

fn checks(server: &Consul, node: &str) -> Vec<Value> {
    let all = server.get(&format!("/v1/health/node/{node}"));
    all.as_array()
        .unwrap()
        .iter()
        .filter(|check| check["CheckID"] != "serfHealth")
        .cloned()
        .collect()
}

fn services(server: &Consul, node: &str) -> Vec<String> {
    let listed = server.get(&format!("/v1/catalog/node/{node}"));
    listed["Services"].as_object().into_iter().flat_map(|all| all.keys().cloned()).collect()
}

/// Returns each check as `id=status`, with spaces between them.
fn statuses(server: &Consul, node: &str) -> String {
    let brief = |it: Value| {
        format!("{}={}", it["CheckID"].as_str().unwrap(), it["Status"].as_str().unwrap())
    };
    Vec::from_iter(checks(server, node).into_iter().map(brief)).join(" ")
}

#[track_caller]
fn wait_for_statuses(server: &Consul, node: &str, expected: &str) {
    wait_for(&format!("{node} to have {expected:?}"), || {
        let found = statuses(server, node);
        ensure!(found == expected, "{found}");
        Ok(())
    });
}
