//! The `serin set` command.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serin_consul::Error;
use serin_routing::edit::{Edit, Objection, Trial};
use serin_routing::routes::{AppRoutes, VersionRoutes};
use serin_routing::text::{count, percent};

use super::{UsageError, print, store, warn};
use crate::cli::terminal::{BOLD, DOUBTFUL, GOOD, PLAIN, Table, paint};
use crate::control::KvLayout;
use crate::control::fleet::Goal;

pub(super) const EXAMPLES: &str = "\
Examples:
  serin set web v1=90 v2=10 --wait          Give the canary a tenth, and wait until that is live
  serin set web v1=90 v2=10 --drop-default  The same, for an app that has a default group
  serin set web --disable v2                Stop all traffic to v2, groups included
  serin set web --groups 'v2=alice,~^qa-'   Send these users to v2";

// `hide_env` keeps the options for a single run from being set by a variable or a file.
#[derive(clap::Args)]
pub(super) struct Args {
    /// The app, which is the name of its Consul service
    #[arg(value_parser = super::parse_app)]
    app: String,

    /// Relative weights. Name every version that has one
    #[arg(value_name = "VERSION=WEIGHT", value_parser = parse_weight)]
    weights: Vec<(String, String)>,

    /// Stop all traffic to this version (repeats)
    #[arg(long, value_name = "VERSION", value_parser = super::parse_name, hide_env = true)]
    disable: Vec<String>,

    /// Undo --disable (repeats)
    #[arg(long, value_name = "VERSION", value_parser = super::parse_name, hide_env = true)]
    enable: Vec<String>,

    /// Replace a version's groups; an empty list removes them (repeats)
    #[arg(long, value_name = "VERSION=LIST", value_parser = parse_groups, hide_env = true)]
    groups: Vec<(String, String)>,

    /// Where the grouping key is, such as cookie:session, header:x-user or client_ip
    #[arg(long, value_name = "STRATEGY", hide_env = true)]
    strategy: Option<String>,

    /// Remove the group default, which beats all weights
    #[arg(long, hide_env = true)]
    drop_default: bool,

    /// Write in spite of objections. This is also how to add a version or an app
    #[arg(long, hide_env = true)]
    force: bool,

    /// Show the change, and write nothing
    #[arg(long, hide_env = true)]
    dry_run: bool,

    /// Return only when every proxy of every sidecar has applied the change
    #[arg(long)]
    wait: bool,

    /// How long --wait waits before it names the laggards and fails
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = super::parse_wait_time)]
    timeout: Duration,

    #[command(flatten)]
    store: store::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let Args { app, weights, groups, strategy, disable, enable, drop_default, .. } = args;
    let edit = Edit { weights, groups, strategy, disable, enable, drop_default };
    check_sense(&edit).map_err(UsageError::from)?;
    let store = args.store.open()?;
    let current = store.read_app(&app, args.store.allow_warning).await;
    let current = current.with_context(|| format!("cannot read the keys of {app:?}"))?;
    let trial = edit.try_on(&current);

    let objections = trial.objections();
    let forcible = objections.iter().all(Objection::can_be_forced);
    if !(objections.is_empty() || forcible && args.force) {
        let lines: String =
            objections.iter().map(|it| format!("\n  {}", paint(PLAIN, &it.to_string()))).collect();
        bail!(
            "nothing was written:{lines}{}",
            if forcible { "\nTo write it anyway, add --force." } else { "" }
        );
    }
    print(&comparison(&app, &trial))?;
    objections
        .iter()
        .map(Objection::to_string)
        .chain(trial.warnings())
        .for_each(|text| warn(&text));
    if args.dry_run {
        return print("Nothing was written, as this is a dry run.\n");
    }
    print(if trial.changes_nothing() {
        "Consul has that already.\n"
    } else {
        write(&store, &trial).await?
    })?;
    if args.wait {
        wait(&store, &app, edit.only_disables(), args.timeout)
            .await
            .context("the change is in Consul")?;
    }
    Ok(())
}

fn check_sense(edit: &Edit) -> anyhow::Result<()> {
    ensure!(
        !edit.only_disables() || !edit.disable.is_empty(),
        "there is nothing to set; give VERSION=WEIGHT, or see `serin set --help`"
    );
    let ids = |values: &[(String, String)]| Vec::from_iter(values.iter().map(|(id, _)| id.clone()));
    for ids in [ids(&edit.weights), ids(&edit.groups), [&*edit.disable, &edit.enable].concat()] {
        let mut seen = BTreeSet::new();
        if let Some(twice) = ids.iter().find(|id| !seen.insert(*id)) {
            bail!("version {twice:?} is named twice; keep one");
        }
    }
    Ok(())
}

async fn write(store: &KvLayout, trial: &Trial<'_>) -> anyhow::Result<&'static str> {
    match store.client.transact(&trial.operations(0)).await {
        Ok(()) => Ok("Written to Consul.\n"),
        Err(Error::RolledBack(cause)) => bail!(
            "nothing was written, as somebody else has just changed this app ({cause}); look at it, and run this again"
        ),
        Err(error @ (Error::Denied { .. } | Error::Connect { .. })) => {
            Err(error).context("nothing was written")
        }
        Err(error) => Err(error)
            .context("the change may or may not have been written; `serin plan` shows which"),
    }
}

pub(super) async fn wait(
    store: &KvLayout,
    app: &str,
    only_disables: bool,
    patience: Duration,
) -> anyhow::Result<()> {
    let index = store.read_app_keys(app).await?.index();
    let applied = store.wait(&Goal { app, index, only_disables }, patience).await?;
    let (workers, sidecars) =
        (count(applied.workers, "proxy worker"), count(applied.sidecars, "sidecar"));
    let verdict = match applied.workers {
        0 => {
            warn("no proxy follows these sidecars");
            paint(
                DOUBTFUL,
                &format!("No proxy has confirmed the change. It has reached {sidecars}."),
            )
        }
        _ => paint(GOOD, &format!("Live on {workers} of {sidecars}.")),
    };
    print(&(verdict + "\n"))
}

fn comparison(app: &str, Trial { before, after, .. }: &Trial) -> String {
    let change =
        |old: String, new: String| if old == new { new } else { format!("{old} -> {new}") };
    let mut table = Table::new(["VERSION", "WEIGHT", "SHARE", "GROUPS", "STATE"]);
    let earlier = BTreeMap::from_iter(before.versions().map(|old| (old.id, old)));
    for new in after.versions() {
        let old = earlier.get(new.id);
        let old = old.map_or_else(|| ["-"; 4].map(str::to_owned), |old| cells(before, old));
        let cells = Vec::from_iter(
            old.into_iter().zip(cells(after, &new)).map(|(old, new)| change(old, new)),
        );
        table.row(PLAIN, [new.id, &cells[0], &cells[1], &cells[2], &cells[3]]);
    }
    let key = change(before.rules.grouping_key(), after.rules.grouping_key());
    format!("{}, grouped by {}\n{}", paint(BOLD, app), paint(PLAIN, &key), table.render())
}

fn cells(app: &AppRoutes, version: &VersionRoutes) -> [String; 4] {
    let weight = app.rules.weight_of(version.rules).as_f64().to_string();
    [
        weight,
        percent(version.part),
        version.rules.groups_in_brief(),
        app.state_of(version).to_string(),
    ]
}

fn parse_weight(text: &str) -> Result<(String, String), &'static str> {
    let pair =
        text.rsplit_once('=').map(|(id, weight)| (id.trim().to_owned(), weight.trim().to_owned()));
    pair.filter(|(id, weight)| !id.is_empty() && !weight.is_empty())
        .ok_or("expected VERSION=WEIGHT, such as v2=10")
}

fn parse_groups(text: &str) -> Result<(String, String), &'static str> {
    let pair =
        text.split_once('=').map(|(id, list)| (id.trim().to_owned(), list.trim().to_owned()));
    pair.filter(|(id, _)| !id.is_empty()).ok_or("expected VERSION=LIST, such as v2=alice,bob")
}
