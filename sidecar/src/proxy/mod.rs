//! The built-in proxy is a reverse proxy on hyper. It is steered by the same filter as Envoy.
//!
//! Each `worker` is a thread with its own filter instances and upstream connections. `client`
//! serves a connection, and `exchange` takes each request through `filter` to `upstream` and back.

mod accept;
mod access_log;
mod body;
mod client;
mod deadline_timer;
mod edits;
mod exchange;
mod filter;
mod forwarding;
mod head;
mod mirror;
mod reply;
mod request_info;
mod settings;
mod tls;
mod upstream;
mod worker;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use tokio::sync::{mpsc, watch};

use crate::feed::Feed;
use crate::stats::Stats;
pub(crate) use accept::CannotListen;
use accept::{Acceptor, Inbox};
use access_log::AccessLog;
use filter::{CallTarget, LoadedFilter};
pub(crate) use settings::{Limits, RemoteFeed, Settings, UpstreamTls, UserFilter};
use worker::Shared;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Represents a running proxy. Dropping it starts a drain, but does not wait for it.
pub(crate) struct Running {
    address: SocketAddr,
    draining: watch::Sender<bool>,
    /// Each of the proxy's threads holds a sender until it ends.
    threads: mpsc::Receiver<()>,
    limits: Limits,
    pub(crate) filter_metrics: Option<serin_host::MetricReader>,
}

/// Starts a proxy that follows a feed in this process. It needs a runtime, and blocks while the
/// filters compile.
pub(crate) fn start(settings: Settings, feed: Arc<Feed>) -> anyhow::Result<Running> {
    launch(settings, CallTarget::Feed(feed.clone()), None, feed.stats.clone())
}

/// Starts a proxy as [`start`] does, but follows the feed of another process.
pub(crate) fn start_following(
    settings: Settings,
    feed: RemoteFeed,
    stats: Arc<Stats>,
) -> anyhow::Result<Running> {
    let tls = feed.tls.as_ref().map(|(config, _)| tls::Connector::new(config));
    launch(settings, CallTarget::Remote(Arc::new(feed)), tls, stats)
}

fn launch(
    settings: Settings,
    feed: CallTarget,
    feed_tls: Option<tls::Connector>,
    stats: Arc<Stats>,
) -> anyhow::Result<Running> {
    let (alive, threads) = mpsc::channel(1);
    let (draining, drain_signal) = watch::channel(false);
    let log = settings.access_log.as_deref().map(|path| AccessLog::open(path, alive.clone()));
    let shared = Arc::new(Shared {
        access_log: log.transpose()?,
        tls: settings.tls.as_ref().map(tls::acceptor).transpose()?,
        upstream_tls: tls::Connector::to_instances(&settings.upstream_tls)?,
        always_tls: settings.upstream_tls.always,
        feed_tls,
        stats,
        user_filter: settings.filter.as_ref().map(LoadedFilter::user).transpose()?,
        routing_filter: LoadedFilter::routing(settings.routing_filter.as_deref(), feed)?,
        trusted_proxies: settings.trusted_proxies,
        limits: settings.limits,
    });

    let (outboxes, inboxes): (_, Vec<Inbox>) =
        (0..settings.workers.get()).map(|_| mpsc::unbounded_channel()).unzip();
    let acceptor = Acceptor::bind(settings.listen, &settings.limits, outboxes, drain_signal)?;
    let address = acceptor.address();
    let mut acceptor = Some(acceptor);
    for inbox in inboxes {
        worker::spawn(shared.clone(), inbox, acceptor.take(), alive.clone())
            .context("cannot start the proxy")?;
    }
    let filter_metrics = shared.user_filter.as_ref().map(LoadedFilter::metrics);
    Ok(Running { address, draining, threads, limits: settings.limits, filter_metrics })
}

impl Running {
    /// Returns the listening address. If port 0 was asked for, this has the port that was assigned.
    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Goes on serving for the drain's delay, so that a load balancer can take this proxy out.
    /// Then stops listening, and lets requests finish for as long as the drain may take.
    pub(crate) async fn drain(mut self) {
        if !self.limits.drain_delay.is_zero() {
            let delay = humantime::format_duration(self.limits.drain_delay);
            tracing::info!(%delay, "the proxy goes on serving until --drain-delay has passed");
            tokio::time::sleep(self.limits.drain_delay).await;
        }
        self.draining.send_replace(true);
        // The workers enforce the drain timeout themselves. This limit is for an access log whose
        // reader has stalled.
        let limit = self.limits.drain_timeout + client::GRACE;
        let _ = tokio::time::timeout(limit, self.threads.recv()).await;
    }
}
