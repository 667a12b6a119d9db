//! The flags of the built-in proxy.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::value_parser;
use humantime::Duration;
use ipnet::IpNet;

use super::listen::{parse_server_name, server_name};
use crate::net::tls::{self, KeyPair};
use crate::net::{Address, Role, TokenSource};
use crate::proxy::{Limits, RemoteFeed, Settings, UpstreamTls, UserFilter};

const DEFAULT: Limits = Limits::DEFAULT;
const LONGEST_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Built-in proxy")]
pub(super) struct Args {
    /// Also serve traffic here, with the built-in proxy: IP:PORT
    #[arg(long, value_name = "ADDR", value_parser = Address::parse_tcp)]
    proxy: Option<SocketAddr>,

    /// How many threads serve traffic [default: one for each core]
    #[arg(long, value_name = "N", requires = "proxy")]
    proxy_workers: Option<NonZeroUsize>,

    /// Be only a proxy, and follow another sidecar's feed: IP:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", requires = "proxy", conflicts_with = "feed_token_file")]
    proxy_feed: Option<Address>,

    /// A file with that feed's token; or put the token itself in SERIN_FEED_TOKEN
    #[arg(long, value_name = "FILE", requires = "proxy_feed")]
    proxy_feed_token_file: Option<PathBuf>,

    /// Reach that feed over TLS, and trust these authorities
    #[arg(long, value_name = "FILE", requires = "proxy_feed")]
    proxy_feed_ca: Option<PathBuf>,

    /// The name in that feed's certificate [default: its IP address]
    #[arg(long, value_name = "NAME", value_parser = parse_server_name, requires = "proxy_feed_ca")]
    proxy_feed_server_name: Option<String>,

    /// A build of serin's filter, in place of the embedded one
    #[arg(long, value_name = "FILE", requires = "proxy")]
    routing_filter: Option<PathBuf>,

    /// A proxy-wasm filter of your own, which sees requests before they are routed
    #[arg(long, value_name = "FILE", requires = "proxy")]
    filter: Option<PathBuf>,

    /// That filter's plugin configuration
    #[arg(long, value_name = "FILE", requires = "filter")]
    filter_config: Option<PathBuf>,

    /// A server that the filter may call (repeats)
    #[arg(long, value_name = "NAME=IP:PORT", value_delimiter = ',', value_parser = parse_upstream, requires = "filter")]
    filter_upstream: Vec<(String, SocketAddr)>,

    /// Believe X-Forwarded-* headers from these addresses
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = super::listen::parse_network, requires = "proxy")]
    trusted_proxies: Vec<IpNet>,

    /// Append a JSON line for each request to this file; - is standard output
    #[arg(long, value_name = "PATH", requires = "proxy")]
    access_log: Option<PathBuf>,

    /// Serve TLS with this PEM certificate chain, which is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key", requires = "proxy")]
    tls_cert: Option<PathBuf>,

    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Speak TLS to every app's instances, and verify each by its host name
    #[arg(long, requires = "proxy")]
    upstream_tls: bool,

    /// The authorities of instances' certificates [default: the system's]
    #[arg(long, value_name = "FILE", requires = "proxy")]
    upstream_ca: Option<PathBuf>,

    /// A client certificate to show instances, which is read again when it changes
    #[arg(long, value_name = "FILE", requires = "upstream_key", requires = "proxy")]
    upstream_cert: Option<PathBuf>,

    /// The key of --upstream-cert
    #[arg(long, value_name = "FILE", requires = "upstream_cert")]
    upstream_key: Option<PathBuf>,

    /// How long an instance has to accept a connection
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, default_value_t = DEFAULT.connect_timeout.into())]
    connect_timeout: Duration,

    /// How long a client has to send a request's headers
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, default_value_t = DEFAULT.header_timeout.into())]
    header_timeout: Duration,

    /// How long an instance has to begin its response
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, default_value_t = DEFAULT.response_timeout.into())]
    response_timeout: Duration,

    /// How long a connection, a body or a WebSocket may be silent
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, default_value_t = DEFAULT.idle_timeout.into())]
    idle_timeout: Duration,

    /// How long to go on serving after SIGTERM, while /readyz tells a load balancer to stop sending
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value_t = DEFAULT.drain_delay.into())]
    drain_delay: Duration,

    /// How long requests have to finish after SIGTERM and that delay
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value_t = DEFAULT.drain_timeout.into())]
    drain_timeout: Duration,

    /// The most that a request's line and headers may take
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(256..=8 << 20), default_value_t = DEFAULT.max_header_bytes)]
    max_header_bytes: u32,

    /// The most client connections at a time
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 28), default_value_t = DEFAULT.max_connections)]
    max_connections: u32,
}

impl Args {
    /// Returns the feed to follow, if the process runs only as a proxy.
    pub(super) fn remote_feed(&self) -> anyhow::Result<Option<RemoteFeed>> {
        let Some(address) = self.proxy_feed.clone() else { return Ok(None) };
        let source =
            TokenSource::find(self.proxy_feed_token_file.as_deref(), Role::Feed.token_variable())?;
        let tls =
            self.proxy_feed_ca.as_deref().map(|ca| tls::client(Some(ca), "--proxy-feed-ca", None));
        let name = server_name(self.proxy_feed_server_name.as_deref(), &address);
        Ok(Some(RemoteFeed {
            address,
            tokens: source.map(TokenSource::follow).transpose()?,
            tls: tls.transpose()?.map(|config| (config, name)),
        }))
    }

    /// Returns the proxy's settings, or `None` without `--proxy`.
    pub(super) fn settings(self) -> Option<Settings> {
        let listen = self.proxy?;
        Some(Settings {
            listen,
            workers: self.proxy_workers.unwrap_or(Settings::new(listen).workers),
            routing_filter: self.routing_filter,
            filter: self.filter.map(|module| UserFilter {
                module,
                configuration: self.filter_config,
                upstreams: self.filter_upstream,
            }),
            trusted_proxies: self.trusted_proxies,
            access_log: self.access_log,
            tls: KeyPair::of(self.tls_cert, self.tls_key),
            upstream_tls: UpstreamTls {
                always: self.upstream_tls,
                ca: self.upstream_ca,
                identity: KeyPair::of(self.upstream_cert, self.upstream_key),
            },
            limits: Limits {
                connect_timeout: self.connect_timeout.into(),
                header_timeout: self.header_timeout.into(),
                response_timeout: self.response_timeout.into(),
                idle_timeout: self.idle_timeout.into(),
                drain_delay: self.drain_delay.into(),
                drain_timeout: self.drain_timeout.into(),
                max_header_bytes: self.max_header_bytes,
                max_connections: self.max_connections,
            },
        })
    }
}

fn parse_upstream(text: &str) -> anyhow::Result<(String, SocketAddr)> {
    let parts = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, address) = parts.context("expected NAME=IP:PORT, such as auth=127.0.0.1:9000")?;
    Ok((name.trim().into(), Address::parse_tcp(address)?))
}

fn parse_time(text: &str) -> anyhow::Result<Duration> {
    let time: Duration = text.trim().parse()?;
    ensure!(*time <= LONGEST_TIMEOUT, "it must be at most 365 days");
    Ok(time)
}

fn parse_timeout(text: &str) -> anyhow::Result<Duration> {
    let time = parse_time(text)?;
    ensure!(
        !time.is_zero(),
        "it must be more than zero; for no limit give a long time, such as 30d"
    );
    Ok(time)
}
