//! `serin plan`: the live pipeline, stopped at its first routes.

use anyhow::ensure;

use super::source;
use crate::routes::Routes;
use crate::text::printable;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print the document that /v1/routes serves
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    source: source::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut pipeline = args.source.check()?.peek().await?;
    let routes = loop {
        match pipeline.next().await {
            Err(trouble) if trouble.is_remote() => tracing::warn!("{trouble}"),
            outcome => break outcome?,
        }
    };
    super::print(&if args.json {
        serde_json::to_string_pretty(&routes)? + "\n"
    } else if routes.apps.is_empty() {
        "No app is routed: there are no keys under the prefix.\n".to_owned()
    } else {
        describe(&routes)
    })?;
    let rejected: usize = routes.apps.values().map(|app| app.rejected.len()).sum();
    ensure!(rejected == 0, "{rejected} of the keys cannot be used");
    Ok(())
}

fn describe(routes: &Routes) -> String {
    let mut lines = String::new();
    for (name, app) in &routes.apps {
        lines += &format!("{}: {}\n", printable(name), app.summary());
        for (kind, findings) in [("rejected", &app.rejected), ("warning", &app.warnings)] {
            lines.extend(
                findings
                    .iter()
                    .map(|it| format!("  {kind}: {}: {}\n", printable(&it.key), it.cause)),
            );
        }
    }
    lines
}
