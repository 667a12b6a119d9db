//! `serin run`.

use std::convert::Infallible;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::source;
use crate::admin;
use crate::feed::{self, Feed};
use crate::net::{self, Address, Listener};
use crate::routes::log_changes;
use crate::watch::Pipeline;

pub(super) const DEFAULT_FEED: &str = "127.0.0.1:7460";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where filters fetch maps: IP:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_FEED, value_parser = Address::parse_local)]
    feed: Address,

    /// Where the admin API listens: IP:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7461", value_parser = Address::parse_local)]
    admin: Address,

    /// The folder for this sidecar's own files; it is created
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    #[command(flatten)]
    source: source::Args,

    #[cfg(feature = "proxy")]
    #[command(flatten)]
    proxy: super::proxy::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let feed = Arc::new(Feed::new());
    #[cfg(feature = "proxy")]
    if args.proxy.stands_alone() {
        let proxy = args.proxy.start(feed)?;
        tracing::info!(signal = signals.stop().await, "stopping");
        drain(proxy, signals).await;
        return Ok(());
    }

    let pipeline = args.source.start()?;
    if let Some(folder) = &args.data_dir {
        create_data_dir(folder);
    }
    let (feed_listener, admin_listener) =
        (listen(&args.feed, "--feed").await?, listen(&args.admin, "--admin").await?);
    #[cfg(feature = "proxy")]
    let proxy = args.proxy.start(feed.clone())?;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, feed = %feed_listener.address(), admin = %admin_listener.address(), "started");

    let stopping = Arc::new(AtomicBool::new(false));
    let stop = async {
        let signal = signals.stop().await;
        stopping.store(true, Ordering::Relaxed);
        tracing::info!(signal, "stopping; proxies keep their last routes");
        #[cfg(feature = "proxy")]
        drain(proxy, signals).await;
    };
    let (for_filters, for_admin, is_stopping) = (feed.clone(), feed.clone(), stopping.clone());
    tokio::select! {
        never = publish(pipeline, &feed) => match never {},
        never = net::serve(feed_listener, move |request, connection| feed::handle(for_filters.clone(), request, connection)) => match never {},
        never = net::serve(admin_listener, move |request, _| admin::handle(for_admin.clone(), request, is_stopping.load(Ordering::Relaxed))) => match never {},
        () = stop => Ok(()),
    }
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    /// Ignored: scripts written for a template renderer send it after every change.
    _hang_up: Signal,
}

impl Signals {
    fn new() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            _hang_up: signal(SignalKind::hangup())?,
        })
    }

    /// Waits for a signal to stop, and returns its name.
    async fn stop(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        }
    }
}

/// A second signal cuts the drain short.
#[cfg(feature = "proxy")]
async fn drain(proxy: Option<crate::proxy::Running>, mut signals: Signals) {
    let Some(proxy) = proxy else { return };
    tracing::info!("draining the proxy's connections");
    tokio::select! {
        () = proxy.drain() => {}
        signal = signals.stop() => tracing::warn!(signal, "stopping at once"),
    }
}

/// Routing matters more than the folder, so this does not fail.
fn create_data_dir(folder: &Path) {
    if let Err(error) = DirBuilder::new().recursive(true).mode(0o700).create(folder) {
        tracing::warn!(folder = %folder.display(), %error, "cannot create the data folder; running without one");
    }
}

async fn listen(address: &Address, flag: &str) -> anyhow::Result<Listener> {
    Listener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))
}

async fn publish(mut pipeline: Pipeline, feed: &Feed) -> Infallible {
    loop {
        let (outcome, previous) = (pipeline.next().await, feed.published());
        match outcome {
            Ok(routes) => {
                let published = feed.publish(routes);
                // Filters get the change before the log does.
                tokio::task::yield_now().await;
                log_changes(
                    previous.as_ref().map(|previous| &previous.routes),
                    &published.routes,
                    published.id.sequence,
                );
            }
            Err(trouble) if previous.is_some() => {
                tracing::warn!("{trouble}; keeping the last routes")
            }
            Err(trouble) => tracing::warn!("{trouble}; not ready until this works"),
        }
    }
}
