//! The `serin run` command.

use std::time::Duration;

use super::rollout::WebhookArgs;
use super::{listen, source};
use crate::daemon::{self, Config, Signals};

pub(super) const EXAMPLES: &str = "\
Examples:
  serin run                                      Follow the Consul agent on this machine
  serin run --join consul.example.com            Join the cluster, with no agent
  serin run --file routes.json --proxy :8080     Serve traffic, with no Consul";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    listen: listen::Args,

    /// Keep no report in Consul. `serin set --wait` then does not wait for this sidecar
    #[arg(long)]
    no_report: bool,

    /// Run the rollouts that are started with --detach. Its token must be able to write routing keys
    #[arg(long, conflicts_with = "file")]
    controller: bool,

    #[command(flatten)]
    webhook: WebhookArgs,

    #[command(flatten)]
    source: source::Args,

    /// How long an app keeps failing instances when it has no others; 0 turns holds off
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = humantime::parse_duration, help_heading = "Routing")]
    hold_timeout: Duration,

    #[cfg(feature = "proxy")]
    #[command(flatten)]
    proxy: super::proxy::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let signals = Signals::new()?;
    #[cfg(feature = "proxy")]
    let proxy = match (
        args.proxy.remote_feed().map_err(daemon::UsageError::from)?,
        args.proxy.settings(),
    ) {
        (Some(feed), Some(settings)) => {
            return daemon::run_proxy_alone(settings, feed, signals).await;
        }
        (_, settings) => settings,
    };

    let mut source = args.source.check()?;
    source.options.hold_timeout = args.hold_timeout;
    let webhook = if args.controller { args.webhook.open()? } else { None };
    let (feed, admin) = args.listen.bind().await?;
    let config = Config {
        source,
        feed,
        admin,
        reports: !args.no_report,
        is_controller: args.controller,
        webhook,
        #[cfg(feature = "proxy")]
        proxy,
    };
    daemon::run(config, signals).await
}
