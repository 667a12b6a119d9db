//! The app that a command changes, and the flags of every such command.

use std::time::Duration;

use anyhow::Context;

use crate::cli::{UsageError, author, parse_app, parse_wait_time, store, wait, warn};
use crate::control::rollout::{Controller, Phase, Plan, Rollout, RolloutStore, Webhook};

#[derive(clap::Args)]
#[group(skip)]
pub(in crate::cli) struct Args {
    /// The app
    #[arg(value_parser = parse_app, index = 1)]
    app: String,

    /// How long to wait for the fleet to apply the final weights
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_wait_time)]
    timeout: Duration,

    #[command(flatten)]
    webhook: WebhookArgs,

    #[command(flatten)]
    author: author::Args,

    #[command(flatten)]
    store: store::Args,
}

#[derive(clap::Args)]
#[group(skip)]
pub(in crate::cli) struct WebhookArgs {
    /// POST each step and verdict here, as JSON
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
}

pub(super) struct Target {
    pub(super) app: String,
    pub(super) timeout: Duration,
    pub(super) allow_warning: bool,
    pub(super) rollouts: RolloutStore,
    pub(super) controller: Controller,
}

impl WebhookArgs {
    pub(in crate::cli) fn open(&self) -> Result<Option<Webhook>, UsageError> {
        Ok(self.webhook.as_deref().map(Webhook::new).transpose()?)
    }
}

impl Args {
    /// Runs the command, and then gives up the lock and waits for the webhook, whatever happened.
    pub(super) async fn with(
        self,
        command: impl AsyncFnOnce(&Target) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let Self { app, timeout, webhook, author, store } = self;
        let (allow_warning, webhook) = (store.allow_warning, webhook.open()?);
        let rollouts = RolloutStore { kv: store.open().await?, webhook, author: author.into() };
        let controller = Controller::new(rollouts.clone(), app.clone());
        let target = Target { app, timeout, allow_warning, rollouts, controller };
        let outcome = command(&target).await;
        target.controller.leave().await;
        if let Some(webhook) = &target.rollouts.webhook {
            webhook.flush().await;
        }
        outcome
    }
}

impl Target {
    /// Says which requests a rollout neither moves nor judges. A failed read must not stop it.
    pub(super) async fn tell_of_unjudged(&self) {
        let Ok(keys) = self.rollouts.kv.read_app(&self.app, self.allow_warning).await else {
            return;
        };
        for version in keys.now().versions() {
            for (_, requests) in version.rules.beside_weights() {
                let id = version.id;
                warn(&format!(
                    "these go to {id:?} whatever the weights, and are not judged: {requests}"
                ));
            }
        }
    }

    pub(super) async fn plan(&self, version: String, settings: super::settings::Args) -> Plan {
        let (expose_tag, route_tags) = self.rollouts.kv.tags_read(&self.app).await;
        Plan {
            version,
            detached: settings.detach,
            settings: settings.into(),
            allow_warning: self.allow_warning,
            is_release: false,
            expose_tag,
            route_tags,
        }
    }

    /// Waits until every proxy has the app's keys as they are now.
    pub(super) async fn until_live(&self, phase: Phase) -> anyhow::Result<()> {
        // A rollback disables the canary, and that applies despite a bad key or a hold.
        wait::until_live(
            &self.rollouts.kv,
            &self.app,
            phase == Phase::RolledBack,
            None,
            self.timeout,
        )
        .await
        .with_context(|| format!("in Consul it is {phase}"))
    }

    pub(super) async fn warn_if_uncontrolled(&self, rollout: &Rollout) -> anyhow::Result<()> {
        if rollout.detached
            && rollout.phase == Phase::Running
            && !self.rollouts.kv.has_controller().await?
        {
            warn(
                "no sidecar with --controller reports, so nothing judges this rollout until one does",
            );
        }
        Ok(())
    }
}
