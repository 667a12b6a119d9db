//! `cargo xtask test` and `cargo xtask quick`.

use std::num::NonZero;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::Result;

use crate::command::{cargo, output, run};
use crate::programs::Program;
use crate::{filter, image, nginx, page, wasm};

/// A test with this in its name has a deadline that needs the cores to itself.
const ALONE: &str = "::alone_";
const THREADS: &str = "RUST_TEST_THREADS";
const DENY_WARNINGS: [&str; 3] = ["--", "-D", "warnings"];

/// The test targets that run no other program.
const UNIT_TESTS: [&str; 4] = ["--lib", "--test=routing", "--test=hostile", "--test=layers"];

/// Checks the format, runs clippy and runs the unit tests. It installs nothing.
pub fn quick() -> Result<()> {
    check_format()?;
    run(workspace("clippy").arg("--all-targets").args(DENY_WARNINGS))?;
    run(workspace("test").args(["--quiet", "--no-fail-fast"]).args(UNIT_TESTS))
}

/// Runs only the tests that `args` select, and no lint.
///
/// Each test installs its programs, and builds the filter and the nginx module, on first use.
pub fn selected(args: &[&str]) -> Result<()> {
    if args.iter().any(|arg| arg.starts_with("-p") || arg.starts_with("--package")) {
        return run(cargo().args(["test", "--locked", "--no-fail-fast"]).args(args));
    }
    let separator = if args.contains(&"--") { None } else { Some("--") };
    run(in_parallel(workspace("test")).args(args).args(separator).args(for_this_consul()?))
}

/// Installs what is missing, and runs every lint and every test.
pub fn all() -> Result<()> {
    let image = image::BackgroundBuild::start()?;
    for program in Program::FOR_TESTS {
        program.path()?;
    }
    let nginx = nginx::Build::for_tests()?;
    lint_other_files()?;
    lint_rust(&nginx)?;
    // These are built here so that the compiler does not compete with the first tests.
    for package in [filter::PACKAGE, wasm::TEST_GUEST] {
        wasm::build(package)?;
    }
    nginx.dev(run)?;

    let together = run(in_parallel(nginx.workspace("test"))
        .args(["--", "--skip", ALONE])
        .args(for_this_consul()?));
    image.finish();
    run(nginx.workspace("test").args(["--test", "e2e", "--", "--test-threads=1", ALONE]))
        .and(together)
}

/// The tests that need Consul 1.10 or later are marked as ignored. This returns the flag that runs
/// them, if `SERIN_TEST_CONSUL` names such a Consul.
fn for_this_consul() -> Result<Option<&'static str>> {
    if env::var_os("SERIN_TEST_CONSUL").is_none() {
        return Ok(None);
    }
    let text = output(Command::new(Program::Consul.path()?).arg("version"))?;
    let numbers =
        text.trim_start_matches("Consul v").split('.').map_while(|it| it.parse::<u32>().ok());
    Ok(numbers.ge([1, 10]).then_some("--include-ignored"))
}

/// Returns a cargo subcommand for the workspace without the nginx module, which needs headers.
///
/// Selecting fewer packages would change the dependencies' features, and build wasmtime again.
fn workspace(subcommand: &str) -> Command {
    let mut cargo = cargo();
    cargo.args([subcommand, "--locked", "--workspace"]);
    cargo
}

/// Runs more tests at once than there are cores, since end-to-end tests mostly wait.
fn in_parallel(mut tests: Command) -> Command {
    tests.arg("--no-fail-fast");
    if env::var_os(THREADS).is_none() {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        tests.env(THREADS, (cores * 3).min(cores.max(12)).to_string());
    }
    tests
}

fn check_format() -> Result<()> {
    run(cargo().args(["fmt", "--all", "--check"]))
}

fn lint_rust(nginx: &nginx::Build) -> Result<()> {
    check_format()?;
    run(nginx.workspace("clippy").arg("--all-targets").args(DENY_WARNINGS))?;
    let without_features = ["clippy", "--locked", "-p", "serin", "--no-default-features"];
    run(cargo().args(without_features).args(DENY_WARNINGS))?;
    for package in [filter::PACKAGE, wasm::TEST_GUEST] {
        run(wasm::cargo("clippy", package)?.args(DENY_WARNINGS))?;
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
    page::check()?;
    run(linter(Program::CargoDeny)?.args(["--locked", "check", "bans", "licenses", "sources"]))
}

fn files(folder: &str, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(crate::root().join(folder))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    Ok(paths)
}
