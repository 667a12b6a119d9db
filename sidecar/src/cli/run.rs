//! `serin run`.

use std::convert::Infallible;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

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
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Scripts written for a template renderer send this after every change.
    let _hang_up = signal(SignalKind::hangup())?;

    let pipeline = args.source.start()?;
    if let Some(folder) = &args.data_dir {
        create_data_dir(folder);
    }
    let (feed_listener, admin_listener) =
        (listen(&args.feed, "--feed").await?, listen(&args.admin, "--admin").await?);
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, feed = %feed_listener.address(), admin = %admin_listener.address(), "started");

    let feed = Arc::new(Feed::new());
    let (for_filters, for_admin) = (feed.clone(), feed.clone());
    let signal = tokio::select! {
        never = publish(pipeline, &feed) => match never {},
        never = net::serve(feed_listener, move |request, connection| feed::handle(for_filters.clone(), request, connection)) => match never {},
        never = net::serve(admin_listener, move |request, _| admin::handle(for_admin.clone(), request)) => match never {},
        _ = terminate.recv() => "SIGTERM",
        _ = interrupt.recv() => "SIGINT",
    };
    tracing::info!(signal, "stopping; proxies keep their last routes");
    Ok(())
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
