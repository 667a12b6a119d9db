//! Keeps a member's services in Consul: those of the agent's files, and those of `--register`.

use std::convert::Infallible;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serin_consul::{CheckStatus, Client, Gossip, LocalNode, Registrar};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::Daemon;
use crate::admin::{Node, Phase};

const LOOK_AT_PROXY_EVERY: Duration = Duration::from_millis(250);

/// A shutdown must not hang if Consul does not answer.
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(2);

/// The proxy beside the sidecar, as a service in Consul.
#[derive(Clone)]
pub(crate) struct ProxyService {
    name: String,
    port: u16,
}

impl FromStr for ProxyService {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let service = text.trim().rsplit_once(':').and_then(|(name, port)| {
            let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
            let port = port.parse().ok().filter(|port| *port > 0)?;
            (is_plain && (1..=128).contains(&name.len()))
                .then(|| Self { name: name.to_owned(), port })
        });
        service.ok_or("expected a service's name and the proxy's port, such as edge:8080")
    }
}

/// Says where a member's services come from.
#[derive(Clone)]
pub(crate) struct ServiceSources {
    pub(crate) agent_files: Vec<PathBuf>,
    /// If true, only the tokens in the files are used.
    pub(crate) ignores_services: bool,
    pub(crate) proxies: Vec<ProxyService>,
}

pub(crate) struct RegistrationConfig {
    pub(crate) sources: ServiceSources,
    pub(crate) node: LocalNode,
    /// Whether the member has the agent's name, and so what the agent left in the catalog.
    pub(crate) replaces_agent: bool,
}

pub(super) struct Registration {
    sources: ServiceSources,
    pub(super) node: Arc<Node>,
    consul: (Client, Gossip),
}

impl ServiceSources {
    pub(crate) fn load(&self) -> anyhow::Result<LocalNode> {
        let load = if self.ignores_services { LocalNode::load_tokens } else { LocalNode::load };
        let mut node = load(&self.agent_files)?;
        for ProxyService { name, port } in &self.proxies {
            node.add_own_service(name, *port).context("invalid value for --register")?;
        }
        Ok(node)
    }
}

impl RegistrationConfig {
    pub(super) fn start(self, client: Client, gossip: Gossip) -> Registration {
        let registration =
            Registration { sources: self.sources, node: Arc::default(), consul: (client, gossip) };
        registration.take(self.node, self.replaces_agent);
        registration
    }
}

impl Registration {
    /// A member with no services of its own starts no registrar, unless it must clear an agent's.
    fn take(&self, node: LocalNode, must_clear: bool) {
        match self.node.registrar.get() {
            Some(registrar) => registrar.replace(node),
            None if node.is_empty() && !must_clear => {}
            None => {
                let (client, gossip) = self.consul.clone();
                self.node.registrar.get_or_init(|| Registrar::start(client, gossip, node));
            }
        }
    }

    /// Reads the files again at each SIGHUP, and reports the proxy's health.
    pub(super) async fn follow(&self, daemon: &Daemon) -> Infallible {
        tokio::join!(self.follow_hang_ups(daemon), self.follow_proxy(daemon));
        std::future::pending().await
    }

    async fn follow_hang_ups(&self, daemon: &Daemon) {
        let Ok(mut hang_ups) = signal(SignalKind::hangup()) else { return };
        while !self.sources.agent_files.is_empty() && hang_ups.recv().await.is_some() {
            let sources = self.sources.clone();
            let loaded = tokio::task::spawn_blocking(move || sources.load()).await;
            let failure = match loaded.map_err(anyhow::Error::from).flatten() {
                // Nothing may be registered again once the sidecar has begun to stop.
                _ if *daemon.phase.borrow() == Phase::Draining => return,
                Ok(node) => {
                    self.take(node, false);
                    tracing::info!("read the agent's services and checks again");
                    None
                }
                Err(error) => {
                    let failure = format!("the last good services and checks stay: {error:#}");
                    tracing::error!("{failure}");
                    Some(failure)
                }
            };
            *crate::util::lock(&self.node.reload_failure) = failure;
        }
    }

    async fn follow_proxy(&self, daemon: &Daemon) {
        while let Some(registrar) =
            self.node.registrar.get().filter(|_| !self.sources.proxies.is_empty())
        {
            if *daemon.phase.borrow() == Phase::Serving && daemon.feed.has_worker_with_a_map() {
                registrar.set_own_health(CheckStatus::Passing, "a worker of the proxy has a map");
            } else {
                registrar.set_own_health(CheckStatus::Critical, "no worker of the proxy has a map");
            }
            sleep(LOOK_AT_PROXY_EVERY).await;
        }
    }

    /// Withdraws the proxy's service, and writes nothing more.
    pub(super) async fn stop(&self) {
        if let Some(registrar) = self.node.registrar.get()
            && timeout(WITHDRAW_TIMEOUT, registrar.stop()).await.is_err()
        {
            tracing::warn!("Consul did not answer, so the proxy's service may still be registered");
        }
    }
}
