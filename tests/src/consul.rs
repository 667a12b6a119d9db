//! A real Consul server, and the data in it.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use xtask::programs::Program;

use crate::security::{Joining, MANAGEMENT_TOKEN};
use crate::{Client, Cluster, Process, Proxy, Request, Security, World, process, wait_for};

const PREFIX: &str = "canary/apps/";
const MAX_TXN_OPERATIONS: usize = 64;

/// From 1.14 on, a server opens one more port unless told not to. Earlier ones refuse the key.
static HAS_GRPC_TLS: LazyLock<bool> = LazyLock::new(|| {
    let version = xtask::command::output(Consul::command().arg("version")).unwrap();
    let numbers = version.trim_start_matches("Consul v").split('.').take(2);
    numbers.map(|number| number.parse::<u32>().unwrap()).ge([1, 14])
});

/// A server, or a client agent of a [`Cluster`].
pub struct Consul {
    pub name: String,
    pub gossip: SocketAddr,
    pub process: Process,
    pub http: SocketAddr,
    /// This is set if sidecars are to follow this server by gossip.
    pub(crate) joining: Option<Joining>,
    command: Command,
}

impl Consul {
    pub fn start(world: &World) -> Self {
        Self::start_with(world, world.address(), json!({}))
    }

    /// Starts the sort of server that the sidecar of `kind` follows.
    pub fn start_for(world: &World, kind: Proxy) -> Self {
        if kind != Proxy::EnvoyByGossip {
            return Self::start(world);
        }
        let mut cluster = Cluster::start(world, 1, Security::FULL);
        let joining = Some(cluster.joining());
        Self { joining, ..cluster.servers.remove(0) }
    }

    /// Starts a server that denies all that a [`token`](Self::token) does not allow.
    pub fn start_with_acls(world: &World) -> Self {
        let mut consul = Self::start_with(world, world.address(), Security::acl_settings());
        consul.wait_for_acls();
        consul
    }

    /// Serves plain HTTP on `http`, and reads `extra` after its own configuration.
    pub fn start_with(world: &World, http: SocketAddr, extra: Value) -> Self {
        Self::start_at(world, [http, world.address(), world.address()], extra)
    }

    pub(crate) fn start_at(world: &World, addresses: [SocketAddr; 3], extra: Value) -> Self {
        let mut consul = Self::spawn(world, "server", addresses, &["-dev"], &[extra]);
        consul.wait_for_leader();
        consul
    }

    /// Reads `layers` in turn after its own configuration, and does not wait.
    pub(crate) fn spawn(
        world: &World,
        name: &str,
        [http, gossip, rpc]: [SocketAddr; 3],
        args: &[&str],
        layers: &[Value],
    ) -> Self {
        let mut config = json!({
            "node_name": name,
            "bind_addr": gossip.ip(),
            "client_addr": http.ip(),
            "ports": {
                "http": http.port(),
                "server": rpc.port(),
                "serf_lan": gossip.port(),
                "serf_wan": -1,
                "dns": -1,
                "grpc": -1,
            },
            "connect": {"enabled": false},
            "disable_update_check": true,
            "log_level": "warn",
        });
        if *HAS_GRPC_TLS {
            config["ports"]["grpc_tls"] = json!(-1);
        }
        let dir = world.dir("consul-config");
        for (number, layer) in [&config].into_iter().chain(layers).enumerate() {
            fs::write(dir.join(format!("{number}.json")), layer.to_string()).unwrap();
        }
        let mut command = Self::command();
        command.arg("agent").args(args).arg("-config-dir").arg(dir);
        let process = Process::spawn(world, "consul", &mut command);
        Self { name: name.to_owned(), gossip, process, http, joining: None, command }
    }

    /// Returns whether the Consul under test is 1.14 or later.
    pub fn is_recent() -> bool {
        *HAS_GRPC_TLS
    }

    /// Starts an agent that `folder` configures, except for its HTTP address. It does not wait.
    pub fn from_folder(world: &World, name: &str, gossip: SocketAddr, folder: &Path) -> Self {
        let http = world.address();
        let mut command = Self::command();
        command.args(["agent", "-config-dir"]).arg(folder);
        command.args(["-client", &http.ip().to_string(), "-http-port", &http.port().to_string()]);
        let process = Process::spawn(world, "consul", &mut command);
        Self { name: name.to_owned(), gossip, process, http, joining: None, command }
    }

    /// Kills it if it runs, and starts it with the same addresses and data. Does not wait.
    pub fn respawn(&mut self, world: &World) {
        self.process.kill();
        self.process = Process::spawn(world, "consul", &mut self.command);
    }

    /// The `consul` command, with no arguments yet.
    pub fn command() -> Command {
        process::command(Program::Consul.path().unwrap())
    }

    pub(crate) fn wait_for_leader(&mut self) {
        // A leader registers the servers after it has set everything else up.
        self.process.wait_for("have a leader", || {
            let nodes = call(self.http, "GET", "/v1/catalog/service/consul", &Value::Null)?;
            ensure!(nodes[0].is_object(), "not registered");
            Ok(())
        });
    }

    pub(crate) fn wait_for_acls(&mut self) {
        self.process.wait_for("leave legacy ACL mode", || {
            call(self.http, "GET", "/v1/acl/policies", &Value::Null)
        });
    }

    /// Adds the flags that make `run` or `plan` follow this Consul.
    pub(crate) fn as_source<'c>(&self, world: &World, command: &'c mut Command) -> &'c mut Command {
        match &self.joining {
            Some(joining) => joining.configure(command, "serin", world.address()),
            None => command.args(["--consul-addr", &self.url()]),
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.http)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.try_get(path).unwrap()
    }

    pub fn try_get(&self, path: &str) -> Result<Value> {
        call(self.http, "GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) -> Value {
        self.write("PUT", path, &body)
    }

    /// Retries during an election, which a busy machine can cause at any time.
    #[track_caller]
    fn write(&self, method: &str, path: &str, body: &Value) -> Value {
        let outcome = wait_for("a leader", || match call(self.http, method, path, body) {
            Err(error) if error.to_string().contains("leader") => Err(error),
            outcome => Ok(outcome),
        });
        outcome.unwrap()
    }

    /// Sets keys of an app, as one change.
    pub fn set(&self, app: &str, keys: &[(&str, &str)]) {
        let set = |(key, value): &(&str, &str)| {
            let value = BASE64_STANDARD.encode(value);
            json!({"KV": {"Verb": "set", "Key": format!("{PREFIX}{app}/{key}"), "Value": value}})
        };
        self.put("/v1/txn", keys.iter().map(set).collect());
    }

    /// Sets the weights of versions, as one change.
    pub fn set_weights(&self, app: &str, weights: &[(&str, u32)]) {
        let keys: Vec<_> = weights
            .iter()
            .map(|(version, weight)| (format!("versions/{version}/weight"), weight.to_string()))
            .collect();
        self.set(app, &keys.iter().map(|(key, value)| (&**key, &**value)).collect::<Vec<_>>());
    }

    /// Deletes an app and its keys, or a folder of them such as `web/versions/v1`.
    pub fn delete(&self, app: &str) {
        self.write("DELETE", &format!("/v1/kv/{PREFIX}{app}/?recurse"), &Value::Null);
    }

    /// Gives each version its weight, and one instance: a new backend named after the version.
    pub fn deploy(&self, world: &World, app: &str, weights: &[(&str, u32)]) {
        for (version, _) in weights {
            self.register(&Instance::new(app, version, world.backend(version)));
        }
        self.set_weights(app, weights);
    }

    pub fn register(&self, instance: &Instance) {
        let body = json!({"Node": instance.node, "Address": instance.node_address, "Service": instance.service});
        self.put("/v1/catalog/register", body);
    }

    /// Registers instances in transactions, which is much faster than one by one.
    pub fn register_all(&self, instances: &[Instance]) {
        for batch in instances.chunks(MAX_TXN_OPERATIONS / 2) {
            let operations = batch.iter().flat_map(|instance| {
                let node = json!({"Node": instance.node, "Address": instance.node_address});
                [
                    json!({"Node": {"Verb": "set", "Node": node}}),
                    json!({"Service": {"Verb": "set", "Node": instance.node, "Service": instance.service}}),
                ]
            });
            self.put("/v1/txn", operations.collect());
        }
    }

    pub fn deregister(&self, instance: &Instance) {
        self.put(
            "/v1/catalog/deregister",
            json!({"Node": instance.node, "ServiceID": instance.service["ID"]}),
        );
    }

    /// Sets the instance's own check to `passing`, `warning` or `critical`.
    pub fn set_health(&self, instance: &Instance, status: &str) {
        let id = instance.service["ID"].as_str().unwrap();
        let check = json!({"CheckID": format!("service:{id}"), "Name": "service", "ServiceID": id, "Status": status});
        self.set_check(instance, check);
    }

    /// Sets a check of the instance's node.
    pub fn set_node_health(&self, instance: &Instance, status: &str) {
        self.set_check(instance, json!({"CheckID": "node", "Name": "node", "Status": status}));
    }

    fn set_check(&self, instance: &Instance, check: Value) {
        let body = json!({"Node": instance.node, "Address": instance.node_address, "Check": check});
        self.put("/v1/catalog/register", body);
    }

    /// Returns how many entries Raft's log has had, including refused transactions.
    pub fn raft_writes(&self) -> u64 {
        self.get("/v1/agent/self")["Stats"]["raft"]["last_log_index"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Sets any number of keys, whose names are given in full.
    pub fn set_all(&self, keys: impl IntoIterator<Item = (String, String)>) {
        let set = |(key, value): (String, String)| json!({"KV": {"Verb": "set", "Key": key, "Value": BASE64_STANDARD.encode(value)}});
        for batch in Vec::from_iter(keys.into_iter().map(set)).chunks(MAX_TXN_OPERATIONS) {
            self.put("/v1/txn", batch.into());
        }
    }

    /// Returns the secret of a new token with these HCL rules.
    pub fn token(&self, name: &str, rules: &str) -> String {
        self.put("/v1/acl/policy", json!({"Name": name, "Rules": rules}));
        let token = self.put("/v1/acl/token", json!({"Policies": [{"Name": name}]}));
        token["SecretID"].as_str().unwrap().to_owned()
    }
}

pub(crate) fn call(http: SocketAddr, method: &str, path: &str, body: &Value) -> Result<Value> {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let request = Request::to("consul").path(path).header("x-consul-token", MANAGEMENT_TOKEN);
    let reply = Client::new(http).try_send(request.body(method, body))?;
    if reply.status == 200 && reply.body.is_empty() {
        return Ok(Value::Null);
    }
    reply.json()
}

/// A service instance for the catalog.
#[derive(Clone)]
pub struct Instance {
    node: String,
    node_address: String,
    service: Value,
}

impl Instance {
    /// Makes an instance that has its own node, and uses that node's address.
    pub fn new(app: &str, id: &str, address: SocketAddr) -> Self {
        Self {
            node: format!("node-{app}-{id}-{}", address.port()),
            node_address: address.ip().to_string(),
            service: json!({"Service": app, "ID": id, "Port": address.port()}),
        }
    }

    pub fn on_node(mut self, name: &str, address: &str) -> Self {
        self.node = name.to_owned();
        self.node_address = address.to_owned();
        self
    }

    /// Sets a field of the service, such as `Address`, `Tags`, `Meta` or `Weights`.
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.service[field] = value.into();
        self
    }

    pub fn weight(self, passing: u32) -> Self {
        self.with("Weights", json!({"Passing": passing, "Warning": 1}))
    }
}
