//! Opens the source of routes, and starts the pipeline on it.

use serin_consul::{Client, Gossip, RpcConfig};
use serin_routing::compile::Compiler;

use super::{LeavePolicy, SourceConfig, SourceKind, UsageError};
use crate::control::KvLayout;
use crate::pipeline::dns::Resolver;
use crate::pipeline::saved::Saved;
use crate::pipeline::{Pipeline, Source};

pub(super) struct Started {
    pub(super) pipeline: Pipeline,
    pub(super) saved: Option<Saved>,
    /// The sidecar's own keys in Consul, or `None` if it cannot keep any, as with a file source.
    pub(super) store: Option<KvLayout>,
    pub(super) membership: Option<(Gossip, LeavePolicy)>,
}

impl SourceConfig {
    /// Returns the sidecar's name in the gossip pool, if it joins one.
    pub(super) fn node_name(&self) -> Option<String> {
        match &self.kind {
            SourceKind::Plain(_) => None,
            SourceKind::Member(member) => Some(member.gossip.node_name.clone()),
        }
    }

    /// Starts from the saved routes, if there are any. A member begins to join its cluster.
    pub(super) async fn start(self) -> anyhow::Result<Started> {
        let data_dir = match &self.kind {
            SourceKind::Plain(_) => &self.data_dir,
            SourceKind::Member(member) => &member.gossip.data_dir,
        };
        let saved = data_dir.as_ref().map(|folder| Saved::new(folder, &self.options.prefix));
        let mut compiler = Compiler::new(self.options);
        if let Some(routes) = saved.as_ref().and_then(Saved::load) {
            compiler.restore(&routes);
        }
        let (source, membership) = match self.kind {
            SourceKind::Plain(source) => (source, None),
            SourceKind::Member(member) => {
                let gossip = Gossip::start(member.gossip).await?;
                let source = member_source(member.rpc, gossip.clone())?;
                member.leaving.announce();
                (source, Some((gossip, member.leaving)))
            }
        };
        // An overlap is only a warning, since a sidecar with `--prefix serin/` must keep working.
        let apart =
            self.prefixes.check().inspect_err(|clash| tracing::warn!("not reporting: {clash}"));
        let client = source.client().filter(|_| apart.is_ok());
        let store = client.map(|client| KvLayout::new(client.clone(), self.prefixes));
        Ok(Started { pipeline: watch(compiler, source, self.resolver), saved, store, membership })
    }

    /// Starts a pipeline that joins no cluster and writes nothing, as `serin plan` needs.
    pub(crate) async fn start_read_only(self) -> anyhow::Result<Pipeline> {
        let source = match self.kind {
            SourceKind::Plain(source) => source,
            SourceKind::Member(member) => {
                member_source(member.rpc, Gossip::peek(member.gossip).await?)?
            }
        };
        Ok(watch(Compiler::new(self.options), source, self.resolver))
    }
}

fn watch(compiler: Compiler, source: Source, resolver: Resolver) -> Pipeline {
    tracing::debug!(?source, prefix = compiler.options().prefix, "watching");
    Pipeline::start(compiler, source, resolver)
}

fn member_source(rpc: RpcConfig, gossip: Gossip) -> Result<Source, UsageError> {
    let client =
        Client::rpc(rpc, gossip.servers()).map_err(|error| UsageError(error.to_string()))?;
    Ok(Source::Member(client, gossip))
}
