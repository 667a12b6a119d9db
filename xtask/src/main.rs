//! `cargo xtask`.

use std::process::ExitCode;

use anyhow::Result;
use xtask::command::{run, target_dir};
use xtask::programs::Program;
use xtask::{checks, filter, image, nginx, wasm};

const USAGE: &str = "\
Usage: cargo xtask COMMAND

Commands:
  quick        Check the format, run clippy and the unit tests; installs nothing
  test         Install missing programs, then run every lint and every test
  test ARGS    Run `cargo test ARGS` with no lints; tests install only what they use
  bench [SECTIONS]
               Build for release, and measure serin beside its peers
  filter       Rebuild the checked-in filter in sidecar/filter/
  image [--files]
               Build the image serin:dev with docker, or else podman
      --files       Stop at what the Dockerfile copies, in target/image/files/
  nginx-module [--source DIR] [--nginx PATH] [--dev]
               Build target/nginx-module/ngx_http_serin_module.so for the nginx on PATH
      --source DIR  nginx's source tree, in place of the headers of Debian's nginx-dev
      --nginx PATH  The nginx that is to load the module
      --dev         Build unoptimised, which is much quicker";

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let result = match args.as_slice() {
        ["quick"] => checks::quick(),
        ["test"] => checks::all(),
        ["test", args @ ..] => checks::selected(args),
        ["bench", sections @ ..] => bench(sections),
        ["filter"] => filter::update(),
        ["image"] => image::install(),
        ["image", "--files"] => image::files().map(|dir| println!("Filled {}", dir.display())),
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

fn bench(sections: &[&str]) -> Result<()> {
    for program in [Program::Consul, Program::Envoy, Program::Traefik, Program::Wrk] {
        program.path()?;
    }
    let build = nginx::Build::for_tests()?;
    run(build.workspace("build").args(["--release", "--bin", "serin", "--bin", "serin-bench"]))?;
    build.release()?;
    wasm::build(filter::PACKAGE)?;
    run(&mut image::compiler())?;
    run(std::process::Command::new(target_dir().join("release/serin-bench")).args(sections))
}
