//! Opens the source of routes, and starts the pipeline on it.

use std::sync::Arc;

use serin_consul::{Client, Gossip, RpcConfig, RpcOptions};
use serin_routing::compile::Compiler;

use super::registration::Registration;
use super::{LeavePolicy, MemberConfig, ServersConfig, SourceConfig, SourceKind, UsageError};
use crate::control::overrides::{Overrides, SavedOverrides, Scope, Sharing};
use crate::control::{KvLayout, Prefixes, SessionNode};
use crate::net::{Reloading, Tokens};
use crate::pipeline::dns::Resolver;
use crate::pipeline::saved::Saved;
use crate::pipeline::{Pipeline, Source};

pub(super) struct Started {
    pub(super) pipeline: Pipeline,
    pub(super) saved: Option<Saved>,
    pub(super) overrides: Arc<Overrides>,
    /// The sidecar's own keys in Consul, or `None` if it cannot keep any, as with a file source.
    pub(super) store: Option<KvLayout>,
    pub(super) membership: Option<(Gossip, LeavePolicy)>,
    pub(super) registration: Option<Registration>,
}

impl SourceConfig {
    /// Returns the sidecar's name in the gossip pool, if it joins one.
    pub(super) fn node_name(&self) -> Option<String> {
        match &self.kind {
            SourceKind::Plain(_) | SourceKind::Servers(_) => None,
            SourceKind::Member(member) => Some(member.gossip.node_name.clone()),
        }
    }

    /// Starts from the saved routes, if there are any. A member begins to join its cluster.
    pub(super) async fn start(
        self,
        fleet_secrets: Option<Reloading<Tokens>>,
    ) -> anyhow::Result<Started> {
        let data_dir = match &self.kind {
            SourceKind::Plain(_) | SourceKind::Servers(_) => &self.data_dir,
            SourceKind::Member(member) => &member.gossip.data_dir,
        };
        let saved = data_dir.as_ref().map(|folder| Saved::new(folder, &self.options.prefix));
        let mut compiler = Compiler::new(self.options);
        if let Some(routes) = saved.as_ref().and_then(Saved::load) {
            compiler.restore(&routes);
        }
        let overrides = SavedOverrides::load(data_dir.clone(), &mut compiler);
        let mut registration = None;
        let (source, membership, sharing) = match self.kind {
            SourceKind::Plain(source) => (source, None, None),
            SourceKind::Servers(servers) => (Source::Servers(servers.follow()?), None, None),
            SourceKind::Member(member) => {
                let (datacenter, prefix) =
                    (member.gossip.datacenter.clone(), self.prefixes.routing.clone());
                let gossip = Gossip::start_with(member.gossip, member.gossip_options).await?;
                let source = member_source(member.rpc, member.rpc_options, gossip.clone())?;
                let config = member.registration;
                registration =
                    source.client().map(|client| config.start(client.clone(), gossip.clone()));
                member.leaving.announce();
                let sharing = fleet_secrets
                    .map(|it| Sharing::new(gossip.clone(), it, Scope { datacenter, prefix }));
                (source, Some((gossip, member.leaving)), sharing)
            }
        };
        // An overlap is only a warning, since a sidecar with `--prefix serin/` must keep working.
        let apart =
            self.prefixes.check().inspect_err(|clash| tracing::warn!("not reporting: {clash}"));
        let client = source.client().filter(|_| apart.is_ok());
        let session_node = if matches!(source, Source::Servers(_)) {
            SessionNode::AnyServer
        } else {
            SessionNode::Own
        };
        let store = client.map(|client| KvLayout {
            client: client.clone(),
            prefixes: self.prefixes,
            session_node,
        });
        let pipeline = watch(compiler, source, self.resolver);
        let overrides = overrides.start(pipeline.control(), sharing);
        Ok(Started { pipeline, saved, overrides, store, membership, registration })
    }

    /// Starts a pipeline that joins no cluster and writes nothing, as `serin plan` needs.
    pub(crate) async fn start_read_only(self) -> anyhow::Result<Pipeline> {
        let source = match self.kind {
            SourceKind::Plain(source) => source,
            SourceKind::Servers(servers) => Source::Servers(servers.find().await?),
            SourceKind::Member(member) => member_source(
                member.rpc,
                member.rpc_options,
                Gossip::peek_with(member.gossip, member.gossip_options).await?,
            )?,
        };
        Ok(watch(Compiler::new(self.options), source, self.resolver))
    }
}

impl MemberConfig {
    /// Finds the servers without joining, for a command that writes where there is no HTTP API.
    pub(crate) async fn open_store(self, prefixes: Prefixes) -> anyhow::Result<KvLayout> {
        let servers = Gossip::peek_with(self.gossip, self.gossip_options).await?.servers();
        let names = servers.borrow().iter().map(|server| server.name.clone()).collect();
        let client = Client::rpc_with(self.rpc, self.rpc_options, servers)
            .map_err(|error| UsageError(error.to_string()))?;
        Ok(KvLayout { client, prefixes, session_node: SessionNode::AnyOf(names) })
    }
}

impl ServersConfig {
    pub(crate) async fn open_store(self, prefixes: Prefixes) -> anyhow::Result<KvLayout> {
        Ok(KvLayout { client: self.find().await?, prefixes, session_node: SessionNode::AnyServer })
    }
}

fn watch(compiler: Compiler, source: Source, resolver: Resolver) -> Pipeline {
    tracing::debug!(?source, prefix = compiler.options().prefix, "watching");
    Pipeline::start(compiler, source, resolver)
}

fn member_source(
    rpc: RpcConfig,
    options: RpcOptions,
    gossip: Gossip,
) -> Result<Source, UsageError> {
    let client = Client::rpc_with(rpc, options, gossip.servers())
        .map_err(|error| UsageError(error.to_string()))?;
    Ok(Source::Member(client, gossip))
}
