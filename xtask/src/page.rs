//! Lints the status page's JavaScript, and checks its types.

use std::env;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache::Cached;
use crate::command::run;
use crate::programs::Program;

const FOLDER: &str = "sidecar/src/admin/page";
const PACKAGES: [&str; 4] =
    ["eslint@10.17.0", "@eslint/js@10.0.1", "globals@17.15.1", "typescript@5.9.3"];

pub(crate) fn check() -> Result<()> {
    let node = Program::Node.path()?;
    let tools = node.parent().context("node is in no folder")?.to_owned();
    let others = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([tools].into_iter().chain(env::split_paths(&others)))?;

    let name = PACKAGES.concat().replace(['@', '/'], "-");
    let cached = Cached::new(&name, "node_modules/.bin/eslint")?;
    let modules = cached.dir.join("node_modules");
    cached.fill(|dir| {
        let install = ["install", "--silent", "--ignore-scripts", "--no-audit", "--prefix"];
        run(Command::new("npm").env("PATH", &path).args(install).arg(dir).args(PACKAGES))
    })?;
    ["eslint", "tsc"].into_iter().try_for_each(|tool| {
        let mut command = Command::new(modules.join(".bin").join(tool));
        command.current_dir(crate::root().join(FOLDER));
        run(command.env("PATH", &path).env("NODE_PATH", &modules))
    })
}
