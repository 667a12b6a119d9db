//! The proxies that run the filter.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::LazyLock;

use xtask::programs::Program;

use crate::{Client, Process, World, process};

const WORKERS: usize = 2;

/// Built from the current source, since the embedded one may be older.
static FILTER: LazyLock<Result<Vec<u8>, String>> = LazyLock::new(|| {
    let module = xtask::wasm::build(xtask::filter::PACKAGE).and_then(|path| Ok(fs::read(path)?));
    module.map_err(|error| format!("{error:#}"))
});

/// A kind of proxy. A new one also needs a test in [`on_every_proxy!`](crate::on_every_proxy).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proxy {
    Envoy,
    /// Envoy, whose sidecar is a member of a cluster with encryption, ACLs and mutual TLS.
    EnvoyByGossip,
    /// `serin run --proxy`, in a process of its own.
    BuiltIn,
}

impl Proxy {
    /// Starts it as a user would, to follow `feed`. It may not have a map yet.
    pub fn start(self, world: &World, feed: &str) -> RunningProxy {
        let filter =
            FILTER.as_ref().unwrap_or_else(|error| panic!("cannot build the filter: {error}"));
        let address = world.address();
        match self {
            Self::Envoy | Self::EnvoyByGossip => {
                let dir = world.dir("envoy-config");
                let mut init = world.serin();
                init.args([
                    "init",
                    "envoy",
                    "--listen",
                    &address.to_string(),
                    "--feed",
                    feed,
                    "--out",
                ]);
                xtask::command::output(init.arg(&dir)).unwrap();
                fs::write(dir.join("filter.wasm"), filter).unwrap();
                RunningProxy::envoy(world, &dir.join("envoy.yaml"), address)
            }
            Self::BuiltIn => {
                let module = world.dir("proxy").join("filter.wasm");
                fs::write(&module, filter).unwrap();
                let mut command = world.serin();
                command
                    .args(["run", "--proxy", &address.to_string(), "--proxy-feed", feed])
                    .args(["--proxy-workers", &WORKERS.to_string(), "--routing-filter"])
                    .arg(module);
                let mut process = Process::spawn(world, "proxy", &mut command);
                process.wait_for_log(&["the proxy is listening"]);
                RunningProxy { address, filters: WORKERS, process }
            }
        }
    }
}

pub struct RunningProxy {
    pub address: SocketAddr,
    /// How many instances of the filter follow the feed.
    pub filters: usize,
    pub process: Process,
}

impl RunningProxy {
    /// Runs Envoy from an empty folder, with a configuration that listens on `address`.
    pub fn envoy(world: &World, config: &Path, address: SocketAddr) -> Self {
        let mut command = process::command(Program::Envoy.path().unwrap());
        command
            .args(["--disable-hot-restart", "--concurrency", &WORKERS.to_string(), "-c"])
            .arg(config)
            .current_dir(world.dir("elsewhere"));
        let mut process = Process::spawn(world, "envoy", &mut command);
        process.wait_for_log(&["starting workers"]);
        process.wait_for("listen", || Ok(TcpStream::connect(address)?));
        // The main thread runs a filter too.
        Self { address, filters: WORKERS + 1, process }
    }

    pub fn client(&self) -> Client {
        Client::new(self.address)
    }
}
