//! The proxies that run the filter.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use xtask::command::output;
use xtask::programs::Program;

use crate::{Client, FileLimit, Process, Signal, World, process};

pub(crate) const WORKERS: usize = 2;

/// The tests build the filter from the current source, since the embedded one may be older.
static FILTER: LazyLock<Result<Vec<u8>, String>> =
    LazyLock::new(|| xtask::filter::build().map_err(|error| format!("{error:#}")));

static NGINX_MODULE: LazyLock<Result<PathBuf, String>> = LazyLock::new(|| {
    let build = xtask::nginx::Build::for_tests();
    let module = build.and_then(|build| build.dev(|cargo| output(cargo).map(drop)));
    module.map_err(|error| format!("{error:#}"))
});

/// The filter, built from the current source.
pub fn filter() -> &'static [u8] {
    FILTER.as_ref().unwrap_or_else(|error| panic!("cannot build the filter: {error}"))
}

/// The nginx module, built from the current source.
pub fn nginx_module() -> &'static Path {
    NGINX_MODULE.as_ref().unwrap_or_else(|error| panic!("cannot build the nginx module: {error}"))
}

/// A kind of proxy. A new one also needs a test in [`on_every_proxy!`](crate::on_every_proxy).
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proxy {
    Envoy,
    /// Envoy, whose sidecar is a member of a cluster with encryption, ACLs and mutual TLS.
    EnvoyByGossip,
    /// `serin run --proxy`, in a process of its own.
    BuiltIn,
    /// The system's nginx with the module.
    Nginx,
}

#[derive(Default)]
struct Options<'a> {
    feed_settings: &'a [(&'a str, &'a str)],
    trusted_proxies: Option<&'a str>,
    upstream_ca: Option<&'a str>,
    access_log: Option<&'a Path>,
    files: Option<FileLimit>,
    /// The filter to run, if it is not the one built from the current source.
    filter: Option<&'a [u8]>,
}

impl Proxy {
    /// Starts the proxy as a user would, to follow `feed`. It may not have a map yet.
    pub fn start(self, world: &World, feed: &str) -> RunningProxy {
        self.start_with(world, feed, &[])
    }

    /// Each setting is the end of a flag that starts with `--feed-` or `--proxy-feed-`, and its value.
    pub fn start_with(self, world: &World, feed: &str, settings: &[(&str, &str)]) -> RunningProxy {
        self.launch(world, feed, Options { feed_settings: settings, ..Options::default() })
    }

    /// Starts the proxy with `--trusted-proxies`, such as `127.0.0.0/8,10.0.0.0/8`.
    pub fn start_trusting(self, world: &World, feed: &str, networks: &str) -> RunningProxy {
        self.launch(world, feed, Options { trusted_proxies: Some(networks), ..Options::default() })
    }

    /// Starts the proxy with `--upstream-ca`.
    pub fn start_with_ca(self, world: &World, feed: &str, file: &str) -> RunningProxy {
        self.launch(world, feed, Options { upstream_ca: Some(file), ..Options::default() })
    }

    /// Starts the proxy with `--access-log`, and with `--trusted-proxies` if there are `networks`.
    pub fn start_logging(
        self,
        world: &World,
        feed: &str,
        file: &Path,
        networks: Option<&str>,
    ) -> RunningProxy {
        self.launch(
            world,
            feed,
            Options { access_log: Some(file), trusted_proxies: networks, ..Options::default() },
        )
    }

    /// Starts the proxy under a soft limit of open files, and raises the test's own limit.
    pub fn start_with_file_limit(self, world: &World, feed: &str, soft: u64) -> RunningProxy {
        let files = Some(FileLimit::Soft(soft));
        self.launch(world, feed, Options { files, ..Options::default() })
    }

    /// Starts the proxy with another filter than the one built from the current source.
    pub(crate) fn start_with_filter(
        self,
        world: &World,
        feed: &str,
        filter: &[u8],
    ) -> RunningProxy {
        self.launch(world, feed, Options { filter: Some(filter), ..Options::default() })
    }

    fn launch(self, world: &World, feed: &str, options: Options) -> RunningProxy {
        let Options { feed_settings, trusted_proxies, upstream_ca, access_log, files, filter } =
            options;
        let filter = filter.unwrap_or_else(|| self::filter());
        let flags = |prefix: &str| -> Vec<_> {
            let feed =
                feed_settings.iter().map(|(name, value)| format!("--{prefix}-{name}={value}"));
            let trusted = trusted_proxies.map(|list| format!("--trusted-proxies={list}"));
            let ca = upstream_ca.map(|file| format!("--upstream-ca={file}"));
            let log = access_log.map(|file| format!("--access-log={}", file.display()));
            feed.chain(trusted).chain(ca).chain(log).collect()
        };
        let address = world.address();
        let init = |proxy: &str, command: &mut Command| {
            let dir = world.dir(&format!("{proxy}-config"));
            command.args(["--listen", &address.to_string(), "--feed", feed, "--out"]).arg(&dir);
            output(command.args(flags("feed"))).unwrap();
            fs::write(dir.join("filter.wasm"), filter).unwrap();
            dir
        };
        match self {
            Self::Envoy | Self::EnvoyByGossip => {
                let dir = init("envoy", world.serin().args(["init", "envoy"]));
                RunningProxy::envoy_under(world, &dir.join("envoy.yaml"), address, files)
            }
            Self::Nginx => {
                let grpc = world.address();
                let args = ["init", "nginx", "--grpc-listen", &grpc.to_string(), "--module"];
                let dir = init("nginx", world.serin().args(args).arg(nginx_module()));
                let file = dir.join("nginx.conf");
                let mut text = fs::read_to_string(&file).unwrap();
                text =
                    text.replace("worker_processes auto", &format!("worker_processes {WORKERS}"));
                if feed.starts_with("unix:") && rustix::process::geteuid().is_root() {
                    // The workers must be allowed to open the sidecar's socket.
                    text.insert_str(0, "user root;\n");
                }
                fs::write(file, text).unwrap();
                RunningProxy { grpc, ..RunningProxy::nginx_under(world, &dir, address, files) }
            }
            Self::BuiltIn => {
                let module = world.dir("proxy").join("filter.wasm");
                fs::write(&module, filter).unwrap();
                let mut command = world.serin();
                command
                    .args(["run", "--proxy", &address.to_string(), "--proxy-feed", feed])
                    .args(["--proxy-workers", &WORKERS.to_string(), "--routing-filter"])
                    .arg(module)
                    .args(flags("proxy-feed"));
                let mut process = spawn(world, "proxy", command, files);
                process.wait_for_log(&["the proxy is listening"]);
                RunningProxy { address, grpc: address, filters: WORKERS, process }
            }
        }
    }
}

fn spawn(world: &World, name: &'static str, command: Command, files: Option<FileLimit>) -> Process {
    let mut command = files.map(|files| files.around(&command)).unwrap_or(command);
    Process::spawn(world, name, &mut command)
}

pub struct RunningProxy {
    pub address: SocketAddr,
    /// The address for gRPC. Only nginx needs a separate port for it.
    pub grpc: SocketAddr,
    /// How many instances of the filter follow the feed.
    pub filters: usize,
    pub process: Process,
}

impl RunningProxy {
    /// Runs Envoy from an empty folder, with a configuration that listens on `address`.
    pub fn envoy(world: &World, config: &Path, address: SocketAddr) -> Self {
        Self::envoy_under(world, config, address, None)
    }

    fn envoy_under(
        world: &World,
        config: &Path,
        address: SocketAddr,
        files: Option<FileLimit>,
    ) -> Self {
        let mut command = process::command(Program::Envoy.path().unwrap());
        command
            .args(["--disable-hot-restart", "--concurrency", &WORKERS.to_string(), "-c"])
            .arg(config)
            .current_dir(world.dir("elsewhere"));
        let mut process = spawn(world, "envoy", command, files);
        process.wait_for_log(&["starting workers"]);
        process.wait_for("listen", || Ok(TcpStream::connect(address)?));
        // The main thread runs a filter too.
        Self { address, grpc: address, filters: WORKERS + 1, process }
    }

    /// Runs nginx from an empty folder, with a `dir/nginx.conf` that listens on `address` and has
    /// no `daemon` directive. The process is the master, and its log is nginx's from `notice` up.
    pub fn nginx(world: &World, dir: &Path, address: SocketAddr) -> Self {
        Self::nginx_under(world, dir, address, None)
    }

    /// Like [`nginx`](Self::nginx), under a limit of open files.
    pub fn nginx_under(
        world: &World,
        dir: &Path,
        address: SocketAddr,
        files: Option<FileLimit>,
    ) -> Self {
        let mut command = process::command(Program::Nginx.path().unwrap());
        command
            .args(["-e", "stderr"])
            .args(["-g", "daemon off; error_log stderr notice;", "-c", "nginx.conf", "-p"])
            .arg(dir)
            .current_dir(world.dir("elsewhere"));
        let mut process = spawn(world, "nginx", command, files);
        process.wait_for_log(&["start worker processes"]);
        // The master handles a signal only once it has started every worker.
        process.signal(Signal::IO);
        process.wait_for_log(&["SIGIO"]);
        Self { address, grpc: address, filters: process.children().len(), process }
    }

    pub fn client(&self) -> Client {
        Client::new(self.address)
    }
}
