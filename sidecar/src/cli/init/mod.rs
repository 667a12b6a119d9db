//! The `serin init` command, which writes a proxy's configuration once.

mod envoy;
mod nginx;
mod nginx_forwarding;

use std::fs;
use std::net::SocketAddr;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, ensure};
use ipnet::IpNet;

use super::listen::{DEFAULT_FEED, parse_network, parse_server_name, server_name};
use super::{UsageError, files};
use crate::net::{Address, Role, TokenSource};

/// Where Debian, Red Hat and SUSE keep the system's authorities.
const SYSTEM_CA_FILES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];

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

    /// A file with the feed's token; or put the token itself in SERIN_FEED_TOKEN
    #[arg(long, value_name = "FILE")]
    feed_token_file: Option<PathBuf>,

    /// Reach the feed over TLS, and trust these authorities (Envoy only)
    #[arg(long, value_name = "FILE")]
    feed_ca: Option<PathBuf>,

    /// The name in the feed's certificate [default: its IP address]
    #[arg(long, value_name = "NAME", value_parser = parse_server_name, requires = "feed_ca")]
    feed_server_name: Option<String>,

    /// Trust these authorities for apps with upstreamTls [default: the system's]
    #[arg(long, value_name = "FILE")]
    upstream_ca: Option<PathBuf>,

    /// Believe X-Forwarded-* headers from these addresses, such as a load balancer's
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_network)]
    trusted_proxies: Vec<IpNet>,

    /// Log each request as a line of JSON to this file, or to standard output with -
    #[arg(long, value_name = "PATH", hide_env = true)]
    access_log: Option<PathBuf>,

    /// The folder to write to
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Replace a configuration that differs
    #[arg(long)]
    force: bool,
}

/// How the proxy reaches the sidecar.
struct Feed {
    address: Address,
    token: Option<TokenSource>,
    /// The CA file, and the name to expect in the certificate.
    tls: Option<(PathBuf, String)>,
}

impl Args {
    fn upstream_ca(&self) -> anyhow::Result<Option<PathBuf>> {
        let system = || SYSTEM_CA_FILES.map(PathBuf::from).into_iter().find(|file| file.is_file());
        Ok(self.upstream_ca.as_deref().map(absolute).transpose()?.or_else(system))
    }

    fn access_log(&self) -> anyhow::Result<Option<PathBuf>> {
        let file = |path: &Path| absolute(if path == "-" { "/dev/stdout".as_ref() } else { path });
        self.access_log.as_deref().map(file).transpose()
    }

    fn feed(&self) -> anyhow::Result<Feed> {
        let token = TokenSource::find(self.feed_token_file.as_deref(), Role::Feed.token_variable());
        let ca = self.feed_ca.as_deref().map(absolute).transpose()?;
        Ok(Feed {
            address: match &self.feed {
                Address::Unix(path) => Address::Unix(absolute(path)?),
                tcp => tcp.clone(),
            },
            token: token.map_err(UsageError::from)?,
            tls: ca.map(|ca| (ca, server_name(self.feed_server_name.as_deref(), &self.feed))),
        })
    }
}

pub(super) fn run(proxy: Proxy) -> anyhow::Result<()> {
    let (Proxy::Envoy(args) | Proxy::Nginx { args, .. }) = &proxy;
    let folder = absolute(&args.out)?;
    let (feed, trusted, upstream_ca) = (args.feed()?, &args.trusted_proxies, args.upstream_ca()?);
    let (filter, log) = (folder.join("filter.wasm"), args.access_log()?);
    let (file, configuration, start) = match &proxy {
        Proxy::Envoy(_) => {
            let file = folder.join("envoy.yaml");
            let start = format!("Start Envoy with:\n\n    envoy -c {file:?}\n");
            // Envoy reads this file only for an app with TLS, so it starts even if there is none.
            let ca = upstream_ca.unwrap_or_else(|| SYSTEM_CA_FILES[0].into());
            (
                file,
                envoy::configuration(args.listen, &feed, &filter, trusted, &ca, log.as_deref())?,
                start,
            )
        }
        Proxy::Nginx { nginx, .. } => (
            folder.join("nginx.conf"),
            nginx.configuration(
                args.listen,
                &feed,
                trusted,
                upstream_ca.as_deref(),
                log.as_deref(),
            )?,
            nginx.instructions(&folder, &feed.address)?,
        ),
    };

    let differs = fs::read(&file).is_ok_and(|old| old != configuration.as_bytes());
    ensure!(
        args.force || !differs,
        UsageError(format!(
            "{} exists and differs; --force replaces it, and `serin filter` writes only the filter",
            file.display()
        ))
    );
    files::replace(&filter, &crate::util::embedded_filter()?)?;
    let (token_copy, mut secret) = (folder.join(nginx::TOKEN_FILE), None);
    match (&proxy, &feed.token) {
        (Proxy::Envoy(_), Some(_)) => {
            files::replace_privately(secret.insert(&file), &configuration)?
        }
        (_, Some(TokenSource { file: None, tokens })) => {
            files::replace(&file, configuration.as_bytes())?;
            files::replace_privately(secret.insert(&token_copy), tokens.first())?;
        }
        _ => files::replace(&file, configuration.as_bytes())?,
    }
    let note = secret.map(|path| {
        format!(
            "\n{path:?} holds the feed's token, so only you can read it. \
             If another user starts the proxy, give it to them with chown.\n"
        )
    });
    super::print(&format!("Wrote {file:?} and {filter:?}. {start}{}", note.unwrap_or_default()))
}

/// Makes the path absolute, so that the proxy can be started from any folder.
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
