//! `serin run`.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::listen;
use super::source::{self, Started};
use crate::admin::{Admin, Phase};
use crate::feed::{self, Feed};
use crate::net;
use crate::publish::publish;
use crate::routes::log_changes;
use crate::signals::Signals;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    listen: listen::Args,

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
    let feed = Arc::new(Feed::new());
    #[cfg(feature = "proxy")]
    if args.proxy.stands_alone() {
        let proxy = args.proxy.start(feed).await?;
        tracing::info!(signal = signals.stop().await.name(), "stopping");
        finish(drain(proxy), signals).await;
        return Ok(());
    }

    let source = args.source.check()?;
    let (feed_listener, admin_listener) = args.listen.bind().await?;
    let Started { pipeline, saved, membership } = source.start(args.hold_timeout).await?;
    let saved = saved.map(Arc::new);
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, feed = %feed_listener.address(), admin = %admin_listener.address(), "started");

    let (set_phase, phase) = watch::channel(Phase::Starting);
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
            if let Some(saved) = &saved {
                saved.save(&feed).await;
            }
            if let Some((gossip, leaving)) = &membership {
                leaving.obey(signal, gossip).await;
            }
        };
        #[cfg(feature = "proxy")]
        let stop = futures_util::future::join(stop, drain(proxy));
        finish(stop, signals).await;
        Ok(())
    };
    let save = async {
        match &saved {
            Some(saved) => saved.follow(&feed).await,
            None => std::future::pending().await,
        }
    };
    let (for_filters, admin) =
        (feed.clone(), Admin { feed: feed.clone(), control: pipeline.control() });
    tokio::select! {
        never = publish(pipeline, feed.clone(), log_changes) => match never {},
        never = net::serve(feed_listener, move |request, connection| feed::handle(for_filters.clone(), request, connection)) => match never {},
        never = net::serve(admin_listener, move |request, _| admin.clone().handle(request, *phase.borrow())) => match never {},
        never = save => match never {},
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
