//! The command line.

mod accept;
mod client;
#[cfg(feature = "proxy")]
mod demo;
mod files;
mod init;
mod layers;
mod leaving;
mod listen;
mod logs;
mod member;
mod plan;
#[cfg(feature = "proxy")]
mod proxy;
mod run;
mod source;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};

/// Canary routing from Consul into a proxy, with no reload
#[derive(Parser)]
#[command(name = "serin", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// A TOML file of settings; flags and SERIN_* variables override it
    #[arg(long, global = true, value_name = "FILE", help_heading = "General")]
    config: Option<PathBuf>,

    #[command(flatten)]
    logs: logs::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Watch a canary release under traffic; needs nothing else installed
    #[cfg(feature = "proxy")]
    Demo(demo::Args),
    /// Follow Consul and feed routes to proxies
    Run(Box<run::Args>),
    /// Show the routes that would be served, and exit 1 if a value is bad
    Plan(Box<plan::Args>),
    /// End a running sidecar's holds, and route by what Consul says now
    Accept(accept::Args),
    /// Write a proxy's complete configuration, and the filter
    #[command(subcommand)]
    Init(init::Proxy),
    /// Write the embedded filter, for an upgrade
    Filter {
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
}

/// Marks an error as one of usage or configuration, which has its own exit code.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Misuse(String);

impl From<anyhow::Error> for Misuse {
    fn from(error: anyhow::Error) -> Self {
        Self(format!("{error:#}"))
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = layers::parse::<Cli>().unwrap_or_else(|error| error.exit());
    cli.logs.start();
    let outcome = match cli.command {
        #[cfg(feature = "proxy")]
        Command::Demo(args) => block_on(demo::run(args)),
        Command::Run(args) => block_on(run::run(*args)),
        Command::Plan(args) => block_on(plan::run(*args)),
        Command::Accept(args) => block_on(accept::run(args)),
        Command::Init(proxy) => init::run(proxy),
        Command::Filter { out } => files::replace(&out, crate::filter::WASM),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    cli.logs.fatal(&error);
    ExitCode::from(if error.is::<Misuse>() { 2 } else { 1 })
}

/// One thread does all the control work: it is little, and this keeps the process small.
fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the event loop")?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Unlike `print!`, this does not panic when the reader, such as `head`, has had enough.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
