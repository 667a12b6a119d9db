//! The settings of the commands that write to Consul.

use std::path::PathBuf;

use super::source::{self, PrefixArgs};
use super::{UsageError, member};
use crate::control::{KvLayout, Prefixes};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Consul")]
pub(super) struct Args {
    /// Consul's HTTP API [default: CONSUL_HTTP_ADDR, then 127.0.0.1:8500]
    #[arg(long, value_name = "URL", conflicts_with = "gossip")]
    consul_addr: Option<String>,

    #[command(flatten)]
    prefixes: PrefixArgs,

    /// Count an instance as healthy while a check warns, as sidecars with this flag do
    #[arg(long)]
    pub(super) allow_warning: bool,

    /// With --join or --consul-config, the folder in which this machine's sidecar keeps its gossip keys
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    #[command(flatten)]
    member: member::Args,
}

impl Args {
    /// With gossip flags, this only finds the servers and calls their RPC port. It never joins.
    pub(super) async fn open(self) -> anyhow::Result<KvLayout> {
        let prefixes = Prefixes::from(self.prefixes);
        prefixes.check().map_err(|overlap| UsageError(overlap.to_string()))?;
        if !self.member.is_chosen() {
            let client = source::consul(self.consul_addr.as_deref(), std::convert::identity)?;
            return Ok(KvLayout::new(client, prefixes));
        }
        if self.member.names_servers() {
            return self.member.servers().map_err(UsageError::from)?.open_store(prefixes).await;
        }
        let member =
            self.member.for_a_command().settings(self.data_dir).map_err(UsageError::from)?;
        member.open_store(prefixes).await
    }
}
