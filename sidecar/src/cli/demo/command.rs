//! The flags of `serin demo`.

use std::time::Duration;

use super::Settings;
use crate::cli::source;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Stay up afterwards, and print commands to try
    #[arg(long)]
    keep: bool,

    /// The time for each of the seven steps
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = humantime::parse_duration)]
    pace: Duration,

    /// Go through this Consul, and not a temporary file
    // Only a typed flag counts: the demo writes, and `serin run`'s settings may name production.
    #[arg(long, value_name = "URL", hide_env = true)]
    consul_addr: Option<String>,
}

pub(in crate::cli) async fn run(args: Args) -> anyhow::Result<()> {
    let consul = args
        .consul_addr
        .map(|address| source::consul(Some(&address), std::convert::identity))
        .transpose()?;
    super::show(Settings { consul, pace: args.pace, keep: args.keep }).await
}
