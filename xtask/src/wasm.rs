//! Building a package of the workspace for WebAssembly.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::cache::{Cached, cache, conda, lock};
use crate::command::{self, output};

/// The package of the filter that tests hosts.
pub const TEST_GUEST: &str = "serin-test-guest";

const TARGET: &str = "wasm32-unknown-unknown";
const FALLBACK_RUST: &str = "1.96.0";

/// Builds a `cdylib` package with the `filter` profile and returns the module's path.
pub fn build(package: &str) -> Result<PathBuf> {
    output(cargo("build", package)?.args(["--profile", "filter"]))?;
    let file = format!("{}.wasm", package.replace('-', "_"));
    Ok(target_dir().join(TARGET).join("filter").join(file))
}

/// Returns a cargo subcommand for one package, with a toolchain that has the wasm target.
pub fn cargo(subcommand: &str, package: &str) -> Result<Command> {
    let mut cargo = match fallback_toolchain()? {
        None => command::cargo(),
        Some(bin) => {
            // Cargo would otherwise run the first rustc and clippy that it finds.
            let inherited = env::var_os("PATH").unwrap_or_default();
            let path =
                env::join_paths([bin.clone()].into_iter().chain(env::split_paths(&inherited)))?;
            let mut cargo = command::cargo_at(bin.join("cargo"));
            cargo.env("PATH", path).env("RUSTC", bin.join("rustc")).env_remove("CARGO");
            cargo
        }
    };
    // This unpacks the dependencies, whose folders must exist to be remapped.
    dependencies(package)?;
    let flags: Vec<_> = local_paths()
        .iter()
        .map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display()))
        .collect();
    // The wrappers and flags of an outer build, such as clippy or coverage, do not suit this one.
    cargo
        .env_remove("RUSTC_WRAPPER")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("RUSTFLAGS")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .args([subcommand, "--locked", "--package", package, "--target", TARGET, "--target-dir"])
        .arg(target_dir());
    Ok(cargo)
}

/// Returns the name, locked version and features of each dependency of a package, sorted.
pub(crate) fn dependencies(package: &str) -> Result<Vec<String>> {
    let tree = output(
        command::cargo()
            .args(["tree", "--locked", "--package", package, "--target", TARGET])
            .args(["--edges", "normal,build", "--prefix", "none", "--no-dedupe"])
            .args(["--color", "never", "--format", "{f}|{p}"]),
    )?;
    // After the version comes the path of a local package.
    let mut lines: Vec<_> =
        tree.lines().map(|line| line.split(" (").next().unwrap_or(line).to_owned()).collect();
    lines.sort();
    lines.dedup();
    Ok(lines)
}

/// Returns each folder that panic messages would name, with its replacement. The last match wins.
pub(crate) fn local_paths() -> Vec<(PathBuf, &'static str)> {
    let mut paths = vec![(crate::root().to_owned(), "serin")];
    paths.extend(cache().map(|dir| (dir, "rust")));
    paths.extend(sysroot().map(|dir| (dir, "rust")));
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")));
    if let Some(home) = cargo_home {
        // These folders are named after the registry's host.
        let registries = fs::read_dir(home.join("registry/src")).into_iter().flatten().flatten();
        let mut registries: Vec<_> = registries.map(|entry| (entry.path(), "crates")).collect();
        registries.sort();
        paths.push((home, "cargo"));
        paths.extend(registries);
    }
    paths
}

/// Wasm has its own target folder, since the native build may hold its lock or use another compiler.
fn target_dir() -> PathBuf {
    crate::root().join("target/wasm")
}

fn sysroot() -> Result<PathBuf> {
    let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    Ok(output(Command::new(rustc).args(["--print", "sysroot"]))?.trim().into())
}

/// Returns the `bin` folder of a second toolchain, if the current one cannot have the target.
fn fallback_toolchain() -> Result<Option<PathBuf>> {
    let _lock = lock(&cache()?.join("wasm-target.lock"))?;
    let own = sysroot()?.join("lib/rustlib").join(TARGET);
    if own.is_dir() {
        return Ok(None);
    }
    let fallback = Cached::new(&format!("rust-wasm-{FALLBACK_RUST}"), "bin/cargo")?;
    // An installed fallback means that rustup has failed before.
    if !fallback.is_installed() {
        match output(Command::new("rustup").args(["target", "add", TARGET])) {
            Ok(_) if own.is_dir() => return Ok(None),
            _ => eprintln!("rustup did not add {TARGET}; installing a toolchain that has it"),
        }
    }
    let packages = [format!("rust={FALLBACK_RUST}"), format!("rust-std-{TARGET}={FALLBACK_RUST}")];
    let cargo = fallback.install(|dir| conda(dir, &packages)).with_context(|| {
        format!("cannot get the wasm target (try `rustup target add {TARGET}`)")
    })?;
    Ok(cargo.parent().map(Path::to_owned))
}
