//! The `serin release` command.

use std::time::Duration;

use anyhow::{Context, bail};
use tokio::time::{Instant, sleep};

use super::target::Target;
use super::{follow, settings, target};
use crate::cli::terminal::{GOOD, PLAIN, paint};
use crate::cli::{parse_name, print, warn};
use crate::control::rollout::{Attempt, Ending, Error, Instruction, Phase, Plan, Rollout};
use crate::daemon::Signals;

pub(in crate::cli) const EXAMPLES: &str = "\
Examples:
  serin release web v2                            Exit 0 once v2 has all traffic, 3 on a rollback, 4 if undecided
  serin release web canary --steps 5,25,100       Release the instances that Nomad has tagged as canaries
  serin release web v2 --reason \"$COMMIT_TITLE\"";

const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The meta `version`, a tag or the ID of the new instances
    #[arg(value_parser = parse_name, index = 2)]
    version: String,

    /// How many versions with no traffic, groups or instances keep their keys [default: 2]
    #[arg(long = "keep", value_name = "COUNT", hide_env = true)]
    kept_versions: Option<usize>,

    #[command(flatten)]
    settings: settings::Args,

    #[command(flatten)]
    target: target::Args,
}

/// The endings of a release that have exit codes of their own.
#[derive(Debug, thiserror::Error)]
pub(in crate::cli) enum NotReleased {
    #[error("{0:?} was rolled back and is disabled; `serin set --enable` lets it be tried again")]
    RolledBack(String),
    #[error("the release of {0:?} was stopped, and the earlier weights are back")]
    Cancelled(String),
    #[error("{0:?} is undecided at its deadline; the earlier weights hold, and it is not disabled")]
    Undecided(String),
}

impl NotReleased {
    pub(super) fn of(rollout: &Rollout) -> Option<Self> {
        let ending = match rollout.ending {
            Some(Ending::Undecided) => Self::Undecided,
            Some(Ending::Cancelled) => Self::Cancelled,
            _ => Self::RolledBack,
        };
        (rollout.phase == Phase::RolledBack).then(|| ending(rollout.version.clone()))
    }
}

pub(in crate::cli) async fn run(args: Args) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    args.target
        .with(async |target| {
            let mut plan =
                Plan { is_release: true, ..target.plan(args.version, args.settings).await };
            plan.settings.keep = args.kept_versions;
            let begun = begin(target, &plan, &mut signals).await;
            let Some(rollout) = begun.with_context(|| {
                format!("cannot release {:?} of {:?}", plan.version, target.app)
            })?
            else {
                print(
                    &(paint(
                        GOOD,
                        &format!("{} {} has all traffic already.", target.app, plan.version),
                    ) + "\n"),
                )?;
                return target.until_live(Phase::Promoted).await;
            };
            target.tell_of_unjudged().await;
            let rollout = if rollout.phase.is_over() || plan.detached {
                print(&follow::line(&rollout, rollout.events.last()))?;
                rollout
            } else {
                match signals.unless(follow::to_the_end(&target.controller)).await {
                    Some(outcome) => outcome?,
                    None => cancel(target).await?,
                }
            };
            if !rollout.phase.is_over() {
                return target.warn_if_uncontrolled(&rollout).await;
            }
            finish(target, &rollout).await
        })
        .await
}

/// Waits until the release can begin. Returns `None` if the version has all traffic already.
async fn begin(
    target: &Target,
    plan: &Plan,
    signals: &mut Signals,
) -> anyhow::Result<Option<Rollout>> {
    let (started, mut told) = (Instant::now(), String::new());
    loop {
        // A signal never interrupts an attempt, which may be writing the first step.
        let waiting_for = match target.controller.try_release(plan).await? {
            Attempt::Begun(rollout) => return Ok(Some(*rollout)),
            Attempt::Live => return Ok(None),
            Attempt::RolledBack => bail!(NotReleased::RolledBack(plan.version.clone())),
            // The scheduler may not have registered the first instance yet.
            Attempt::Unknown(cause) if started.elapsed() < target.timeout => {
                format!("a first instance: {cause}")
            }
            Attempt::Unknown(cause) => {
                bail!("{cause}; --timeout waits longer for a first instance")
            }
            Attempt::Waiting(_, Some(deadline)) if started.elapsed() >= deadline => {
                bail!(NotReleased::Undecided(plan.version.clone()))
            }
            Attempt::Waiting(cause, _) => cause,
        };
        if waiting_for != told {
            print(&format!("  {}\n", paint(PLAIN, &format!("waiting for {waiting_for}"))))?;
            told = waiting_for;
        }
        if signals.unless(sleep(LOOK_EVERY)).await.is_none() {
            bail!("stopped before anything was written");
        }
    }
}

/// Rolls the release back, unless another controller will judge it.
async fn cancel(target: &Target) -> anyhow::Result<Rollout> {
    let _ = print("\n");
    let failed = "stopped, but the weights may be as they were; run `serin rollback`";
    if target.controller.hand_over().await.context(failed)? {
        bail!("stopped; another controller carries the release on, and `serin rollback` ends it");
    }
    match target.rollouts.apply(&target.app, Instruction::Cancel).await {
        Ok(rollout) => {
            let _ = print(&follow::line(&rollout, rollout.events.last()));
            Ok(rollout)
        }
        Err(Error::Over(_)) => Ok(follow::to_the_end(&target.controller).await?),
        Err(error) => Err(error).context(failed),
    }
}

async fn finish(target: &Target, rollout: &Rollout) -> anyhow::Result<()> {
    // The next release must not wait for this one's lock.
    target.controller.leave().await;
    let live = target.until_live(rollout.phase).await;
    if let Some(ending) = NotReleased::of(rollout) {
        live.unwrap_or_else(|error| warn(&format!("{error:#}")));
        bail!(ending);
    }
    let routes = target.rollouts.kv.read_app(&target.app, target.allow_warning).await?.now();
    for older in routes
        .versions()
        .filter(|it| it.share.up && it.part == 0.0 && !it.rules.written_groups.is_empty())
    {
        warn(&format!(
            "groups keep these users on {:?}: {}",
            older.id,
            older.rules.groups_in_brief()
        ));
    }
    for older in routes.versions().filter(|it| it.share.up && it.part == 0.0) {
        for (key, requests) in older.rules.beside_weights() {
            warn(&format!("its {} keeps these on {:?}: {requests}", key.name(), older.id));
        }
    }
    live
}
