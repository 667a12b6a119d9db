//! The `serin history` command.

use anyhow::Context;
use serde_json::json;

use super::terminal::{BOLD, DIM, PLAIN, paint};
use super::{print, store};
use crate::control::history::Entry;

pub(super) const EXAMPLES: &str = "\
Examples:
  serin history web | head -20
  serin history web --json | jq '.history[0]'";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The app
    #[arg(value_parser = super::parse_app)]
    app: String,

    /// Print it as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    store: store::Args,
}

pub(super) async fn run(Args { app, json, store }: Args) -> anyhow::Result<()> {
    let history = store.open().await?.history(&app).await;
    let (entries, _) = history.with_context(|| format!("cannot read the history of {app:?}"))?;
    print(&if json {
        format!("{:#}\n", json!({"history": entries}))
    } else if entries.is_empty() {
        paint(PLAIN, &format!("No command of serin has changed {app:?}.")) + "\n"
    } else {
        entries.iter().map(describe).collect()
    })
}

fn describe(Entry { at, author, action, changes }: &Entry) -> String {
    let at = paint(DIM, &humantime::format_rfc3339_seconds(*at).to_string());
    let reason = (!author.reason.is_empty()).then(|| format!("reason: {}", author.reason));
    let details =
        reason.into_iter().chain(changes.iter().map(|it| format!("{}: {}", it.key, it.values)));
    let details: String = details.map(|line| format!("    {}\n", paint(PLAIN, &line))).collect();
    format!("{at}  {}  {}\n{details}", paint(PLAIN, &author.by), paint(BOLD, action))
}
