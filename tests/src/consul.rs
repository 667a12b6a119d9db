//! A real Consul server, and the data in it.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use xtask::programs::Program;

use crate::{Client, Process, Request, World, process};

const PREFIX: &str = "canary/apps/";
const MAX_TXN_OPERATIONS: usize = 64;
const MANAGEMENT_TOKEN: &str = "6c1e1b52-7d0a-4c57-9a53-0f6f3f1b7e11";

pub struct Consul {
    http: SocketAddr,
    pub process: Process,
}

impl Consul {
    pub fn start(world: &World) -> Self {
        Self::start_with(world, world.address(), json!({}))
    }

    /// Denies all that a [`token`](Self::token) does not allow.
    pub fn start_with_acls(world: &World) -> Self {
        let tokens = json!({"master": MANAGEMENT_TOKEN, "agent": MANAGEMENT_TOKEN});
        let acl = json!({"enabled": true, "default_policy": "deny", "tokens": tokens});
        let mut consul = Self::start_with(
            world,
            world.address(),
            json!({"primary_datacenter": "dc1", "acl": acl}),
        );
        let http = consul.http;
        consul.process.wait_for("leave legacy ACL mode", || {
            call(http, "GET", "/v1/acl/policies", &Value::Null)
        });
        consul
    }

    /// Serves plain HTTP on `http`, and reads `extra` after its own configuration.
    pub fn start_with(world: &World, http: SocketAddr, extra: Value) -> Self {
        let config = json!({
            "node_name": "server",
            "bind_addr": http.ip(),
            "client_addr": http.ip(),
            "ports": {
                "http": http.port(),
                "server": world.address().port(),
                "serf_lan": world.address().port(),
                "serf_wan": -1,
                "dns": -1,
                "grpc": -1,
            },
            "connect": {"enabled": false},
            "disable_update_check": true,
            "log_level": "warn",
        });
        let dir = world.dir("consul-config");
        fs::write(dir.join("1.json"), config.to_string()).unwrap();
        fs::write(dir.join("2.json"), extra.to_string()).unwrap();
        let mut command = process::command(Program::Consul.path().unwrap());
        command.args(["agent", "-dev", "-config-dir"]).arg(dir);
        let mut process = Process::spawn(world, "consul", &mut command);
        // A leader registers itself after it has set everything else up.
        process.wait_for("lead", || {
            let nodes = call(http, "GET", "/v1/catalog/service/consul", &Value::Null)?;
            ensure!(nodes[0].is_object(), "not registered");
            Ok(())
        });
        Self { http, process }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.http)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        call(self.http, "GET", path, &Value::Null).unwrap()
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) -> Value {
        call(self.http, "PUT", path, &body).unwrap()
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

    /// Deletes an app and its keys.
    pub fn delete(&self, app: &str) {
        call(self.http, "DELETE", &format!("/v1/kv/{PREFIX}{app}/?recurse"), &Value::Null).unwrap();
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

    /// Much faster than one by one.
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

    /// Returns the secret of a new token with these HCL rules.
    pub fn token(&self, name: &str, rules: &str) -> String {
        self.put("/v1/acl/policy", json!({"Name": name, "Rules": rules}));
        let token = self.put("/v1/acl/token", json!({"Policies": [{"Name": name}]}));
        token["SecretID"].as_str().unwrap().to_owned()
    }
}

fn call(http: SocketAddr, method: &str, path: &str, body: &Value) -> Result<Value> {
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
    /// On a node of its own, whose address it uses.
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
