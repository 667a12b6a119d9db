//! What a Consul knows of the gossip pool.

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::security::MANAGEMENT_TOKEN;
use crate::{Consul, World, wait_for};

/// Serf's numbers.
#[derive(Clone, Copy, Debug)]
pub enum Status {
    Alive = 1,
    Left = 3,
    Failed = 4,
}

impl Consul {
    /// Runs a `consul` command against it to success, and returns what that printed.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> String {
        let mut command = Self::command();
        command.env("CONSUL_HTTP_ADDR", self.url()).env("CONSUL_HTTP_TOKEN", MANAGEMENT_TOKEN);
        xtask::command::output(command.args(args)).unwrap()
    }

    /// Saves a snapshot, for [`restore`](Self::restore).
    pub fn snapshot(&self, world: &World) -> String {
        let path = world.dir("snapshot").join("snapshot").display().to_string();
        self.cli(&["snapshot", "save", &path]);
        path
    }

    pub fn restore(&self, snapshot: &str) {
        self.cli(&["snapshot", "restore", snapshot]);
    }

    /// Its record of a member, whatever the status.
    pub fn member(&self, name: &str) -> Option<Value> {
        let members = self.get("/v1/agent/members");
        members.as_array().unwrap().iter().find(|member| member["Name"] == name).cloned()
    }

    pub fn member_is(&self, name: &str, status: Status) -> bool {
        self.member(name).is_some_and(|member| member["Status"] == status as u8)
    }

    #[track_caller]
    pub fn wait_for_member(&self, name: &str, status: Status) -> Value {
        wait_for(&format!("{name} to be {status:?}"), || {
            let member = self.member(name).context("not a member")?;
            ensure!(member["Status"] == status as u8, "{member}");
            Ok(member)
        })
    }

    /// Waits until the leader has put a member in the catalog, and returns its record there.
    #[track_caller]
    pub fn wait_for_node(&self, name: &str) -> Value {
        wait_for(&format!("{name} to be in the catalog"), || {
            let node = self.get(&format!("/v1/catalog/node/{name}"))["Node"].take();
            ensure!(node.is_object(), "it is not");
            Ok(node)
        })
    }
}
