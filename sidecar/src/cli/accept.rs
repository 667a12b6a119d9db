//! The `serin accept` command.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use hyper::Method;
use serde::Deserialize;
use serin_routing::text::{count, printable};

use super::{client, print};
use crate::control::fleet::Acceptance;

pub(super) const EXAMPLES: &str = "\
Examples:
  serin accept web      Let this sidecar route web as Consul now says
  serin accept --fleet  End every hold of every sidecar";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The app whose hold to end [default: every app]
    #[arg(value_parser = super::parse_name)]
    app: Option<String>,

    /// End it on every sidecar, through Consul
    #[arg(long, hide_env = true)]
    fleet: bool,

    #[command(flatten)]
    admin: client::Args,
}

#[derive(Deserialize)]
struct Answer {
    accepted: Vec<String>,
}

pub(super) async fn run(Args { app, fleet, admin }: Args) -> anyhow::Result<()> {
    let query = app.as_ref().map(|app| format!("?app={}", client::escape(app))).unwrap_or_default();
    let client = admin.client()?;
    if fleet {
        let Acceptance { sidecars, before, after } =
            client.ask(Method::POST, &format!("/v1/fleet/accept{query}")).await?;
        ensure!(
            after.is_empty(),
            "these still hold, and may be unable to read Consul; `serin status` there says:{}",
            list(&after)
        );
        let what = app.map_or("anything".to_owned(), |app| printable(&app));
        let ended =
            if before.is_empty() { String::new() } else { format!(" These did:{}", list(&before)) };
        return print(&format!(
            "None of {} holds {what} now.{ended}\n",
            count(sidecars, "sidecar")
        ));
    }
    let Answer { accepted } = client.ask(Method::POST, &format!("/v1/accept{query}")).await?;
    let line =
        |app: &String| format!("Accepted {}: its routes follow Consul again.\n", printable(app));
    print(&match app {
        _ if !accepted.is_empty() => accepted.iter().map(line).collect(),
        Some(app) => format!("{} is not held.\n", printable(&app)),
        None => "Nothing is held.\n".to_owned(),
    })
}

fn list(holds: &BTreeMap<String, BTreeSet<String>>) -> String {
    let line = |(sidecar, apps): (&String, &BTreeSet<String>)| {
        printable(&format!("{sidecar}: {}", Vec::from_iter(apps.iter().cloned()).join(", ")))
    };
    holds.iter().map(|each| format!("\n  {}", line(each))).collect()
}
