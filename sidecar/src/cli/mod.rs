//! The command line.

mod accept;
mod access;
mod author;
mod client;
#[cfg(feature = "proxy")]
mod demo;
mod explain;
mod files;
mod health;
mod history;
mod init;
mod layers;
mod listen;
mod logs;
mod member;
mod overrides;
mod plan;
#[cfg(feature = "proxy")]
mod proxy;
mod rollout;
mod run;
mod set;
mod source;
mod status;
mod store;
mod terminal;
mod wait;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use serin_routing::text::printable;

use crate::daemon::UsageError;
use rollout::release::NotReleased;

const EXAMPLES: &str = "\
Examples:
  serin run                                 Follow Consul; the status page is at http://127.0.0.1:7461/
  serin init envoy --listen :8080 --out .   Write a proxy's configuration, once
  serin release web v2                      Step v2 up to all traffic, or back if it is worse
  serin rollback web                        Undo that
  serin set web v1=90 v2=10 --wait          Move traffic by hand
  serin explain web -H 'X-Correlation-Id: alice'";

/// Canary routing from Consul into a proxy, with no reload
#[derive(Parser)]
#[command(name = "serin", version, after_help = EXAMPLES)]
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
    #[command(after_help = run::EXAMPLES)]
    Run(Box<run::Args>),
    /// Show the routes that would be served, and exit 1 if a value is bad
    #[command(after_help = plan::EXAMPLES)]
    Plan(Box<plan::Args>),
    /// Take a version from registered to all traffic, or roll it back if it is worse
    #[command(after_help = rollout::release::EXAMPLES)]
    Release(Box<rollout::release::Args>),
    /// Restore the split from before the last release
    #[command(after_help = rollout::rollback::EXAMPLES)]
    Rollback(Box<rollout::rollback::Args>),
    /// Show who changed an app's keys, when and why
    #[command(after_help = history::EXAMPLES)]
    History(Box<history::Args>),
    /// Change an app's routes at the sidecar for a time, with no Consul
    #[command(after_help = overrides::EXAMPLES)]
    Override(Box<overrides::Args>),
    /// Change an app's weights, groups or other keys in Consul, in one step
    #[command(after_help = set::EXAMPLES)]
    Set(Box<set::Args>),
    /// Step a canary up, judge it by its traffic, and roll back if it is worse
    #[command(subcommand, after_help = rollout::EXAMPLES)]
    Rollout(Box<rollout::Command>),
    /// Show what a running sidecar serves, and any problems
    #[command(after_help = status::EXAMPLES)]
    Status(status::Args),
    /// Exit 0 if a running sidecar is ready, for probes that have no curl
    #[command(after_help = health::EXAMPLES)]
    Health(health::Args),
    /// Show where a request would go, and why
    #[command(after_help = explain::EXAMPLES)]
    Explain(explain::Args),
    /// End a running sidecar's holds, and route by what Consul says now
    #[command(after_help = accept::EXAMPLES)]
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
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(serin completions bash)")]
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = layers::parse::<Cli>().unwrap_or_else(|error| error.exit());
    let mut log = cli.logs.start(matches!(cli.command, Command::Run(_)));
    let outcome = match cli.command {
        #[cfg(feature = "proxy")]
        Command::Demo(args) => block_on(demo::run(args)),
        Command::Run(args) => block_on(run::run(*args)),
        Command::Plan(args) => block_on(plan::run(*args)),
        Command::Release(args) => block_on(rollout::release::run(*args)),
        Command::Rollback(args) => block_on(rollout::rollback::run(*args)),
        Command::History(args) => block_on(history::run(*args)),
        Command::Override(args) => block_on(overrides::run(*args)),
        Command::Set(args) => block_on(set::run(*args)),
        Command::Rollout(command) => block_on(rollout::run(*command)),
        Command::Status(args) => block_on(status::run(args)),
        Command::Health(args) => block_on(health::run(args)),
        Command::Explain(args) => block_on(explain::run(args)),
        Command::Completions { shell } => completions(shell),
        Command::Accept(args) => block_on(accept::run(args)),
        Command::Init(proxy) => init::run(proxy),
        Command::Filter { out } => {
            crate::util::embedded_filter().and_then(|wasm| files::replace(&out, wasm.as_slice()))
        }
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    log.fatal(&error);
    ExitCode::from(match error.downcast_ref() {
        Some(NotReleased::RolledBack(_) | NotReleased::Cancelled(_)) => 3,
        Some(NotReleased::Undecided(_)) => 4,
        None if error.is::<UsageError>() => 2,
        None => 1,
    })
}

/// Runs `work` on one thread. The control work is light, and one thread keeps the process small.
fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot start the event loop")?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

/// Unlike `print!`, this does not panic when a reader such as `head` closes the pipe.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

fn warn(text: &str) {
    let _ = writeln!(std::io::stderr(), "warning: {}", printable(text));
}

fn completions(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "serin", &mut script);
    print(&String::from_utf8_lossy(&script))
}

/// Parses the name of an app or a version. An empty name is refused, so that an unset shell
/// variable cannot mean all of them.
fn parse_name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("the name is empty")
}

fn parse_wait_time(text: &str) -> anyhow::Result<Duration> {
    Ok(serin_routing::rules::values::time(text)?)
}

fn parse_app(text: &str) -> Result<String, &'static str> {
    let name = parse_name(text.trim().trim_end_matches('/'))?;
    if name.contains('/') {
        Err("an app's name has no slash; its folder is --prefix")
    } else {
        Ok(name)
    }
}
