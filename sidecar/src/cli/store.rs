//! The settings of the commands that write to Consul.

use super::Misuse;
use super::source::{self, Prefixes};
use crate::fleet::Store;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Consul")]
pub(super) struct Args {
    /// Consul's HTTP API [default: CONSUL_HTTP_ADDR, then 127.0.0.1:8500]
    #[arg(long, value_name = "URL")]
    consul_addr: Option<String>,

    #[command(flatten)]
    prefixes: Prefixes,

    /// Count an instance as healthy while a check warns, as sidecars with this flag do
    #[arg(long)]
    pub(super) allow_warning: bool,
}

impl Args {
    pub(super) fn open(&self) -> Result<Store, Misuse> {
        self.prefixes.check()?;
        Ok(self.prefixes.in_consul(source::consul(self.consul_addr.as_deref())?))
    }
}
