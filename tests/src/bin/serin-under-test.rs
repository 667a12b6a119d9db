//! `serin` itself. Cargo rebuilds only a package's own binaries for its tests.

fn main() -> std::process::ExitCode {
    serin::main()
}
