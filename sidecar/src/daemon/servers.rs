//! Reaches Consul's servers at given addresses, with no gossip.

use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use serin_consul::{Client, JoinTarget, RpcConfig, RpcOptions, Server};
use tokio::sync::watch;
use tokio::time::timeout;

use super::UsageError;

/// A server's address may change, as a pod's does, and nothing announces that.
const LOOK_UP_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct ServersConfig {
    pub(crate) targets: Vec<JoinTarget>,
    pub(crate) rpc: RpcConfig,
    pub(crate) rpc_options: RpcOptions,
}

impl ServersConfig {
    /// Returns at once. The client's calls wait until a lookup has found a server.
    pub(super) fn follow(self) -> Result<Client, UsageError> {
        self.client(Vec::new())
    }

    /// Fails if no server is found, as a command should.
    pub(super) async fn find(self) -> anyhow::Result<Client> {
        let servers = look_up(&self.targets).await?;
        Ok(self.client(servers)?)
    }

    fn client(self, first: Vec<Server>) -> Result<Client, UsageError> {
        let (sender, servers) = watch::channel(first);
        tokio::spawn(keep_looking_up(self.targets, sender));
        Client::rpc_with(self.rpc, self.rpc_options, servers)
            .map_err(|error| UsageError(error.to_string()))
    }
}

/// The last servers stay while no target can be looked up.
async fn keep_looking_up(targets: Vec<JoinTarget>, servers: watch::Sender<Vec<Server>>) {
    let mut has_failed = false;
    loop {
        let found = look_up(&targets).await;
        if let Err(error) = &found
            && !has_failed
        {
            tracing::warn!("{error:#}; trying again");
        }
        has_failed = found.is_err();
        if let Ok(found) = found {
            servers.send_if_modified(|old| std::mem::replace(old, found) != *old);
        }
        let pause = if has_failed { Duration::from_secs(2) } else { LOOK_UP_EVERY };
        if timeout(pause, servers.closed()).await.is_ok() {
            return;
        }
    }
}

/// One target that gives an address is enough.
async fn look_up(targets: &[JoinTarget]) -> anyhow::Result<Vec<Server>> {
    let (mut servers, mut failure) = (Vec::new(), Ok(()));
    for (target, found) in
        targets.iter().zip(join_all(targets.iter().map(JoinTarget::resolve)).await)
    {
        // Only gossip says whether a server offers TLS, so a CA means that TLS is used.
        let server = |address| Server { name: target.to_string(), address, offers_tls: true };
        match found {
            Ok(addresses) => servers.extend(addresses.into_iter().map(server)),
            Err(error) => {
                failure = Err(error).with_context(|| format!("cannot find the server {target}"))
            }
        }
    }
    if servers.is_empty() {
        failure?;
    }
    Ok(servers)
}
