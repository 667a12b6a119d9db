//! What one test has to itself: an address, a folder, a DNS server and its backends.

use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

use tempfile::TempDir;
use xtask::programs::Program;

use crate::dns::Dns;
use crate::ports::Ports;
use crate::{Backend, process};

pub struct World {
    serin: PathBuf,
    pub(crate) dns: Dns,
    backends: Mutex<Vec<Backend>>,
    ports: Ports,
    root: TempDir,
    dirs: AtomicUsize,
}

impl World {
    /// See [`world!`](crate::world).
    pub fn new(serin: &str) -> Self {
        let ports = Ports::claim();
        Self {
            serin: serin.into(),
            dns: Dns::start(ports.next()),
            backends: Mutex::default(),
            ports,
            root: TempDir::with_prefix("serin-").unwrap(),
            dirs: AtomicUsize::new(0),
        }
    }

    /// Returns a new address, which refuses connections until the test binds it.
    pub fn address(&self) -> SocketAddr {
        self.ports.next()
    }

    /// Makes a new, empty folder.
    pub fn dir(&self, name: &str) -> PathBuf {
        let number = self.dirs.fetch_add(1, Ordering::Relaxed);
        let dir = self.root.path().join(format!("{number}-{name}"));
        fs::create_dir(&dir).unwrap();
        dir
    }

    /// Starts a backend that lives as long as the world.
    pub fn backend(&self, name: &str) -> SocketAddr {
        self.backend_at(name, self.address())
    }

    /// For a shared address such as `[::1]`, give port 0.
    pub fn backend_at(&self, name: &str, address: SocketAddr) -> SocketAddr {
        let backend = Backend::start(name, address);
        let address = backend.address();
        self.backends.lock().unwrap().push(backend);
        address
    }

    /// Makes the world's DNS server answer `name` with the IP of `address`.
    pub fn resolve(&self, name: &str, address: SocketAddr) {
        self.dns.set(name, address.ip());
    }

    /// Makes the world's DNS server ignore every question, or answer again.
    pub fn silence_dns(&self, is_silent: bool) {
        self.dns.silence(is_silent);
    }

    /// Returns the `serin` command, with no arguments yet.
    pub fn serin(&self) -> Command {
        self.in_own_folder(process::command(&self.serin))
    }

    /// Returns another program's command, with no arguments yet.
    pub fn command(&self, program: Program) -> Command {
        self.in_own_folder(process::command(program.path().unwrap()))
    }

    /// Returns a Bash command that has `serin`, `consul`, `envoy` and `nginx` on its `PATH`.
    pub fn shell(&self) -> Command {
        let bin = self.dir("bin");
        symlink(&self.serin, bin.join("serin")).unwrap();
        for (name, program) in
            [("consul", Program::Consul), ("envoy", Program::Envoy), ("nginx", Program::Nginx)]
        {
            symlink(program.path().unwrap(), bin.join(name)).unwrap();
        }
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([bin].into_iter().chain(env::split_paths(&inherited)));
        let mut bash = self.in_own_folder(process::command("bash"));
        bash.env("PATH", path.unwrap());
        bash
    }

    fn in_own_folder(&self, mut command: Command) -> Command {
        command.current_dir(self.root.path());
        command
    }
}
