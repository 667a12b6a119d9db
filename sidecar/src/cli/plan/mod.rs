//! The `serin plan` command, which runs the real pipeline until it has its first routes.

mod difference;

use anyhow::ensure;
use hyper::Method;
use serde_json::Value;
use serin_routing::compile::Options;
use serin_routing::routes::Routes;
use serin_routing::text::percent;

use super::{client, print, source, warn};
use crate::cli::terminal::{BAD, BOLD, DOUBTFUL, PLAIN, Table, labelled, paint, style_of};

pub(super) const EXAMPLES: &str = "\
Examples:
  serin plan                        What Consul says, and how the sidecar here differs
  serin plan --file routes.json     Check a file in CI
  serin plan --json | jq .apps.web  One app in full";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print the document that /v1/routes serves
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    source: source::Args,

    #[command(flatten, next_help_heading = "The sidecar to compare with")]
    admin: client::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut pipeline = args.source.check()?.start_read_only().await?;
    let routes = loop {
        match pipeline.next().await {
            Err(failure) if failure.is_remote() => tracing::warn!("{failure}"),
            outcome => break outcome,
        }
    };
    pipeline.source().log_out().await;
    let routes = routes?;
    if args.json {
        print(&(serde_json::to_string_pretty(&routes)? + "\n"))?;
    } else {
        print(&describe(&routes, pipeline.options()))?;
        compare(&routes, pipeline.options(), args.admin).await?;
    }
    let rejected: usize = routes.apps.values().map(|app| app.rejected.len()).sum();
    ensure!(
        rejected == 0,
        "{rejected} of the keys cannot be used; sidecars keep those apps' last good rules until they are fixed"
    );
    Ok(())
}

fn describe(routes: &Routes, Options { prefix, apps, .. }: &Options) -> String {
    if routes.apps.is_empty() {
        let why = if apps.is_empty() {
            format!("there are no keys under {prefix:?}")
        } else {
            format!("no app under {prefix:?} matches --apps, which is case-sensitive")
        };
        return format!("No app is routed: {why}.\n");
    }
    let mut table =
        Table::new(["APP", "VERSION", "WEIGHT", "SHARE", "INSTANCES", "GROUPS", "STATE"]);
    let mut findings = String::new();
    for (name, app) in &routes.apps {
        if app.all_versions().next().is_none() {
            table.row(BAD, [name, "-", "-", "-", "-", "-", "no versions"]);
        }
        for version in app.all_versions() {
            let (healthy, state) = (version.backends.serving.len(), app.state_of(&version));
            let instances = format!("{healthy}/{}", healthy + version.backends.excluded.len());
            let weight = version.weight().to_string();
            let (share, groups) = (percent(version.part), version.rules.groups_in_brief());
            table.row(
                style_of(state),
                [name, version.id, &weight, &share, &instances, &groups, &state.to_string()],
            );
            findings.extend(version.rules.beside_weights().map(|(key, requests)| {
                labelled(PLAIN, key.name(), &format!("{name} {}: {requests}", version.id))
            }));
        }
        findings.extend(app.fallback_since.map(|_| {
            let versions = app.fallback_versions().join(", ");
            labelled(
                DOUBTFUL,
                "fallback",
                &format!("{name}: no version with weight is up, so {versions} serves"),
            )
        }));
        findings.extend(app.unserved().map(|it| {
            labelled(BAD, "warning", &format!("{name}: requests get 503: {}", it.cause))
        }));
        for (style, label, list) in [
            (BAD, "rejected", &app.rejected),
            (DOUBTFUL, "warning", &app.warnings),
            (DOUBTFUL, "warning", &app.stranded),
        ] {
            findings.extend(
                list.iter().map(|it| labelled(style, label, &format!("{}: {}", it.key, it.cause))),
            );
        }
    }
    table.render() + if findings.is_empty() { "" } else { "\n" } + &findings
}

/// Prints how the sidecar differs. An unreachable one causes a warning only if `--admin` names it.
async fn compare(routes: &Routes, options: &Options, admin: client::Args) -> anyhow::Result<()> {
    let named = admin.is_named();
    let client = admin.client()?;
    let live: Value = match client.ask(Method::GET, "/v1/routes").await {
        Ok(live) => live,
        Err(error) => {
            if named {
                warn(&format!("there is no comparison: {error:#}"));
            }
            return Ok(());
        }
    };
    let scope = difference::Scope::new(&options.apps, &client).await;
    let lines = difference::between(&live["apps"], &serde_json::to_value(routes)?["apps"], &scope);
    let verdict = scope.verdict(&lines);
    let lines: String = lines.iter().map(|line| format!("  {}\n", paint(PLAIN, line))).collect();
    print(&format!("\n{}\n{lines}", paint(BOLD, &format!("The sidecar at {client} {verdict}"))))
}
