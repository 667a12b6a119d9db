//! Real Consul servers and client agents in one gossip pool, and sidecars that join it.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::consul::call;
use crate::network::{Addresses, Member};
use crate::ports::Ports;
use crate::security::Joining;
use crate::{
    Certificates, Consul, Host, Network, READ_ONLY, Security, Sidecar, Status, World, wait_for,
};

pub struct Cluster<'a> {
    /// The oldest is first. Remove a server that has stopped, since the harness uses the first.
    pub servers: Vec<Consul>,
    pub certificates: Certificates,
    /// Sidecars get this token if there are ACLs. The initial token may only read.
    pub token: Option<String>,
    world: &'a World,
    security: Security,
    wiring: Wiring<'a>,
    servers_started: usize,
}

enum Wiring<'a> {
    Direct,
    Ipv6(Ports),
    Through(&'a Network),
}

impl<'a> Cluster<'a> {
    /// Returns once the servers have a leader.
    pub fn start(world: &'a World, servers: usize, security: Security) -> Self {
        Self::start_on(world, servers, security, Wiring::Direct)
    }

    /// Starts one server, with gossip and RPC on `::1`.
    pub fn start_on_ipv6(world: &'a World, security: Security) -> Self {
        Self::start_on(world, 1, security, Wiring::Ipv6(Ports::claim_ipv6()))
    }

    /// Starts servers that reach each other only through `network`.
    pub fn start_in(world: &'a World, network: &'a Network, servers: usize) -> Self {
        Self::start_on(world, servers, Security::NONE, Wiring::Through(network))
    }

    fn start_on(world: &'a World, count: usize, security: Security, wiring: Wiring<'a>) -> Self {
        let certificates = Certificates::for_name(world, "server.dc1.consul");
        let mut cluster = Self {
            servers: Vec::new(),
            certificates,
            token: None,
            world,
            security,
            wiring,
            servers_started: 0,
        };
        for _ in 0..count {
            cluster.add_server_expecting(count);
        }
        cluster.servers.iter_mut().for_each(Consul::wait_for_leader);
        if security.acls {
            cluster.servers.iter_mut().for_each(Consul::wait_for_acls);
            cluster.token = Some(cluster.server().token("read-only", READ_ONLY));
        }
        cluster
    }

    pub fn server(&self) -> &Consul {
        &self.servers[0]
    }

    /// Returns a new address of the cluster's IP version.
    pub fn address(&self) -> SocketAddr {
        match &self.wiring {
            Wiring::Ipv6(ports) => ports.next(),
            _ => self.world.address(),
        }
    }

    /// Starts one more server, and does not wait for it to get a vote.
    pub fn add_server(&mut self) {
        self.add_server_expecting(0);
    }

    fn add_server_expecting(&mut self, count: usize) {
        self.servers_started += 1;
        let config = json!({
            "server": true,
            "bootstrap_expect": count,
            // Every sidecar here connects from one address.
            "limits": {"rpc_max_conns_per_client": 0},
            "autopilot": {"server_stabilization_time": "1ms"},
            // With peers, the quickest setting loses its leader whenever the machine is busy.
            "performance": {"raft_multiplier": if count == 1 { 1 } else { 2 }, "leave_drain_time": "1ms"},
        });
        let server = self.spawn(&format!("server-{}", self.servers_started), config);
        self.servers.push(server);
    }

    /// Waits until Raft's peers are exactly [`servers`](Self::servers), and if asked, all vote.
    pub fn wait_for_peers(&self, voting: bool) {
        let expected: BTreeSet<_> =
            self.servers.iter().map(|server| server.name.as_str()).collect();
        wait_for(&format!("the peers to be {expected:?}"), || {
            let raft =
                call(self.server().http, "GET", "/v1/operator/raft/configuration", &Value::Null)?;
            let peers = raft["Servers"].as_array().unwrap();
            let names: BTreeSet<_> =
                peers.iter().filter_map(|peer| peer["Node"].as_str()).collect();
            ensure!(names == expected, "{raft}");
            ensure!(!voting || peers.iter().all(|peer| peer["Voter"] == true), "{raft}");
            Ok(())
        });
    }

    /// Starts a client agent that reads `extra` last, and returns once the catalog has it.
    pub fn agent(&self, name: &str, mut extra: Value) -> Consul {
        extra["log_level"] = json!("info");
        // A recent Consul refuses this server's setting in a client.
        extra["auto_encrypt"]["allow_tls"] = json!(false);
        let agent = self.spawn(name, extra);
        self.server().wait_for_member(name, Status::Alive);
        self.server().wait_for_node(name);
        agent
    }

    /// Returns once the agent listens, so that the next agent's first join finds it.
    fn spawn(&self, name: &str, extra: Value) -> Consul {
        let mut layers = self.security.layers(&self.certificates);
        layers.push(json!({
            "data_dir": self.world.dir("consul-data"),
            "retry_join": Vec::from_iter(self.servers.first().map(|server| server.gossip)),
            "retry_interval": "1s",
            // A suspect has two seconds, however few can confirm. Quicker probes would raise
            // false alarms on a busy machine.
            "gossip_lan": {"suspicion_mult": 2},
        }));
        layers.push(extra);
        let addresses = match self.wiring {
            Wiring::Through(network) => {
                let Member { bound, advertised } = network.member(Host::Server(self.servers.len()));
                layers.push(json!({
                    "advertise_addr": advertised.gossip.ip(),
                    // A server that is cut off is to come back as the voter that it was.
                    "autopilot": {"cleanup_dead_servers": false},
                }));
                let Addresses { http, gossip, rpc } = bound;
                [http, gossip, rpc]
            }
            _ => [self.world.address(), self.address(), self.address()],
        };
        let mut consul = Consul::spawn(self.world, name, addresses, &[], &layers);
        wait_for("Consul to listen", || {
            // A client agent of Consul 1.7.3 with ACLs has a race at start that can crash it.
            if consul.process.log().contains("(*Client).monitorACLMode") {
                consul.respawn(self.world);
            }
            Ok(TcpStream::connect(consul.http)?)
        });
        consul
    }

    /// Starts a sidecar, and returns once it has joined and is ready.
    pub fn sidecar(&self, name: &str) -> Sidecar {
        self.wait_until_joined(name, self.spawn_sidecar(name, |command| command))
    }

    /// Starts a sidecar with the settings to join, which `change` may alter. It does not wait.
    pub fn spawn_sidecar(
        &self,
        name: &str,
        change: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Sidecar {
        Sidecar::spawn(self.world, &self.world.address().to_string(), |command| {
            change(self.configure(command, name));
        })
    }

    /// Adds the flags and variables with which `run` or `plan` finds this cluster.
    pub fn configure<'c>(&self, command: &'c mut Command, name: &str) -> &'c mut Command {
        self.joining().configure(command, name, self.address())
    }

    /// Returns the address of the leader's RPC port.
    pub fn rpc_address(&self) -> SocketAddr {
        self.server().get("/v1/status/leader").as_str().unwrap().parse().unwrap()
    }

    /// Adds the flag and variables with which `serin` calls this address, and joins no gossip.
    pub fn configure_server<'c>(
        &self,
        command: &'c mut Command,
        address: SocketAddr,
    ) -> &'c mut Command {
        command.args(["--server", &address.to_string()]).envs(self.joining().variables)
    }

    /// Waits until both sides know of the join, and the sidecar is ready.
    #[track_caller]
    pub fn wait_until_joined(&self, name: &str, mut sidecar: Sidecar) -> Sidecar {
        sidecar.process.wait_for_log(&["joined the cluster"]);
        sidecar.wait_until_ready();
        self.server().wait_for_member(name, Status::Alive);
        sidecar
    }

    pub(crate) fn joining(&self) -> Joining {
        let variables = self.security.variables(&self.certificates, self.token.clone());
        Joining { target: self.server().gossip, variables }
    }
}
