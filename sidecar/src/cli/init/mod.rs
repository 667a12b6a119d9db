//! `serin init`: a proxy's configuration, written once.

mod envoy;
mod nginx;

use std::net::SocketAddr;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};

use super::{Misuse, files, listen::DEFAULT_FEED};
use crate::net::Address;

#[derive(clap::Subcommand)]
pub(super) enum Proxy {
    /// Write DIR/envoy.yaml and DIR/filter.wasm
    Envoy(Args),
    /// Write DIR/nginx.conf and DIR/filter.wasm
    Nginx {
        #[command(flatten)]
        args: Args,
        #[command(flatten)]
        nginx: nginx::Args,
    },
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where the proxy takes traffic: IP:PORT
    #[arg(long, value_name = "ADDR", value_parser = Address::parse_tcp)]
    listen: SocketAddr,

    /// The sidecar's feed: IP:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_FEED)]
    feed: Address,

    /// The folder to write to
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Replace a configuration that differs
    #[arg(long)]
    force: bool,
}

pub(super) fn run(proxy: Proxy) -> anyhow::Result<()> {
    let (Proxy::Envoy(args) | Proxy::Nginx { args, .. }) = &proxy;
    let folder = absolute(&args.out)?;
    let feed = match &args.feed {
        Address::Unix(path) => Address::Unix(absolute(path)?),
        tcp => tcp.clone(),
    };
    let filter = folder.join("filter.wasm");
    let (file, configuration, start) = match &proxy {
        Proxy::Envoy(_) => {
            let file = folder.join("envoy.yaml");
            let start = format!("Start Envoy with:\n\n    envoy -c {file:?}\n");
            (file, envoy::configuration(args.listen, &feed, &filter)?, start)
        }
        Proxy::Nginx { nginx, .. } => (
            folder.join("nginx.conf"),
            nginx.configuration(args.listen, &feed)?,
            nginx.instructions(&folder, &feed)?,
        ),
    };

    let differs = std::fs::read(&file).is_ok_and(|old| old != configuration.as_bytes());
    ensure!(
        args.force || !differs,
        Misuse(format!(
            "{} exists and differs; --force replaces it, and `serin filter` writes only the filter",
            file.display()
        ))
    );
    files::replace(&filter, crate::filter::WASM)?;
    files::replace(&file, configuration.as_bytes())?;
    super::print(&format!("Wrote {file:?} and {filter:?}. {start}"))
}

/// Absolute, so that the proxy can be started from any folder.
fn absolute(path: &Path) -> anyhow::Result<PathBuf> {
    path::absolute(path).with_context(|| format!("cannot tell where {path:?} is"))
}

/// Fills each `{{name}}` in one pass, so that a value is never taken for a placeholder.
fn fill(template: &str, values: &[(&str, String)]) -> String {
    let mut parts = template.split("{{");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for (name, rest) in parts.filter_map(|part| part.split_once("}}")) {
        text.extend(
            values.iter().filter(|(known, _)| *known == name).map(|(_, value)| value.as_str()),
        );
        text.push_str(rest);
    }
    text
}
