//! A real Nomad agent, which runs jobs and registers their services in Consul.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::programs::Program;

use crate::{Client, Consul, Process, Request, Signal, World, wait_for};

const MILLISECOND: u64 = 1_000_000;

/// An instance is an nginx that passes requests on to its build's backend.
const NGINX_CONF: &str = r#"daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen IP:{{ env "NOMAD_PORT_http" }};
        location = /health { return 200; }
        location / { proxy_pass http://BACKEND; }
    }
}"#;

pub struct Nomad {
    process: Process,
    http: SocketAddr,
}

/// One deployment of `web`, which has two instances.
pub struct Job {
    pub backend: SocketAddr,
    /// The instances' meta `version`. With none, they have the tag `live`, or else `canary`.
    pub version: Option<&'static str>,
    pub canaries: u32,
}

impl Nomad {
    pub fn start(world: &World, consul: &Consul) -> Self {
        let ([http, rpc, serf], dir) = ([(); 3].map(|()| world.address()), world.dir("nomad"));
        let clouds = "env_aws,env_gce,env_azure,env_digitalocean";
        let config = json!({
            "data_dir": dir.join("data"),
            "bind_addr": http.ip(),
            "ports": {"http": http.port(), "rpc": rpc.port(), "serf": serf.port()},
            "advertise": {"http": http, "rpc": rpc, "serf": serf},
            "disable_update_check": true,
            "log_level": "warn",
            "consul": {"address": consul.http, "auto_advertise": false, "server_auto_join": false, "client_auto_join": false},
            "client": {
                "cpu_total_compute": 10_000,
                "min_dynamic_port": 25_000,
                "max_dynamic_port": 30_000,
                "options": {"fingerprint.denylist": clouds, "driver.allowlist": "raw_exec"},
            },
        });
        fs::write(dir.join("nomad.json"), config.to_string()).unwrap();
        let mut command = world.command(Program::Nomad);
        command.args(["agent", "-dev", "-config"]).arg(dir.join("nomad.json"));
        let mut process = Process::spawn(world, "nomad", &mut command);
        process.wait_for("have a node", || {
            let nodes = call(http, "GET", "/v1/nodes", Value::Null)?;
            ensure!(nodes[0]["Status"] == "ready", "{nodes}");
            Ok(())
        });
        Self { process, http }
    }

    /// Submits the job, and does not wait.
    pub fn run(&self, Job { backend, version, canaries }: Job) {
        let service = match version {
            Some(version) => json!({"Meta": {"version": version}}),
            None => json!({"Tags": ["live"], "CanaryTags": ["canary"]}),
        };
        self.run_service("web", service, backend, canaries);
    }

    /// Like [`Self::run`], for a job of any name. `service` has further fields of its service.
    pub fn run_service(&self, name: &str, mut service: Value, backend: SocketAddr, canaries: u32) {
        let ip = self.http.ip().to_string();
        let check = json!({"Type": "http", "Path": "/health", "Interval": 1000 * MILLISECOND, "Timeout": 10_000 * MILLISECOND});
        (service["Name"], service["PortLabel"]) = (name.into(), "http".into());
        (service["Address"], service["Checks"]) = (json!(ip), json!([check]));
        let conf = NGINX_CONF.replace("IP", &ip).replace("BACKEND", &backend.to_string());
        let task = json!({
            "Name": "web",
            "Driver": "raw_exec",
            // Nomad would otherwise ask for Consul 1.8, for features that this job does not use.
            "Constraints": [{"LTarget": "${attr.consul.version}", "Operand": "semver", "RTarget": ">= 1.7.0"}],
            "Config": {"command": Program::Nginx.path().unwrap(), "args": ["-p", "local", "-e", "stderr", "-c", "nginx.conf"]},
            "Templates": [{"EmbeddedTmpl": conf, "DestPath": "local/nginx.conf"}],
            "Services": [service],
            "Resources": {"CPU": 20, "MemoryMB": 64},
            "ShutdownDelay": 3000 * MILLISECOND,
            "KillSignal": "SIGQUIT",
        });
        let group = json!({
            "Name": "web",
            "Count": 2,
            "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
            "Update": {"Canary": canaries, "MaxParallel": 1, "MinHealthyTime": 1000 * MILLISECOND},
            "Tasks": [task],
        });
        let job = json!({"ID": name, "Name": name, "Type": "service", "TaskGroups": [group]});
        call(self.http, "PUT", "/v1/jobs", json!({"Job": job})).unwrap();
    }

    /// Promotes the canaries as soon as Nomad finds them healthy.
    pub fn promote(&self) {
        self.command("promote");
    }

    pub fn fail(&self) {
        self.command("fail");
    }

    fn command(&self, verb: &str) {
        wait_for(&format!("Nomad to {verb} the deployment"), || {
            let id = self.deployment()?["ID"].as_str().unwrap().to_owned();
            let body = json!({"DeploymentID": id, "All": true});
            call(self.http, "PUT", &format!("/v1/deployment/{verb}/{id}"), body)
        });
    }

    pub fn wait_for_success(&self) {
        wait_for("the deployment to succeed", || {
            let deployment = self.deployment()?;
            let allocations = call(self.http, "GET", "/v1/job/web/allocations", Value::Null)?;
            ensure!(deployment["Status"] == "successful", "{deployment} {allocations}");
            Ok(())
        });
    }

    /// Returns the deployment of the job's latest version.
    fn deployment(&self) -> Result<Value> {
        let [job, deployment] = ["/v1/job/web", "/v1/job/web/deployment"];
        let deployment = call(self.http, "GET", deployment, Value::Null)?;
        let latest = call(self.http, "GET", job, Value::Null)?["Version"].take();
        ensure!(deployment["JobVersion"] == latest, "it has no deployment yet");
        Ok(deployment)
    }
}

/// A killed agent would leave its tasks running, and an interrupted one stops them.
impl Drop for Nomad {
    fn drop(&mut self) {
        self.process.signal(Signal::INT);
        self.process.wait_for_exit();
    }
}

fn call(http: SocketAddr, method: &str, path: &str, body: Value) -> Result<Value> {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    Client::new(http).try_send(Request::to("nomad").path(path).body(method, body))?.json()
}
