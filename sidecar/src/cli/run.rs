//! `serin run`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use serin_consul::AgentConfig;
use tokio::sync::watch;

use super::listen;
use super::rollout::WebhookArgs;
use super::source::{self, Started};
use crate::admin::{Admin, Phase};
use crate::feed::{self, Feed};
use crate::fleet::Fleet;
use crate::net;
use crate::open_files;
use crate::publish::{Voice, publish};
use crate::rollout::{self, Desk};
use crate::signals::Signals;

pub(super) const EXAMPLES: &str = "\
Examples:
  serin run                                      Follow the Consul agent on this machine
  serin run --join consul.example.com            Join the cluster, with no agent
  serin run --file routes.json --proxy :8080     Serve traffic, with no Consul";

/// A stop must not hang on a Consul that does not answer.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    listen: listen::Args,

    /// Keep no report in Consul. `serin set --wait` then does not wait for this sidecar
    #[arg(long)]
    no_report: bool,

    /// Run the rollouts that are started with --detach. Its token must be able to write routing keys
    #[arg(long, conflicts_with = "file")]
    controller: bool,

    #[command(flatten)]
    webhook: WebhookArgs,

    #[command(flatten)]
    source: source::Args,

    /// How long an app keeps failing instances when it has no others; 0 turns holds off
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = humantime::parse_duration, help_heading = "Routing")]
    hold_timeout: Duration,

    #[cfg(feature = "proxy")]
    #[command(flatten)]
    proxy: super::proxy::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    // Each worker of each proxy keeps connections to the feed, and each watch may have one.
    open_files::raise_limit();
    let feed = Arc::new(Feed::new());
    #[cfg(feature = "proxy")]
    if args.proxy.stands_alone() {
        let proxy = args.proxy.start(feed).await?;
        tracing::info!(signal = signals.stop().await.name(), "stopping");
        finish(drain(proxy), signals).await;
        return Ok(());
    }

    let source = args.source.check()?;
    let webhook = if args.controller { args.webhook.open()? } else { None };
    let (feed_listener, admin_listener) = args.listen.bind().await?;
    let name = source
        .node_name()
        .unwrap_or_else(|| format!("{}/{}", AgentConfig::host_name(), feed_listener.address()));
    let Started { pipeline, saved, store, membership } = source.start(args.hold_timeout).await?;
    let saved = saved.map(Arc::new);
    let apps = pipeline.options().app_globs();
    let fleet = store.map(|store| {
        Arc::new(
            Fleet::new(store, name, apps, feed.clone(), pipeline.control())
                .controlling(args.controller),
        )
    });
    let admin = Admin::new(feed.clone(), &pipeline, fleet.clone(), saved.clone());
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, feed = %feed_listener.address(), admin = %admin_listener.address(), "started");

    let (set_phase, phase) = watch::channel(Phase::Starting);
    let duties = async {
        let Some(fleet) = &fleet else { return };
        let report = async {
            if args.no_report {
                return fleet.keep_silent();
            }
            tokio::join!(fleet.report(), rollout::testify(fleet, &feed));
        };
        let desk = Desk { store: fleet.store().clone(), webhook };
        let control = OptionFuture::from(args.controller.then(|| rollout::adopt(&desk)));
        let mut phase = phase.clone();
        tokio::select! {
            _ = async { tokio::join!(report, control, fleet.obey(), admin.follow_rollouts()) } => {}
            _ = phase.wait_for(|phase| *phase == Phase::Draining) => {}
        }
    };
    let life = async {
        #[cfg(feature = "proxy")]
        let (proxy, early) = tokio::select! {
            proxy = args.proxy.start(feed.clone()) => match (proxy, &membership) {
                // Otherwise a mistyped flag would leave a failed node in the catalog.
                (Err(error), Some((gossip, _))) => {
                    finish(gossip.leave(), signals).await;
                    return Err(error);
                }
                (proxy, _) => (proxy?, None),
            },
            signal = signals.stop() => (None, Some(signal)),
        };
        #[cfg(feature = "proxy")]
        if let Some(reader) = proxy.as_ref().and_then(|proxy| proxy.filter_metrics.clone()) {
            admin.filter_metrics.get_or_init(|| reader);
        }
        #[cfg(not(feature = "proxy"))]
        let early = None;
        set_phase.send_replace(Phase::Serving);

        let signal = match early {
            Some(signal) => signal,
            None => signals.stop().await,
        };
        set_phase.send_replace(Phase::Draining);
        tracing::info!(signal = signal.name(), "stopping; proxies keep their last routes");
        let stop = async {
            OptionFuture::from(saved.as_ref().map(|saved| saved.save(&feed))).await;
            let farewell = OptionFuture::from(fleet.as_ref().map(|fleet| fleet.leave()));
            let _ = tokio::time::timeout(FAREWELL_TIMEOUT, farewell).await;
            if let Some((gossip, leaving)) = &membership {
                leaving.obey(signal, gossip).await;
            }
        };
        #[cfg(feature = "proxy")]
        let stop = futures_util::future::join(stop, drain(proxy));
        finish(stop, signals).await;
        Ok(())
    };
    let chores = async {
        let save = OptionFuture::from(saved.as_ref().map(|saved| saved.follow(&feed)));
        tokio::join!(save, duties);
        std::future::pending::<Infallible>().await
    };
    let (for_filters, history, phase) = (feed.clone(), admin.history.clone(), phase.clone());
    let for_people = admin.clone();
    tokio::select! {
        never = publish(pipeline, feed.clone(), history, Voice::Aloud) => match never {},
        never = net::serve(feed_listener, move |request, connection| feed::handle(for_filters.clone(), request, connection)) => match never {},
        never = net::serve(admin_listener, move |request, _| for_people.clone().handle(request, *phase.borrow())) => match never {},
        never = chores => match never {},
        outcome = life => outcome,
    }
}

/// Does the last work, unless another signal cuts it short.
async fn finish(work: impl Future, mut signals: Signals) {
    tokio::select! {
        _ = work => {}
        signal = signals.stop() => tracing::warn!(signal = signal.name(), "stopping at once"),
    }
}

#[cfg(feature = "proxy")]
async fn drain(proxy: Option<crate::proxy::Running>) {
    let Some(proxy) = proxy else { return };
    tracing::info!("draining the proxy's connections");
    proxy.drain().await;
}
