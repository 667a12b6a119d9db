//! The `serin run` command.

use std::path::PathBuf;
use std::time::Duration;

use super::rollout::WebhookArgs;
use super::{listen, source};
use crate::daemon::{self, Config, Signals, UsageError};
use crate::net::TokenSource;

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

    /// Run automatic releases and detached rollouts. Its token must be able to write routing keys
    #[arg(long, conflicts_with = "file")]
    controller: bool,

    /// A file with the secret that signs `serin override --fleet`; or put the secret itself in SERIN_FLEET_SECRET
    #[arg(long, value_name = "FILE")]
    fleet_secret_file: Option<PathBuf>,

    #[command(flatten)]
    webhook: WebhookArgs,

    #[command(flatten)]
    source: source::Args,

    /// How long an app keeps failing instances when it has no others; 0 turns holds off
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = humantime::parse_duration, help_heading = "Routing")]
    hold_timeout: Duration,

    /// Match a host to an app by its first label only within these domains
    #[arg(long, value_name = "DOMAIN", value_delimiter = ',', value_parser = serin_routing::rules::values::domain, help_heading = "Routing")]
    domains: Vec<String>,

    #[cfg(feature = "proxy")]
    #[command(flatten)]
    proxy: super::proxy::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let signals = Signals::new()?;
    #[cfg(feature = "proxy")]
    let proxy = match (args.proxy.remote_feed().map_err(UsageError::from)?, args.proxy.settings()) {
        (Some(feed), Some(settings)) => {
            return daemon::run_proxy_alone(settings, feed, signals).await;
        }
        (_, settings) => settings,
    };

    let mut source = args.source.check()?;
    source.options.hold_timeout = args.hold_timeout;
    let webhook = if args.controller { args.webhook.open()? } else { None };
    let secrets = TokenSource::find(args.fleet_secret_file.as_deref(), "SERIN_FLEET_SECRET");
    let fleet_secrets = secrets.map_err(UsageError::from)?.map(TokenSource::follow).transpose()?;
    let (feed, admin) = args.listen.bind().await?;
    let config = Config {
        source,
        feed,
        admin,
        domains: args.domains,
        reports: !args.no_report,
        is_controller: args.controller,
        webhook,
        fleet_secrets,
        #[cfg(feature = "proxy")]
        proxy,
    };
    daemon::run(config, signals).await
}
