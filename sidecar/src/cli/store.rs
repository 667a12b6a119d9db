//! The settings of the commands that write to Consul.

use super::UsageError;
use super::source::{self, PrefixArgs};
use crate::control::{KvLayout, Prefixes};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Consul")]
pub(super) struct Args {
    /// Consul's HTTP API [default: CONSUL_HTTP_ADDR, then 127.0.0.1:8500]
    #[arg(long, value_name = "URL")]
    consul_addr: Option<String>,

    #[command(flatten)]
    prefixes: PrefixArgs,

    /// Count an instance as healthy while a check warns, as sidecars with this flag do
    #[arg(long)]
    pub(super) allow_warning: bool,
}

impl Args {
    pub(super) fn open(&self) -> Result<KvLayout, UsageError> {
        let prefixes = Prefixes::from(self.prefixes.clone());
        prefixes.check().map_err(|overlap| UsageError(overlap.to_string()))?;
        Ok(KvLayout::new(source::consul(self.consul_addr.as_deref())?, prefixes))
    }
}
