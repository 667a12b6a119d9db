//! The `serin rollout` command, and the two that build on it.

mod follow;
pub(super) mod listing;
pub(super) mod release;
pub(super) mod rollback;
mod settings;
mod target;

use anyhow::{Context, bail};

use super::{print, store};
use crate::control::rollout::{Instruction, Plan};
use crate::daemon::Signals;
use release::NotReleased;
use target::Target;
pub(super) use target::WebhookArgs;

pub(super) const EXAMPLES: &str = "\
Examples:
  serin rollout start web --to v2 --steps 1,5,25,100   Exit 0 on promotion, and 1 on rollback
  serin rollout start web --to v2 --detach             Leave it to sidecars with --controller
  serin rollout status web
  serin rollout abort web                              Go back now, and disable v2";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Step a version's weight up to 100 %, and roll back if it is worse than the others
    Start {
        /// The canary
        #[arg(long, value_name = "VERSION", value_parser = super::parse_name, hide_env = true)]
        to: String,
        #[command(flatten)]
        settings: Box<settings::Args>,
        #[command(flatten)]
        target: target::Args,
    },
    /// Show rollouts and their history
    Status {
        /// The app [default: every app]
        #[arg(value_parser = super::parse_app)]
        app: Option<String>,
        /// Print them as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        store: store::Args,
    },
    /// Stop stepping and judging, and leave the weights as they are
    Pause(target::Args),
    /// Begin the current step again, with its weights, and carry on
    Resume {
        #[command(flatten)]
        target: target::Args,
        /// Leave it to sidecars with --controller
        #[arg(long, hide_env = true)]
        detach: bool,
    },
    /// Let a rollout go on past its --approve-at
    Approve(target::Args),
    /// Give the version all traffic now, with no verdict
    Promote(target::Args),
    /// Restore the earlier weights and disable the version
    Abort(target::Args),
}

pub(super) async fn run(command: Command) -> anyhow::Result<()> {
    let (target, instruction) = match command {
        Command::Status { app, json, store } => {
            return listing::run(&store.open().await?, app, json).await;
        }
        Command::Start { to, settings, target } => {
            let start = async |target: &Target| {
                carry_out(Action::Start(&target.plan(to, *settings).await), target).await
            };
            return target.with(start).await;
        }
        Command::Pause(target) => (target, Instruction::Pause),
        Command::Resume { target, detach } => (target, Instruction::Resume { detach }),
        Command::Approve(target) => (target, Instruction::Approve),
        Command::Promote(target) => (target, Instruction::Promote),
        Command::Abort(target) => (target, Instruction::Abort),
    };
    target.with(async |target| carry_out(Action::Instruction(instruction), target).await).await
}

#[derive(Clone, Copy)]
enum Action<'a> {
    Start(&'a Plan),
    Instruction(Instruction),
}

async fn carry_out(action: Action<'_>, target: &Target) -> anyhow::Result<()> {
    let Target { app, rollouts, controller, .. } = target;
    let stays = match &action {
        Action::Start(plan) => !plan.detached,
        Action::Instruction(instruction) => *instruction == Instruction::Resume { detach: false },
    };
    if stays {
        controller.prepare().await.context("nothing was written")?;
    }
    let rollout = match action {
        Action::Start(plan) => rollouts
            .start(app, plan)
            .await
            .with_context(|| format!("cannot start a rollout of {app:?}"))?,
        Action::Instruction(instruction) => rollouts.apply(app, instruction).await?,
    };
    if matches!(action, Action::Start(_)) {
        target.tell_of_unjudged().await;
    }
    if !stays || rollout.detached {
        print(&match action {
            Action::Instruction(Instruction::Approve) => "The rollout is approved.\n".to_owned(),
            _ => follow::line(&rollout, rollout.events.last()),
        })?;
        if rollout.phase.is_over() {
            target.until_live(rollout.phase).await?;
        }
        return target.warn_if_uncontrolled(&rollout).await;
    }
    let Some(outcome) = Signals::new()?.unless(follow::to_the_end(controller)).await else {
        print("\n")?;
        bail!(
            "stopped; the weights stay as they are, and nothing judges them until `serin rollout resume`"
        )
    };
    let rollout = outcome?;
    target.until_live(rollout.phase).await?;
    // Only the text is kept, because this command exits 1 on every such ending.
    NotReleased::of(&rollout).map_or(Ok(()), |ending| bail!("{ending}"))
}
