//! What one test has to itself: an address, a folder, a DNS server and its backends.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use tempfile::TempDir;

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

    /// A new address, which refuses connections until the test binds it.
    pub fn address(&self) -> SocketAddr {
        self.ports.next()
    }

    /// A new, empty folder.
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

    /// The `serin` command, with no arguments yet.
    pub fn serin(&self) -> Command {
        let mut command = process::command(&self.serin);
        command.current_dir(self.root.path());
        command
    }
}
