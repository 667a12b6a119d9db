//! `cargo xtask test`.

use std::num::NonZero;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::Result;

use crate::command::{cargo, run};
use crate::programs::Program;
use crate::{filter, image, nginx, wasm};

/// Marks the tests whose deadline needs the cores to themselves.
const ALONE: &str = "::alone_";
const THREADS: &str = "RUST_TEST_THREADS";

/// Installs what is missing, lints, and runs the tests that `args` name, or all.
pub fn all(args: &[&str]) -> Result<()> {
    let image = args.is_empty().then(image::HeadStart::begin).transpose()?;
    for program in Program::FOR_TESTS {
        program.path()?;
    }
    let nginx = nginx::Build::for_tests()?;
    lint_other_files()?;
    lint_rust(&nginx)?;
    // Built here so that the compiler does not compete with the first tests.
    for package in [filter::PACKAGE, wasm::TEST_GUEST] {
        wasm::build(package)?;
    }

    if args.iter().any(|arg| arg.starts_with("-p") || arg.starts_with("--package")) {
        return run(cargo().args(["test", "--locked", "--no-fail-fast"]).args(args));
    }
    nginx.dev(run)?;
    let mut tests = nginx.workspace("test");
    tests.arg("--no-fail-fast");
    if env::var_os(THREADS).is_none() {
        // End-to-end tests mostly wait, for elections and time-outs.
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        tests.env(THREADS, (cores * 3).min(cores.max(12)).to_string());
    }
    let Some(image) = image else { return run(tests.args(args)) };
    let together = run(tests.args(["--", "--skip", ALONE]));
    image.finish();
    run(nginx.workspace("test").args(["--test", "e2e", "--", "--test-threads=1", ALONE]))
        .and(together)
}

fn lint_rust(nginx: &nginx::Build) -> Result<()> {
    const DENY: [&str; 3] = ["--", "-D", "warnings"];
    run(cargo().args(["fmt", "--all", "--check"]))?;
    run(nginx.workspace("clippy").arg("--all-targets").args(DENY))?;
    run(cargo().args(["clippy", "--locked", "-p", "serin", "--no-default-features"]).args(DENY))?;
    for package in [filter::PACKAGE, wasm::TEST_GUEST] {
        run(wasm::cargo("clippy", package)?.args(DENY))?;
    }
    Ok(())
}

fn lint_other_files() -> Result<()> {
    let linter = |program: Program| -> Result<Command> {
        let mut command = Command::new(program.path()?);
        command.current_dir(crate::root());
        Ok(command)
    };
    let scripts = files("examples", "sh")?;
    run(linter(Program::Shellcheck)?.args(["--external-sources", ".ci/run"]).args(scripts))?;
    run(linter(Program::Actionlint)?
        .arg("-shellcheck")
        .arg(Program::Shellcheck.path()?)
        .args(files(".github/workflows", "yml")?))?;
    run(linter(Program::CargoDeny)?.args(["--locked", "check", "bans", "licenses", "sources"]))
}

fn files(folder: &str, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(crate::root().join(folder))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    Ok(paths)
}
