//! Starts and drains the built-in proxy.

use std::sync::Arc;

use super::lifecycle::finish;
use super::{Daemon, Signals, UsageError};
use crate::proxy::{self, CannotListen, Limits, RemoteFeed, Running, Settings};
use crate::util::open_files;

impl Daemon {
    pub(super) async fn start_proxy(
        &self,
        settings: Option<Settings>,
    ) -> anyhow::Result<Option<Running>> {
        let Some(settings) = settings else { return Ok(None) };
        let feed = self.feed.clone();
        let running = start(settings, |settings| proxy::start(settings, feed)).await?;
        if let Some(reader) = running.filter_metrics.clone() {
            self.admin.filter_metrics.get_or_init(|| reader);
        }
        Ok(Some(running))
    }
}

/// Runs a proxy that follows another sidecar's feed, until a signal stops it.
pub(crate) async fn run_proxy_alone(
    settings: Settings,
    feed: RemoteFeed,
    mut signals: Signals,
) -> anyhow::Result<()> {
    let running =
        start(settings, |settings| proxy::start_following(settings, feed, Arc::default())).await?;
    tracing::info!(signal = signals.stop().await.name(), "stopping");
    finish(drain(Some(running)), signals).await;
    Ok(())
}

/// Calls `launch` on another thread, so that other tasks run while the filters compile.
async fn start(
    settings: Settings,
    launch: impl FnOnce(Settings) -> anyhow::Result<Running> + Send + 'static,
) -> anyhow::Result<Running> {
    raise_file_limit(&settings.limits);
    let running = tokio::task::spawn_blocking(|| launch(settings)).await?.map_err(|error| {
        if error.is::<CannotListen>() { error } else { UsageError::from(error).into() }
    })?;
    tracing::info!(proxy = %running.address(), "the proxy is listening");
    Ok(running)
}

pub(super) async fn drain(proxy: Option<Running>) {
    let Some(proxy) = proxy else { return };
    tracing::info!("draining the proxy's connections");
    proxy.drain().await;
}

fn raise_file_limit(limits: &Limits) {
    let (limit, needed) = (open_files::raise_limit(), limits.files_needed());
    if limit < needed {
        tracing::warn!(
            "the process may open only {limit} files, and --max-connections {} needs {needed}, so \
             one app that hangs could stop the others; raise the hard limit (ulimit -Hn, or \
             LimitNOFILE in systemd) or lower --max-connections",
            limits.max_connections
        );
    }
}
