//! Where `serin run` listens for filters and for people.

use anyhow::Context;

use crate::net::{Address, Listener};

pub(super) const DEFAULT_FEED: &str = "127.0.0.1:7460";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Where filters fetch maps: IP:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_FEED, value_parser = Address::parse_local)]
    feed: Address,

    /// Where the admin API listens: IP:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7461", value_parser = Address::parse_local)]
    admin: Address,
}

impl Args {
    /// The feed's listener, and the admin API's.
    pub(super) async fn bind(&self) -> anyhow::Result<(Listener, Listener)> {
        Ok((listen(&self.feed, "--feed").await?, listen(&self.admin, "--admin").await?))
    }
}

async fn listen(address: &Address, flag: &str) -> anyhow::Result<Listener> {
    Listener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))
}
