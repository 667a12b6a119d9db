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
        let (dir, address) = (world.dir("envoy-config"), world.address());
        let mut init = world.serin();
        init.args(["init", "envoy", "--listen", &address.to_string(), "--feed", &sidecar.feed]);
        xtask::command::output(init.arg("--out").arg(&dir)).unwrap();
        let path = dir.join("envoy.yaml");
        Self { text: fs::read_to_string(&path).unwrap(), path, address, sidecar }
    }

    /// Adds words to the configuration of serin's filter.
    pub fn settings(mut self, words: &str) -> Self {
        self.text = self.text.replacen("steer=envoy ", &format!("steer=envoy {words} "), 1);
        self
    }

    /// Makes `item`, a YAML value on one line, the first of the first list named `list`.
    #[track_caller]
    pub fn prepend(self, list: &str, item: impl std::fmt::Display) -> Self {
        self.after(&format!("{list}:"), &format!("- {item}"))
    }

    /// Adds a line after the first one that is `anchor`, and as far indented.
    #[track_caller]
    pub fn after(mut self, anchor: &str, new: &str) -> Self {
        let line = self.text.lines().find(|line| line.trim() == anchor);
        let line = format!("\n{}\n", line.unwrap_or_else(|| panic!("no line is {anchor:?}")));
        let added = line[1..].replace(anchor, new);
        self.text = self.text.replacen(&line, &format!("{line}{added}"), 1);
        self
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
