//! `cargo xtask`.

use std::process::ExitCode;

use anyhow::Result;
use xtask::command::{cargo, run};
use xtask::programs::Program;
use xtask::{filter, wasm};

const USAGE: &str = "\
Usage: cargo xtask COMMAND

Commands:
  test [ARGS]  Install missing programs, check format and lints, run `cargo test ARGS`
  filter       Rebuild the checked-in filter in sidecar/filter/";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let result = match args.as_slice() {
        ["test", args @ ..] => test(args),
        ["filter"] => filter::update(),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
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
    const DENY: [&str; 3] = ["--", "-D", "warnings"];

    for program in Program::ALL {
        program.path()?;
    }
    run(cargo().args(["fmt", "--all", "--check"]))?;
    run(cargo().args(["clippy", "--locked", "--workspace", "--all-targets"]).args(DENY))?;
    for package in [filter::PACKAGE, wasm::TEST_GUEST] {
        run(wasm::cargo("clippy", package)?.args(DENY))?;
        // Built here so that the compiler does not compete with the first tests.
        wasm::build(package)?;
    }

    let names_package =
        args.iter().any(|arg| arg.starts_with("-p") || arg.starts_with("--package"));
    run(cargo()
        .args(["test", "--locked", "--no-fail-fast"])
        .args((!names_package).then_some("--workspace"))
        .args(args))
}
