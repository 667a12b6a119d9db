//! A Consul as a member of the gossip pool: what it knows of the others, and how it leaves.

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::consul::call;
use crate::security::MANAGEMENT_TOKEN;
use crate::{Consul, Signal, World, wait_for, wait_until};

/// The values are Serf's own numbers.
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

    /// Waits until a client agent has written its node. Consul 1.7.3 with ACLs has a race at start that
    /// can crash it, and is then started again.
    pub fn wait_until_synced(&mut self, world: &World) {
        wait_until("the agent to write its node", || {
            if self.process.log().contains("(*Client).monitorACLMode") {
                self.respawn(world);
            }
            self.process.log().contains("Synced node info")
        });
    }

    /// Makes the agent read its files again. It sends no SIGHUP, since on a busy machine a handler
    /// from the start-up of Consul 1.7 often takes that signal and does nothing.
    #[track_caller]
    pub fn reload(&self) {
        self.put("/v1/agent/reload", Value::Null);
    }

    /// Makes the agent leave, and returns once `observer` has seen that. It sends no
    /// signal, since Consul 1.7 sometimes keeps running after one.
    #[track_caller]
    pub fn leave(&mut self, observer: &Self) {
        // The agent may shut down before it answers, so only the observer's view counts.
        let _ = call(self.http, "PUT", "/v1/agent/leave", &Value::Null);
        observer.wait_for_member(&self.name, Status::Left);
        self.process.kill();
    }

    /// Signals a [`Cluster::agent`](crate::Cluster::agent) until it stops.
    ///
    /// A handler from its start-up can take a signal and do nothing, and one signal too many cuts
    /// a leave short. Only the loop that acts on signals answers a reload, and only until it has.
    #[track_caller]
    pub fn stop_by(&self, signal: Signal) {
        // A recent Consul ends that handler before it says that it runs, and reloads elsewhere.
        if Self::is_recent() {
            wait_until("Consul to run", || self.process.log().contains("Consul agent running"));
            return self.process.signal(signal);
        }
        let caught = || {
            let log = self.process.log();
            log.lines().filter(|line| line.contains("Caught") && !line.contains("hangup")).count()
        };
        let reload = || call(self.http, "PUT", "/v1/agent/reload", &Value::Null);
        reload().unwrap();
        loop {
            let before = caught();
            self.process.signal(signal);
            wait_until("Consul to catch the signal", || caught() > before);
            if reload().is_err() {
                return;
            }
        }
    }

    /// Returns this Consul's record of a member, whatever its status.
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
