//! Starting each proxy, with one worker.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serin_tests::{Process, Sidecar, World};
use xtask::command::output;
use xtask::programs::Program;

use crate::rig::built;

#[derive(Clone, Copy)]
pub(crate) enum Host {
    Nginx,
    Envoy,
    BuiltIn,
}

pub(crate) struct Proxy {
    pub(crate) address: SocketAddr,
    pub(crate) process: Process,
}

impl Host {
    pub(crate) const ALL: [Self; 3] = [Self::Nginx, Self::Envoy, Self::BuiltIn];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Nginx => "serin in nginx",
            Self::Envoy => "serin in Envoy",
            Self::BuiltIn => "serin's built-in proxy",
        }
    }

    /// Starts the proxy as `serin init` configures it, and returns once it has the sidecar's map.
    pub(crate) fn start(self, world: &World, sidecar: &Sidecar) -> Proxy {
        let (address, before) =
            (world.address(), sidecar.status()["proxies"].as_array().unwrap().len());
        let (dir, feed) = (self.configure(world, address, &sidecar.feed), &sidecar.feed);
        let (process, filters) = match self {
            Self::Nginx => (nginx(world, &dir), 1),
            Self::Envoy => (envoy(world, &dir), 2),
            Self::BuiltIn => {
                let mut command = Command::new(built("serin"));
                command.args([
                    "run",
                    "--proxy",
                    &address.to_string(),
                    "--proxy-feed",
                    feed,
                    "--proxy-workers",
                    "1",
                ]);
                (
                    Process::spawn(
                        world,
                        "proxy",
                        command.arg("--routing-filter").arg(dir.join("filter.wasm")),
                    ),
                    1,
                )
            }
        };
        sidecar.wait_for_filters(before + filters);
        Proxy::listening(address, process)
    }

    /// Returns a folder with the proxy's configuration and a filter built from the current source.
    pub(crate) fn configure(self, world: &World, address: SocketAddr, feed: &str) -> PathBuf {
        let (dir, mut init) = (world.dir("config"), world.serin());
        match self {
            Self::Nginx => init.args(["init", "nginx", "--module"]).arg(xtask::nginx::optimised()),
            Self::Envoy | Self::BuiltIn => init.args(["init", "envoy"]),
        };
        output(init.args(["--listen", &address.to_string(), "--feed", feed, "--out"]).arg(&dir))
            .unwrap();
        fs::write(dir.join("filter.wasm"), serin_tests::filter()).unwrap();
        dir
    }
}

impl Proxy {
    pub(crate) fn listening(address: SocketAddr, mut process: Process) -> Self {
        process.wait_for("listen", || Ok(TcpStream::connect(address)?));
        Self { address, process }
    }
}

/// Runs `dir/nginx.conf`.
pub(crate) fn nginx(world: &World, dir: &Path) -> Process {
    let file = dir.join("nginx.conf");
    fs::write(
        &file,
        fs::read_to_string(&file).unwrap().replace("worker_processes auto", "worker_processes 1"),
    )
    .unwrap();
    let mut command = Command::new(Program::Nginx.path().unwrap());
    Process::spawn(
        world,
        "nginx",
        command.args(["-g", "daemon off;", "-c", "nginx.conf", "-p"]).arg(dir),
    )
}

/// Starts nginx with the directives `main` at the top level, and `http` in its `http` block.
pub(crate) fn plain_nginx(world: &World, main: &str, http: &str) -> Process {
    let dir = world.dir("config");
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temp;"))
        .concat();
    let text = format!(
        "{main} pid nginx.pid; error_log stderr; events {{ worker_connections 4096; }}\n\
         http {{ access_log off; keepalive_requests 1000000; {paths}\n{http} }}"
    );
    fs::write(dir.join("nginx.conf"), text).unwrap();
    nginx(world, &dir)
}

/// Runs `dir/envoy.yaml`.
pub(crate) fn envoy(world: &World, dir: &Path) -> Process {
    let mut command = Command::new(Program::Envoy.path().unwrap());
    Process::spawn(
        world,
        "envoy",
        command
            .args(["--disable-hot-restart", "--concurrency", "1", "-c"])
            .arg(dir.join("envoy.yaml")),
    )
}

pub(crate) fn traefik(world: &World, args: &[String]) -> Proxy {
    let (address, mut command) = (world.address(), Command::new(Program::Traefik.path().unwrap()));
    command.args(["--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"]);
    command.arg(format!("--entryPoints.web.address={address}")).args(args);
    Proxy::listening(address, Process::spawn(world, "traefik", &mut command))
}

pub(crate) fn upstream(name: &str, addresses: &[SocketAddr]) -> String {
    let servers: String = addresses.iter().map(|address| format!("server {address}; ")).collect();
    format!("upstream {name} {{ {servers}keepalive 256; keepalive_requests 1000000; }}\n")
}
