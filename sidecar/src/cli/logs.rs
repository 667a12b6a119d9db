//! Logging, to standard error.

use std::io::{Write, stderr};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// The form of log lines
    #[arg(
        long,
        global = true,
        default_value = "text",
        ignore_case = true,
        help_heading = "General"
    )]
    log_format: Format,

    /// The least that is logged: error, warn, info, debug or trace
    #[arg(
        long,
        global = true,
        default_value = "info",
        value_name = "LEVEL",
        help_heading = "General"
    )]
    log_level: Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Args {
    pub(super) fn start(&self) {
        // Only our own events, as those of other crates could show secrets.
        let logs = tracing_subscriber::registry()
            .with(Targets::new().with_target("serin", self.log_level));
        let lines = tracing_subscriber::fmt::layer()
            .with_target(false)
            .log_internal_errors(false)
            .with_writer(stderr);
        let colour = crate::terminal::takes_colour(&stderr());
        match self.log_format {
            Format::Text => logs.with(lines.with_ansi(colour)).init(),
            Format::Json => logs.with(lines.json().flatten_event(true)).init(),
        }
    }

    /// Tells of the error that ends the program.
    pub(super) fn fatal(&self, error: &anyhow::Error) {
        match self.log_format {
            Format::Text => drop(writeln!(stderr(), "error: {error:#}")),
            Format::Json => tracing::error!("{error:#}"),
        }
    }
}
