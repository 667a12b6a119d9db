//! The `serin rollout` command.

mod follow;
pub(super) mod listing;

use std::time::Duration;

use anyhow::Context;
use serin_verdict::Tolerances;

use super::{UsageError, print, store, warn};
use crate::control::rollout::{
    Controller, Instruction, Plan, Rollout, RolloutStore, Steps, Webhook,
};

pub(super) const EXAMPLES: &str = "\
Examples:
  serin rollout start web --to v2 --steps 1,5,25,100   Exit 0 on promotion, and 1 on rollback
  serin rollout start web --to v2 --detach             Leave it to sidecars with --controller
  serin rollout status web
  serin rollout abort web                              Go back now, and disable v2";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Step a version's weight up to 100 %, and roll back if it is worse than the others
    Start(Box<Start>),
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
    Pause(Target),
    /// Begin the current step again, with its weights, and carry on
    Resume {
        #[command(flatten)]
        target: Target,
        /// Leave it to sidecars with --controller
        #[arg(long, hide_env = true)]
        detach: bool,
    },
    /// Give the version all traffic now, with no verdict
    Promote(Target),
    /// Restore the earlier weights and disable the version
    Abort(Target),
}

#[derive(clap::Args)]
pub(super) struct Target {
    /// The app
    #[arg(value_parser = super::parse_app)]
    app: String,

    /// How long to wait for the fleet to apply the final weights
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = super::parse_wait_time)]
    timeout: Duration,

    #[command(flatten)]
    webhook: WebhookArgs,

    #[command(flatten)]
    store: store::Args,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct WebhookArgs {
    /// POST each step and verdict here, as JSON
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Start {
    /// The canary
    #[arg(long, value_name = "VERSION", value_parser = super::parse_name, hide_env = true)]
    to: String,

    /// Its percentages, up to 100 [default: as the app's scaleMode says]
    #[arg(long, value_name = "LIST")]
    steps: Option<Steps>,

    /// The least time for each step, from when the fleet has applied it
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = super::parse_wait_time)]
    step_time: Duration,

    /// The percentage points by which its errors may exceed the baseline's
    #[arg(long, value_name = "POINTS", default_value = "0.5", value_parser = parse_percentage)]
    error_tolerance: f64,

    /// The percentage by which it may be slower
    #[arg(long, value_name = "PERCENT", default_value = "25", value_parser = parse_percentage)]
    latency_tolerance: f64,

    /// The requests that the canary and the baseline each need in a step
    #[arg(long, value_name = "COUNT", default_value = "100")]
    min_requests: u64,

    /// Return at once, and leave it to sidecars with --controller
    #[arg(long, hide_env = true)]
    detach: bool,

    #[command(flatten)]
    target: Target,
}

impl WebhookArgs {
    pub(super) fn open(&self) -> Result<Option<Webhook>, UsageError> {
        Ok(self.webhook.as_deref().map(Webhook::new).transpose()?)
    }
}

pub(super) async fn run(command: Command) -> anyhow::Result<()> {
    let (target, action) = match command {
        Command::Status { app, json, store } => {
            return listing::run(&store.open()?, app, json).await;
        }
        Command::Start(start) => {
            let plan = start.plan();
            (start.target, Action::Start(plan))
        }
        Command::Pause(target) => (target, Action::Instruction(Instruction::Pause)),
        Command::Resume { target, detach } => {
            (target, Action::Instruction(Instruction::Resume { detach }))
        }
        Command::Promote(target) => (target, Action::Instruction(Instruction::Promote)),
        Command::Abort(target) => (target, Action::Instruction(Instruction::Abort)),
    };
    let rollouts = RolloutStore { kv: target.store.open()?, webhook: target.webhook.open()? };
    let controller = Controller::new(rollouts.clone(), target.app.clone());
    let outcome = carry_out(action, &target, &rollouts, &controller).await;
    controller.leave().await;
    if let Some(webhook) = &rollouts.webhook {
        webhook.flush().await;
    }
    outcome
}

enum Action {
    Start(Plan),
    Instruction(Instruction),
}

async fn carry_out(
    action: Action,
    target: &Target,
    rollouts: &RolloutStore,
    controller: &Controller,
) -> anyhow::Result<()> {
    let (app, store) = (&target.app, &rollouts.kv);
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
    if stays && !rollout.detached {
        return follow::to_the_end(controller, store, target.timeout).await;
    }
    print(&follow::line(&rollout, rollout.events.last()))?;
    if rollout.phase.is_over() {
        follow::until_live(store, &rollout, target.timeout).await?;
    } else if needs_controller(&rollout) && !store.has_controller().await? {
        warn("no sidecar with --controller reports, so nothing judges this rollout until one does");
    }
    Ok(())
}

fn needs_controller(rollout: &Rollout) -> bool {
    rollout.detached && rollout.phase == crate::control::rollout::Phase::Running
}

impl Start {
    fn plan(&self) -> Plan {
        let mut tolerances = Tolerances::default();
        (tolerances.errors, tolerances.latency) =
            (self.error_tolerance / 100.0, self.latency_tolerance / 100.0);
        tolerances.min_requests = self.min_requests;
        Plan {
            version: self.to.clone(),
            steps: self.steps.clone(),
            step_time: self.step_time,
            tolerances,
            allow_warning: self.target.store.allow_warning,
            detached: self.detach,
        }
    }
}

fn parse_percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    number
        .filter(|number| (0.0..=1e6).contains(number))
        .ok_or("expected a percentage, 0 or more, such as 0.5")
}
