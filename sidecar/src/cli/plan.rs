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
    let routes =
        args.source.start()?.next().await.map_err(|trouble| anyhow::anyhow!("{trouble}"))?;
    super::print(&if args.json {
        serde_json::to_string_pretty(&routes)? + "\n"
    } else {
        describe(&routes)
    })?;
    let rejected: usize = routes.apps.values().map(|app| app.rejected.len()).sum();
    ensure!(rejected == 0, "{rejected} of the keys cannot be used");
    Ok(())
}

fn describe(routes: &Routes) -> String {
    if routes.apps.is_empty() {
        return "No app is routed: there are no keys under the prefix, or the token cannot read them.\n".into();
    }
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
