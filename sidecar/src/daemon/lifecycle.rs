//! The lifecycle of a sidecar, from startup to shutdown.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use serin_consul::AgentConfig;
use serin_routing::compile::Options;

use super::registration::Registration;
use super::source::Started;
use super::{Config, Daemon, Signals};
use crate::admin::Phase;
use crate::control::fleet::Fleet;
use crate::control::history::Author;
use crate::control::rollout::{self, RolloutStore, Webhook};
use crate::feed::Feed;
use crate::pipeline::ChangeLog;
use crate::util::open_files;

/// The limit on leaving the fleet, so that shutdown does not hang if Consul does not answer.
const LEAVE_FLEET_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the sidecar until a signal stops it. The caller creates `signals` first, so that none is
/// missed.
pub(crate) async fn run(config: Config, mut signals: Signals) -> anyhow::Result<()> {
    // Each worker of each proxy keeps connections to the feed, and each watch may have one.
    open_files::raise_limit();
    let name = config.source.node_name();
    let name =
        name.unwrap_or_else(|| format!("{}/{}", AgentConfig::host_name(), config.feed.address()));
    let Started { pipeline, saved, overrides, store, membership, registration } =
        config.source.start(config.fleet_secrets).await?;
    let (feed, saved) = (Arc::new(Feed::new().within(config.domains)), saved.map(Arc::new));
    let (options, source) = (pipeline.options().clone(), pipeline.source().clone());
    let fleet = store.map(|store| {
        let fleet = Fleet::new(store, name, &options, feed.clone(), pipeline.control());
        Arc::new(fleet.controlling(config.is_controller))
    });
    let daemon =
        Daemon::new(feed.clone(), &pipeline, fleet.clone(), saved.clone(), overrides.clone());
    registration.as_ref().inspect(|it| drop(daemon.admin.node.set(it.node.clone())));
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, feed = %config.feed.address(), admin = %config.admin.address(), "started");

    let background = async {
        let save = saved.as_ref().map(|saved| saved.follow(&feed));
        let take_part = fleet.as_ref().map(|fleet| {
            daemon.take_part_in(
                fleet,
                &options,
                config.reports,
                config.is_controller,
                config.webhook,
            )
        });
        let register = OptionFuture::from(registration.as_ref().map(|it| it.follow(&daemon)));
        tokio::join!(OptionFuture::from(save), OptionFuture::from(take_part), register);
        std::future::pending::<Infallible>().await
    };
    let until_stopped = async {
        #[cfg(feature = "proxy")]
        let (proxy, early) = tokio::select! {
            proxy = daemon.start_proxy(config.proxy) => match (proxy, &membership) {
                // Leave the cluster, or a mistyped flag would put a failed node in the catalog.
                (Err(error), Some((gossip, _))) => {
                    finish(gossip.leave(), signals).await;
                    return Err(error);
                }
                (proxy, _) => (proxy?, None),
            },
            signal = signals.stop() => (None, Some(signal)),
        };
        #[cfg(not(feature = "proxy"))]
        let early = None;
        daemon.enter(Phase::Serving);

        let signal = match early {
            Some(signal) => signal,
            None => signals.stop().await,
        };
        daemon.enter(Phase::Draining);
        tracing::info!(signal = signal.name(), "stopping; proxies keep their last routes");
        let stop = async {
            OptionFuture::from(saved.as_ref().map(|saved| saved.save(&feed))).await;
            let leave_fleet = OptionFuture::from(fleet.as_ref().map(|fleet| fleet.leave()));
            let _ = tokio::time::timeout(LEAVE_FLEET_TIMEOUT, leave_fleet).await;
            if let Some((gossip, leaving)) = &membership {
                leaving.leave_if_set(signal, gossip).await;
            }
        };
        #[cfg(feature = "proxy")]
        let stop = futures_util::future::join(stop, super::built_in::drain(proxy));
        // Clients must learn that the proxy is going before it stops accepting them.
        let withdraw = OptionFuture::from(registration.as_ref().map(Registration::stop));
        finish(withdraw.then(|_| stop), signals).await;
        Ok(())
    };
    let outcome = tokio::select! {
        never = daemon.publish(pipeline, ChangeLog::On) => match never {},
        never = daemon.serve_feed(config.feed) => match never {},
        never = daemon.serve_admin(config.admin) => match never {},
        never = overrides.share() => match never {},
        never = background => match never {},
        outcome = until_stopped => outcome,
    };
    source.log_out().await;
    outcome
}

impl Daemon {
    /// Does the sidecar's work in Consul, until it begins to drain.
    async fn take_part_in(
        &self,
        fleet: &Fleet,
        options: &Options,
        reports: bool,
        is_controller: bool,
        webhook: Option<Webhook>,
    ) {
        let report = async {
            if !reports {
                return fleet.keep_silent();
            }
            tokio::join!(fleet.report(), rollout::report_counts(fleet, &self.feed));
        };
        let author = Author {
            by: format!("controller {}", fleet.name()),
            reason: "releases is auto".to_owned(),
        };
        let rollouts = RolloutStore { kv: fleet.store().clone(), webhook, author };
        let control = OptionFuture::from(is_controller.then_some(async {
            tokio::join!(
                rollout::run_detached(&rollouts, fleet.pace()),
                rollout::release_new_versions(&rollouts, &self.feed, options, fleet.pace())
            )
        }));
        let count = OptionFuture::from((reports || is_controller).then(|| fleet.follow_size()));
        let mut phase = self.phase.subscribe();
        tokio::select! {
            _ = async { tokio::join!(report, control, count, fleet.follow_accept_requests(), self.admin.follow_rollouts()) } => {}
            _ = phase.wait_for(|phase| *phase == Phase::Draining) => {}
        }
    }
}

/// Runs the shutdown work, unless another signal interrupts it.
pub(super) async fn finish(work: impl Future, mut signals: Signals) {
    tokio::select! {
        _ = work => {}
        signal = signals.stop() => tracing::warn!(signal = signal.name(), "stopping at once"),
    }
}
