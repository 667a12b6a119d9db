//! The `serin set` command.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serin_consul::Error;
use serin_routing::edit::{Edit, Objection, Trial};
use serin_routing::routes::{AppRoutes, VersionRoutes};
use serin_routing::text::percent;

use super::{UsageError, author, print, store, wait, warn};
use crate::cli::terminal::{BOLD, PLAIN, Table, paint};
use crate::control::KvLayout;
use crate::control::history::{self, Author, Entry};

pub(super) const EXAMPLES: &str = "\
Examples:
  serin set web v1=90 v2=10 --wait          Give the canary a tenth, and wait until that is live
  serin set web v1=90 v2=10 --drop-default  The same, for an app that has a default group
  serin set web --disable v2                Stop all traffic to v2, groups included
  serin set web --groups 'v2=alice,~^qa-'   Send these users to v2
  serin set web --key releases=auto         Write any routing key";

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

    /// Write any routing key of the app; an empty value deletes it (repeats)
    #[arg(long = "key", value_name = "NAME=VALUE", value_parser = parse_key, hide_env = true)]
    keys: Vec<(String, String)>,

    /// Delete the keys of a version that has no traffic (repeats)
    #[arg(long, value_name = "VERSION", value_parser = super::parse_name, hide_env = true)]
    remove: Vec<String>,

    /// Write in spite of objections, such as a version or an app that has no instances yet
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
    author: author::Args,

    #[command(flatten)]
    store: store::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let Args {
        app, weights, groups, strategy, disable, enable, drop_default, keys, remove, ..
    } = args;
    let edit = Edit {
        weights,
        groups,
        strategy,
        disable,
        enable,
        drop_default,
        default_to: None,
        keys,
        remove,
    };
    check_sense(&edit).map_err(UsageError::from)?;
    let (allow_warning, store) = (args.store.allow_warning, args.store.open().await?);
    let current = store.read_app(&app, allow_warning).await;
    let mut current = current.with_context(|| format!("cannot read the keys of {app:?}"))?;
    (current.expose_tag, current.route_tags) = store.tags_read(&app).await;
    let trial = edit.try_on(&current);

    let mut objections = trial.objections();
    if objections.is_empty() && edit.changes_hosts() {
        objections.extend(trial.host_clash(store.read_all_apps().await?));
    }
    let forcible = objections.iter().all(Objection::can_be_forced);
    if !(objections.is_empty() || forcible && args.force) {
        let lines: String =
            objections.iter().map(|it| format!("\n  {}", paint(PLAIN, &it.to_string()))).collect();
        bail!(
            "nothing was written:{lines}{}",
            if forcible { "\nTo write it anyway, add --force." } else { "" }
        );
    }
    print(&comparison(&app, &edit, &trial))?;
    objections
        .iter()
        .map(Objection::to_string)
        .chain(trial.warnings())
        .for_each(|text| warn(&text));
    if args.dry_run {
        return print("Nothing was written, as this is a dry run.\n");
    }
    let outdated = match args.wait && trial.only_deletes() {
        true => Some(store.read_revisions().await?),
        false => None,
    };
    print(if trial.changes_nothing() {
        "Consul has that already.\n"
    } else {
        write(&store, &app, &trial, &args.author.into()).await?
    })?;
    if args.wait {
        wait::until_live(&store, &app, edit.only_disables(), outdated.as_ref(), args.timeout)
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
    for values in [&edit.weights, &edit.groups, &edit.keys] {
        check_once(values.iter().map(|(name, _)| name).chain(&edit.remove))?;
    }
    check_once(edit.disable.iter().chain(&edit.enable).chain(&edit.remove))
}

pub(super) fn check_once<'a>(mut names: impl Iterator<Item = &'a String>) -> anyhow::Result<()> {
    let mut seen = BTreeSet::new();
    names
        .find(|name| !seen.insert(*name))
        .map_or(Ok(()), |twice| bail!("{twice:?} is named twice; keep one"))
}

async fn write(
    store: &KvLayout,
    app: &str,
    trial: &Trial<'_>,
    author: &Author,
) -> anyhow::Result<&'static str> {
    let entry = Entry::of(trial, author, "set".to_owned());
    match store.commit(app, entry, &trial.operations(history::OPERATIONS)).await {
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

fn comparison(app: &str, edit: &Edit, trial: &Trial) -> String {
    let Trial { before, after, .. } = trial;
    let change =
        |old: String, new: String| if old == new { new } else { format!("{old} -> {new}") };
    let mut table = Table::new(["VERSION", "WEIGHT", "SHARE", "GROUPS", "STATE"]);
    let earlier = BTreeMap::from_iter(before.all_versions().map(|old| (old.id, old)));
    for new in after.all_versions() {
        let old = earlier.get(new.id);
        let old = old.map_or_else(|| ["-"; 4].map(str::to_owned), |old| cells(before, old));
        let cells = Vec::from_iter(
            old.into_iter().zip(cells(after, &new)).map(|(old, new)| change(old, new)),
        );
        table.row(PLAIN, [new.id, &cells[0], &cells[1], &cells[2], &cells[3]]);
    }
    let key = change(before.rules.grouping_key(), after.rules.grouping_key());
    // The table does not show every key that these two flags can change.
    let keys =
        trial.changes().into_iter().filter(|_| !edit.keys.is_empty() || !edit.remove.is_empty());
    let keys: String =
        keys.map(|(key, values)| paint(PLAIN, &format!("{key}: {values}")) + "\n").collect();
    format!("{}, grouped by {}\n{}{keys}", paint(BOLD, app), paint(PLAIN, &key), table.render())
}

fn cells(app: &AppRoutes, version: &VersionRoutes) -> [String; 4] {
    let weight = version.weight().to_string();
    [
        weight,
        percent(version.part),
        version.rules.groups_in_brief(),
        app.state_of(version).to_string(),
    ]
}

pub(super) fn parse_weight(text: &str) -> Result<(String, String), &'static str> {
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

fn parse_key(text: &str) -> Result<(String, String), &'static str> {
    let pair = parse_groups(text).map(|(name, value)| (name.trim_matches('/').to_owned(), value));
    pair.map_err(|_| "expected NAME=VALUE, such as fallback=v1")
}
