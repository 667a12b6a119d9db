//! `cargo xtask`.

use std::process::ExitCode;

use anyhow::Result;
use xtask::command::{cargo, run};
use xtask::programs::Program;
use xtask::{filter, nginx, wasm};

const USAGE: &str = "\
Usage: cargo xtask COMMAND

Commands:
  test [ARGS]  Install missing programs, check format and lints, run `cargo test ARGS`
  bench [SECTIONS]
               Build for release, and measure serin beside its peers
  filter       Rebuild the checked-in filter in sidecar/filter/
  nginx-module [--source DIR] [--nginx PATH] [--dev]
               Build target/nginx-module/ngx_http_serin_module.so for the nginx on PATH
      --source DIR  nginx's source tree, in place of the headers of Debian's nginx-dev
      --nginx PATH  The nginx that is to load the module
      --dev         Build unoptimised, as the tests do";

/// Marks the tests whose deadline needs the cores to themselves.
const ALONE: &str = "::alone_";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let result = match args.as_slice() {
        ["test", args @ ..] => test(args),
        ["bench", sections @ ..] => bench(sections),
        ["filter"] => filter::update(),
        ["help" | "--help" | "-h"] | ["nginx-module", "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        ["nginx-module", args @ ..] => match nginx::Options::parse(args) {
            Ok(options) => nginx::install(&options),
            Err(error) => {
                eprintln!("error: {error}\n\n{USAGE}");
                return ExitCode::from(2);
            }
        },
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn test(args: &[&str]) -> Result<()> {
    const THREADS: &str = "RUST_TEST_THREADS";
    const DENY: [&str; 3] = ["--", "-D", "warnings"];

    for program in Program::FOR_TESTS {
        program.path()?;
    }
    let nginx = nginx::Build::for_tests()?;
    run(cargo().args(["fmt", "--all", "--check"]))?;
    run(nginx.workspace("clippy").arg("--all-targets").args(DENY))?;
    run(cargo().args(["clippy", "--locked", "-p", "serin", "--no-default-features"]).args(DENY))?;
    for package in [filter::PACKAGE, wasm::TEST_GUEST] {
        run(wasm::cargo("clippy", package)?.args(DENY))?;
        // Built here so that the compiler does not compete with the first tests.
        wasm::build(package)?;
    }

    let names_package =
        args.iter().any(|arg| arg.starts_with("-p") || arg.starts_with("--package"));
    if names_package {
        return run(cargo().args(["test", "--locked", "--no-fail-fast"]).args(args));
    }
    nginx.dev(run)?;
    let mut tests = nginx.workspace("test");
    if std::env::var_os(THREADS).is_none() {
        // End-to-end tests mostly wait, for elections and time-outs.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        tests.env(THREADS, (cores * 3).min(cores.max(12)).to_string());
    }
    if !args.is_empty() {
        return run(tests.arg("--no-fail-fast").args(args));
    }
    let together = run(tests.args(["--no-fail-fast", "--", "--skip", ALONE]));
    run(nginx.workspace("test").args(["--test", "e2e", "--", "--test-threads=1", ALONE]))
        .and(together)
}

fn bench(sections: &[&str]) -> Result<()> {
    for program in [Program::Consul, Program::Envoy, Program::Traefik, Program::Wrk] {
        program.path()?;
    }
    // All in one build, so that wasmtime is compiled once. Envoy's filter is built apart.
    let mut build = nginx::Build::for_tests()?.workspace("build");
    run(build.args(["--release", "--lib", "--bin", "serin", "--bin", "serin-bench"]))?;
    wasm::build(filter::PACKAGE)?;
    run(std::process::Command::new(nginx::target_dir().join("release/serin-bench")).args(sections))
}
