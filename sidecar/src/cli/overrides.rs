//! The `serin override` command.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::ensure;
use serin_routing::rules::values;
use serin_routing::text::count;

use super::terminal::{GOOD, PLAIN, paint};
use super::{UsageError, author, client, print, set, warn};
use crate::admin::overrides::OverrideAnswer;
use crate::control::overrides::OverrideRequest;

pub(super) const EXAMPLES: &str = "\
Examples:
  serin override web --disable v2 --for 1h --fleet   Stop v2 on every sidecar, even with Consul down
  serin override web v1=100 --for 10m                Give v1 all traffic on this sidecar
  serin override web --clear --fleet";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The app
    #[arg(value_parser = super::parse_app)]
    app: String,

    /// Relative weights. A version that is not named gets none
    #[arg(value_name = "VERSION=WEIGHT", value_parser = parse_weight)]
    weights: Vec<(String, f64)>,

    /// Stop all traffic to this version (repeats)
    #[arg(long, value_name = "VERSION", value_parser = super::parse_name, hide_env = true)]
    disable: Vec<String>,

    /// How long the override lasts, at most 7 days
    #[arg(long = "for", value_name = "TIME", value_parser = super::parse_wait_time, required_unless_present = "clear", hide_env = true)]
    time: Option<Duration>,

    /// End the app's override now
    #[arg(long, conflicts_with_all = ["weights", "disable", "time"], hide_env = true)]
    clear: bool,

    /// Pass it to every sidecar by gossip
    #[arg(long, hide_env = true)]
    fleet: bool,

    /// Apply it even if it leaves nothing to serve the app
    #[arg(long, hide_env = true)]
    force: bool,

    #[command(flatten)]
    author: author::Args,

    #[command(flatten)]
    admin: client::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let Args { app, weights, disable, time, clear, fleet, force, author, admin } = args;
    if !clear && weights.is_empty() && disable.is_empty() {
        Err(UsageError("there is nothing to override; give VERSION=WEIGHT or --disable".into()))?;
    }
    set::check_once(weights.iter().map(|(id, _)| id)).map_err(UsageError::from)?;
    let request = OverrideRequest {
        app: app.clone(),
        weights: BTreeMap::from_iter(weights),
        disable: disable.into_iter().collect(),
        seconds: time.unwrap_or_default().as_secs_f64(),
        fleet,
        force,
        ..OverrideRequest::default()
    };
    let OverrideAnswer { receipt, routes, workers, behind } =
        admin.client()?.post("/v1/override", &request.by(author.into())).await?;

    let change =
        if clear { "no override".to_owned() } else { format!("override: {}", receipt.change) };
    let lines = [
        Some(format!("{app}: {change}")),
        routes.map(|routes| format!("Its routes here: {routes}.")),
        receipt
            .members
            .map(|members| format!("Sent to {} of the gossip pool.", count(members, "member"))),
    ];
    print(&lines.iter().flatten().map(|line| paint(PLAIN, line) + "\n").collect::<String>())?;
    if let Some(cause) = receipt.not_saved.filter(|_| !clear) {
        warn(&format!("a restart of the sidecar would end the override: {cause}"));
    }
    ensure!(behind.is_empty(), "these proxy workers have not applied it: {}", behind.join(", "));
    ensure!(
        receipt.members != Some(0),
        "this sidecar knows no other live member, so only it has the change"
    );
    print(
        &(paint(GOOD, &format!("Live on {} of this sidecar.", count(workers, "proxy worker")))
            + "\n"),
    )
}

fn parse_weight(text: &str) -> anyhow::Result<(String, f64)> {
    let (id, weight) = set::parse_weight(text).map_err(anyhow::Error::msg)?;
    Ok((id, values::weight(&weight)?.as_f64()))
}
