//! `serin run` and `serin plan`.

use std::io::PipeReader;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{Client, Consul, Process, Reply, Request, World, wait_for};

pub struct Sidecar {
    pub feed: String,
    pub process: Process,
    pub admin: SocketAddr,
    command: Command,
}

impl Sidecar {
    /// Follows `consul`, over HTTP unless it was started for gossip, and returns once ready.
    pub fn start(world: &World, consul: &Consul, args: &[&str]) -> Self {
        let mut sidecar = Self::spawn(world, &world.address().to_string(), |command| {
            consul.as_source(world, command).args(args);
        });
        sidecar.wait_until_ready();
        sidecar
    }

    /// Returns once the admin server answers. `configure` must name the source.
    pub fn spawn(world: &World, feed: &str, configure: impl FnOnce(&mut Command)) -> Self {
        Self::spawn_without_data_dir(world, feed, |command| {
            configure(command.arg("--data-dir").arg(world.dir("sidecar").join("data")));
        })
    }

    /// Like [`spawn`](Self::spawn), but passes no `--data-dir`.
    pub fn spawn_without_data_dir(
        world: &World,
        feed: &str,
        configure: impl FnOnce(&mut Command),
    ) -> Self {
        let admin = world.address();
        let mut command = world.serin();
        command
            .args(["run", "--feed", feed, "--admin", &admin.to_string()])
            .args(["--dns-server", &world.dns.address.to_string()]);
        configure(&mut command);
        let process = Process::spawn(world, "serin", &mut command);
        let mut sidecar = Self { feed: feed.to_owned(), process, admin, command };
        sidecar.wait_for_200("/healthz");
        sidecar
    }

    /// Kills the sidecar if it runs, and starts it with the same addresses and data folder.
    pub fn restart(&mut self, world: &World) {
        self.respawn(world);
        self.wait_until_ready();
    }

    /// Like [`restart`](Self::restart), but does not wait.
    pub fn respawn(&mut self, world: &World) {
        self.process.kill();
        self.process = Process::spawn(world, "serin", &mut self.command);
    }

    /// Like [`restart`](Self::restart), with a pipe for its log.
    pub fn restart_into_pipe(&mut self, world: &World) -> PipeReader {
        let (reader, writer) = std::io::pipe().unwrap();
        self.process.kill();
        self.process = Process::spawn_with(world, "serin", &mut self.command, Some(writer.into()));
        self.wait_until_ready();
        reader
    }

    pub fn wait_until_ready(&mut self) {
        self.wait_for_200("/readyz");
    }

    fn wait_for_200(&mut self, path: &str) {
        let admin = self.admin;
        self.process.wait_for(&format!("answer {path}"), || {
            let reply = get(admin, path)?;
            ensure!(reply.status == 200, "{reply:?}");
            Ok(())
        });
    }

    /// Returns the path of the sidecar's saved routes.
    pub fn saved_routes(&self) -> PathBuf {
        let data_dir = self.command.get_args().skip_while(|arg| *arg != "--data-dir").nth(1);
        PathBuf::from(data_dir.unwrap()).join("routes.json")
    }

    /// Kills the sidecar and deletes its saved routes, so that its next start needs its source.
    pub fn kill_and_forget_routes(&mut self) {
        self.process.kill();
        if self.saved_routes().exists() {
            fs::remove_file(self.saved_routes()).unwrap();
        }
    }

    /// Sends the admin server a `GET`.
    pub fn get(&self, path: &str) -> Reply {
        get(self.admin, path).unwrap()
    }

    pub fn routes(&self) -> Routes {
        Routes(self.get("/v1/routes").json().unwrap())
    }

    pub fn status(&self) -> Value {
        self.get("/v1/status").json().unwrap()
    }

    pub fn metrics(&self) -> String {
        String::from_utf8(self.get("/metrics").body.into()).unwrap()
    }

    /// Waits until each of these starts a line of `/metrics`.
    #[track_caller]
    pub fn wait_for_metrics(&self, lines: &[&str]) {
        wait_for("the metrics", || {
            let text = self.metrics();
            let is_missing = |line: &&&str| !text.lines().any(|it| it.starts_with(**line));
            let missing = Vec::from_iter(lines.iter().filter(is_missing));
            ensure!(missing.is_empty(), "{missing:?} in\n{text}");
            Ok(())
        });
    }

    /// Returns a `subject`, `cause` and `since` for each thing that the sidecar cannot read.
    pub fn stale(&self) -> Vec<Value> {
        self.status()["stale"].as_array().unwrap().clone()
    }

    /// The names of the apps that are held.
    pub fn held(&self) -> Vec<String> {
        let status = self.status();
        let holds = status["holds"].as_array().unwrap().iter();
        holds.map(|hold| hold["app"].as_str().unwrap().to_owned()).collect()
    }

    /// Ends every hold.
    pub fn accept(&self) {
        self.post("/v1/accept").json().unwrap();
    }

    /// Sends the admin server an empty `POST`.
    pub fn post(&self, path: &str) -> Reply {
        let request = Request::to(&self.admin.to_string()).path(path).body("POST", "");
        Client::new(self.admin).send(request)
    }

    /// Waits until the sidecar lists a stale subject that contains `text` and has a cause.
    #[track_caller]
    pub fn wait_until_stale(&self, text: &str) {
        wait_for(&format!("{text:?} to be stale"), || {
            let stale = self.stale();
            let names_it = |entry: &Value| {
                entry["subject"].as_str().unwrap().contains(text) && entry["cause"] != ""
            };
            ensure!(stale.iter().any(names_it), "{stale:?}");
            Ok(())
        });
    }

    #[track_caller]
    pub fn wait_until_fresh(&self) {
        wait_for("nothing to be stale", || {
            let stale = self.stale();
            ensure!(stale.is_empty(), "{stale:?}");
            Ok(())
        });
    }

    #[track_caller]
    pub fn wait_for_routes(&self, condition: impl Fn(&Routes) -> bool) {
        wait_for("a change in /v1/routes", || {
            let routes = self.routes();
            ensure!(condition(&routes), "{routes:?}");
            Ok(())
        });
    }

    /// Waits until `count` filters have applied the latest map.
    #[track_caller]
    pub fn wait_for_filters(&self, count: usize) {
        wait_for(&format!("{count} filters to be current"), || {
            let status = self.status();
            let current =
                items(&status["proxies"]).iter().filter(|filter| filter["current"] == true);
            ensure!(current.count() >= count, "{status}");
            Ok(())
        });
    }

    /// Waits until `count` filters in Envoy name the clusters that came over xDS.
    #[track_caller]
    pub fn wait_for_clusters(&self, count: usize) {
        wait_for(&format!("{count} filters to use clusters"), || {
            let status = self.status();
            let using = items(&status["proxies"]).iter().filter(|it| it["uses_clusters"] == true);
            ensure!(using.count() == count, "{status}");
            Ok(())
        });
    }

    /// The requests and errors that all filters together have reported for a version.
    pub fn counts(&self, app: &str, version: &str) -> [u64; 2] {
        let status = self.status();
        ["requests", "errors"].map(|name| {
            let filters = items(&status["proxies"]).iter();
            filters.filter_map(|filter| filter["counts"][app][version][name].as_u64()).sum()
        })
    }
}

fn get(admin: SocketAddr, path: &str) -> Result<Reply> {
    Client::new(admin).try_send(Request::to(&admin.to_string()).path(path))
}

fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// The outcome of `serin plan --json`.
pub struct Plan {
    pub exit_code: Option<i32>,
    pub routes: Routes,
}

impl Plan {
    pub fn of(world: &World, consul: &Consul) -> Self {
        let output = consul
            .as_source(world, world.serin().args(["plan", "--json"]))
            .args(["--dns-server", &world.dns.address.to_string()])
            .output()
            .unwrap();
        let routes = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|error| panic!("plan printed no JSON ({error}): {output:?}"));
        Self { exit_code: output.status.code(), routes: Routes(routes) }
    }
}

/// The document of `/v1/routes` and `plan --json`.
#[derive(PartialEq)]
pub struct Routes(pub Value);

impl Routes {
    pub fn apps(&self) -> Vec<&str> {
        self.0["apps"].as_object().unwrap().keys().map(String::as_str).collect()
    }

    pub fn weight(&self, app: &str, version: &str) -> Option<f64> {
        self.0["apps"][app]["versions"][version]["weight"].as_f64()
    }

    pub fn is_up(&self, app: &str, version: &str) -> bool {
        self.0["apps"][app]["versions"][version]["up"] == true
    }

    pub fn instances(&self, app: &str, version: &str) -> &[Value] {
        items(&self.0["apps"][app]["versions"][version]["instances"])
    }

    /// Whether a key that ends in `key` is rejected, with a cause.
    pub fn rejects(&self, app: &str, key: &str) -> bool {
        self.lists(app, "rejected", key)
    }

    pub fn warns_of(&self, app: &str, key: &str) -> bool {
        self.lists(app, "warnings", key)
    }

    fn lists(&self, app: &str, list: &str, key: &str) -> bool {
        items(&self.0["apps"][app][list]).iter().any(|item| {
            item["key"].as_str().is_some_and(|listed| listed.ends_with(key))
                && item["cause"].as_str().is_some_and(|cause| !cause.is_empty())
        })
    }
}

/// The output is cut short, since the routes may list thousands of instances.
impl fmt::Debug for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.4000}", self.0.to_string())
    }
}
