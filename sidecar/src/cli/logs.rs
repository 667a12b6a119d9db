//! Sets up logging to standard error.

use std::io::{Write, stderr};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::util::log_queue::LogQueue;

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

/// The log of this process. Dropping it waits a moment for the last lines.
pub(super) struct Log {
    format: Format,
    queue: Option<LogQueue>,
}

impl Args {
    /// With `never_block`, lines go through a queue, and are dropped when it is full.
    pub(super) fn start(&self, never_block: bool) -> Log {
        let queue = never_block.then(LogQueue::start).and_then(Result::ok);
        let writer = match queue.clone() {
            Some(queue) => BoxMakeWriter::new(move || queue.clone()),
            None => BoxMakeWriter::new(stderr),
        };
        // Log only serin's own events, as those of other crates could show secrets.
        let logs = tracing_subscriber::registry()
            .with(Targets::new().with_target("serin", self.log_level));
        let lines = tracing_subscriber::fmt::layer()
            .with_target(false)
            .log_internal_errors(false)
            .with_writer(writer);
        let colour = crate::cli::terminal::takes_colour(&stderr());
        match self.log_format {
            Format::Text => logs.with(lines.with_ansi(colour)).init(),
            Format::Json => logs.with(lines.json().flatten_event(true)).init(),
        }
        Log { format: self.log_format, queue }
    }
}

impl Log {
    /// Reports the error that ends the program.
    pub(super) fn fatal(&mut self, error: &anyhow::Error) {
        let line = format!("error: {error:#}\n");
        match (self.format, &mut self.queue) {
            (Format::Json, _) => tracing::error!("{error:#}"),
            (Format::Text, Some(queue)) => drop(queue.write_all(line.as_bytes())),
            (Format::Text, None) => drop(stderr().write_all(line.as_bytes())),
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.queue.iter().for_each(LogQueue::finish);
    }
}
