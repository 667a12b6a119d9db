//! The file of `serin init envoy`, as a user would edit it.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::{RunningProxy, Sidecar, Stack, World};

pub struct EnvoyConfig {
    path: PathBuf,
    text: String,
    address: SocketAddr,
    sidecar: Sidecar,
}

impl EnvoyConfig {
    pub fn init(world: &World, sidecar: Sidecar) -> Self {
        Self::init_with(world, sidecar, &[])
    }

    /// Passes `args` to `serin init envoy`.
    pub fn init_with(world: &World, sidecar: Sidecar, args: &[&str]) -> Self {
        let (dir, address) = (world.dir("envoy-config"), world.address());
        let mut init = world.serin();
        init.args(["init", "envoy", "--listen", &address.to_string(), "--feed", &sidecar.feed]);
        xtask::command::output(init.args(args).arg("--out").arg(&dir)).unwrap();
        let path = dir.join("envoy.yaml");
        Self { text: fs::read_to_string(&path).unwrap(), path, address, sidecar }
    }

    /// Adds words to the configuration of serin's filter.
    pub fn settings(self, words: &str) -> Self {
        self.replace("steer=envoy ", &format!("steer=envoy {words} "))
    }

    /// Replaces the first `old`.
    #[track_caller]
    pub fn replace(mut self, old: &str, new: &str) -> Self {
        assert!(self.text.contains(old), "the file has no {old:?}");
        self.text = self.text.replacen(old, new, 1);
        self
    }

    /// Makes `item`, a YAML value on one line, the first of the first list named `list`.
    #[track_caller]
    pub fn prepend(self, list: &str, item: impl std::fmt::Display) -> Self {
        self.after(&format!("{list}:"), &format!("- {item}"))
    }

    /// Adds a line after the first one that begins with `start`, and as far indented.
    #[track_caller]
    pub fn after(self, start: &str, new: &str) -> Self {
        let line = self.text.lines().find(|line| line.trim_start().starts_with(start));
        let line = line.unwrap_or_else(|| panic!("no line starts with {start:?}")).to_owned();
        let indent = line.len() - line.trim_start().len();
        self.replace(&format!("\n{line}\n"), &format!("\n{line}\n{:indent$}{new}\n", ""))
    }

    /// Returns once Envoy has its map.
    pub fn start(self, world: &World) -> Stack {
        fs::write(&self.path, &self.text).unwrap();
        let proxies = vec![RunningProxy::envoy(world, &self.path, self.address)];
        let stack = Stack { proxies, sidecar: self.sidecar };
        stack.wait_until_live(|_| true);
        stack
    }
}
