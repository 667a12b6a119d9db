//! What only nginx does. Each start compiles the filter, so one nginx serves many checks.

mod balancer;
mod cache;
mod choices;
mod errors;
mod first_release;
mod fragments;
mod manual;
mod mistakes;
mod open_files;
mod pools;
mod redirects;
mod reloads;
mod responses;
mod variables;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use serin_tests::{
    Client, FileLimit, Ran, Request, RunningProxy, Sidecar, Signal, World, wait_for,
};
use xtask::programs::Program;

const WORKERS: usize = 2;
const UPSTREAM: &str = "upstream serin { serin_balancer; keepalive 8; }";

/// Lets `upstream serin` keep its connections and name its instances.
const PROXY_HEADERS: &str = r#"
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_set_header Host $serin_upstream_host;"#;

/// A folder with the filter and a configuration.
struct Folder(PathBuf);

impl Folder {
    fn new(world: &World) -> Self {
        let dir = world.dir("nginx-config");
        fs::write(dir.join("filter.wasm"), serin_tests::filter()).unwrap();
        Self(dir)
    }

    /// Writes a configuration with this in its `http` block.
    fn configure(&self, http: &str) {
        self.configure_with("events {}", http);
    }

    /// `main` must hold the `events` block.
    fn configure_with(&self, main: &str, http: &str) {
        let module = serin_tests::nginx_module().display();
        // The built-in paths need root.
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let text = format!(
            "load_module {module};
            worker_processes {WORKERS}; pid nginx.pid; {main}
            http {{ {paths} access_log access.log;\n{http}\n}}"
        );
        fs::write(self.0.join("nginx.conf"), text).unwrap();
    }

    fn start(&self, world: &World, address: SocketAddr, files: Option<FileLimit>) -> RunningProxy {
        RunningProxy::nginx_under(world, &self.0, address, files)
    }

    fn check(&self) -> Ran {
        Ran::of(&mut self.command(&["-t"]))
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(Program::Nginx.path().unwrap());
        // The built-in path of the error log differs between builds, and may not be writable.
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(&self.0).args(args);
        command
    }
}

struct Nginx {
    proxy: RunningProxy,
    folder: Folder,
}

impl Nginx {
    /// Has `upstream serin`, and `http` must listen on `address`. Returns once it has the map.
    fn start(world: &World, sidecar: &Sidecar, address: SocketAddr, http: &str) -> Self {
        let feed = &sidecar.feed;
        let http = format!("serin_filter filter.wasm; serin_feed {feed}; {UPSTREAM}\n{http}");
        let nginx = Self::start_bare(world, address, &http);
        sidecar.wait_for_filters(WORKERS);
        nginx
    }

    fn start_bare(world: &World, address: SocketAddr, http: &str) -> Self {
        let folder = Folder::new(world);
        folder.configure(http);
        Self { proxy: folder.start(world, address, None), folder }
    }

    fn dir(&self) -> &Path {
        &self.folder.0
    }

    fn client(&self) -> Client {
        self.proxy.client()
    }

    /// The ids of the latest workers.
    fn workers(&self) -> Vec<String> {
        wait_for("the workers", || {
            let log = self.proxy.process.log();
            let (_, latest) = log.rsplit_once("start worker processes").context("none started")?;
            let ids = latest.lines().filter_map(|line| line.split_once("start worker process "));
            let ids: Vec<_> = ids.map(|(_, id)| id.to_owned()).collect();
            anyhow::ensure!(ids.len() == WORKERS, "{ids:?}");
            Ok(ids)
        })
    }

    fn reload(&mut self) {
        self.reload_by(|nginx| nginx.proxy.process.signal(Signal::HUP));
    }

    /// Returns once the old workers have gone, so that any later request meets a new one.
    fn reload_by(&mut self, order: impl FnOnce(&Self)) {
        let old = self.workers();
        order(self);
        for id in old {
            self.proxy.process.wait_for_log(&[&format!("worker process {id} exited with code 0")]);
        }
    }

    /// Waits for the first line of a log file that starts with `start`, and returns the rest.
    #[track_caller]
    fn logged(&self, file: &str, start: &str) -> String {
        wait_for(&format!("{start:?} in {file}"), || {
            let log = fs::read_to_string(self.dir().join(file))?;
            let rest = log.lines().find_map(|line| line.strip_prefix(start));
            rest.map(str::to_owned).with_context(|| log.clone())
        })
    }

    /// A crashed worker and a leaked socket are both alerts.
    #[track_caller]
    fn assert_no_alert(&self) {
        let log = self.proxy.process.log();
        let marks = ["[alert]", "[crit]", "[emerg]", "panicked"];
        let is_grave = |line: &&str| marks.iter().any(|mark| line.contains(mark));
        assert_eq!(log.lines().find(is_grave), None);
    }
}

fn get(host: &str, path: &str) -> Request {
    Request::to(host).path(path)
}
