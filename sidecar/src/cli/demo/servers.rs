//! The demo's servers: the backends, and the pipeline and proxy that `serin run` would start.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use hyper::StatusCode;
use serin_routing::compile::{Compiler, Options};
use serin_routing::rules::Weight;
use serin_verdict::Side;

use super::store::Store;
use super::{BAD_VERSION, VERSIONS};
use crate::admin::Phase;
use crate::control::overrides::SavedOverrides;
use crate::daemon::Daemon;
use crate::feed::Feed;
use crate::net::{self, Address, Listener};
use crate::pipeline::dns::Resolver;
use crate::pipeline::{ChangeLog, Pipeline};
use crate::proxy;

const FREE_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// The resolution of the times shown. The runtime's own timers count whole milliseconds.
const POLL_EVERY: Duration = Duration::from_micros(100);

const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Servers {
    app: String,
    daemon: Daemon,
    proxy: proxy::Running,
    workers: usize,
}

impl Servers {
    pub(super) fn start(store: &Store) -> anyhow::Result<Self> {
        let mut compiler =
            Compiler::new(Options { prefix: store.prefix.clone(), ..Options::default() });
        let overrides = SavedOverrides::load(None, &mut compiler);
        let pipeline = Pipeline::start(compiler, store.source(), Resolver::new(&[]));
        let overrides = overrides.start(pipeline.control(), None);
        let daemon = Daemon::new(Arc::new(Feed::new()), &pipeline, None, None, overrides);
        let settings = proxy::Settings::new(FREE_PORT);
        let workers = settings.workers.get();
        let proxy = proxy::start(settings, daemon.feed.clone())?;
        // The screen shows the changes, so the log does not.
        tokio::spawn(daemon.publish(pipeline, ChangeLog::Off));
        daemon.enter(Phase::Serving);
        Ok(Self { app: store.app.clone(), daemon, proxy, workers })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.proxy.address()
    }

    /// Waits until every worker of the proxy has confirmed a map with this weight for the canary.
    pub(super) async fn applied(&self, weight: u8) -> anyhow::Result<Instant> {
        let (feed, app, started) = (self.daemon.feed.clone(), self.app.clone(), Instant::now());
        let workers = self.workers;
        let wait = move || {
            while !is_live(&feed, &app, weight, workers) {
                ensure!(
                    started.elapsed() < TIMEOUT,
                    "the keys of {app} did not reach the proxy; with Consul, check that the token can read them"
                );
                thread::sleep(POLL_EVERY);
            }
            Ok(Instant::now())
        };
        tokio::task::spawn_blocking(wait).await?
    }

    /// Returns the proxy's counts for each version while the bad version is being judged.
    pub(super) fn samples(&self) -> BTreeMap<String, Side> {
        self.daemon.feed.rounds().remove(&self.app).unwrap_or_default().versions
    }

    pub(super) async fn drain(self) {
        self.proxy.drain().await;
    }
}

fn is_live(feed: &Feed, app: &str, percent: u8, workers: usize) -> bool {
    let weight = feed.published().and_then(|published| {
        published.routes.apps.get(app)?.rules.versions.get(VERSIONS[1])?.weight
    });
    if weight.map(Weight::as_f64) != Some(percent.into()) {
        return false;
    }
    feed.worker_statuses().iter().filter(|worker| worker.current).count() >= workers
}

/// Starts a server that answers with its version. The bad one fails a third of its requests.
pub(super) async fn backend(version: &'static str) -> anyhow::Result<SocketAddr> {
    let (listener, address) = listen().await?;
    tokio::spawn(net::serve(listener, move |_, _| async move {
        let fails = version == BAD_VERSION && fastrand::u8(..3) == 0;
        net::text(if fails { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK }, version)
    }));
    Ok(address)
}

pub(super) async fn admin(servers: &Servers) -> anyhow::Result<SocketAddr> {
    let (listener, address) = listen().await?;
    tokio::spawn(servers.daemon.serve_admin(listener));
    Ok(address)
}

async fn listen() -> anyhow::Result<(Listener, SocketAddr)> {
    let listener = Listener::bind(&Address::Tcp(FREE_PORT)).await;
    let listener = listener.context("cannot listen on loopback")?;
    let &Address::Tcp(address) = listener.address() else { anyhow::bail!("no port was given") };
    Ok((listener, address))
}
