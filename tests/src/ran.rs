//! A command that has run to its end.

use std::process::Command;

use serde_json::Value;

use crate::{Consul, Sidecar, World, security};

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// Asserts the exit code, and that it printed all the parts. Runs of spaces count as one.
    #[track_caller]
    pub fn says(&self, code: i32, parts: &[&str]) -> &Self {
        let printed = format!("{}\n{}", self.out, self.err);
        let tidy = Vec::from_iter(printed.split(' ').filter(|word| !word.is_empty())).join(" ");
        let missing = Vec::from_iter(parts.iter().filter(|part| !tidy.contains(**part)));
        assert!(
            self.code == Some(code) && missing.is_empty(),
            "exit {:?}, without {missing:?}:\n{printed}",
            self.code
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.says(0, &[]).out).unwrap()
    }
}

impl Consul {
    /// Returns a `serin` command that uses this Consul with the management token.
    pub fn serin(&self, world: &World, args: &[&str]) -> Command {
        let mut command = world.serin();
        command
            .args(args)
            .args(["--consul-addr", &self.url()])
            .env("CONSUL_HTTP_TOKEN", security::MANAGEMENT_TOKEN);
        command
    }
}

impl Sidecar {
    /// Runs a `serin` command that asks this sidecar.
    pub fn ask(&self, world: &World, args: &[&str]) -> Ran {
        Ran::of(world.serin().args(args).args(["--admin", &self.admin.to_string()]))
    }
}
