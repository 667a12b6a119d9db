//! How the proxy is set up.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use rustls::ClientConfig;

use crate::net::tls::KeyPair;
use crate::net::{Address, Reloading, Tokens};

/// The most headers of an HTTP/1 request or response.
pub(super) const MAX_HEADERS: usize = 1000;

/// The most that the headers of an HTTP/2 response may take, as in Envoy.
pub(super) const MAX_RESPONSE_HEADER_BYTES: u32 = 60 << 10;

/// How much of a body the proxy takes in on one HTTP/2 stream before the other side reads it.
pub(super) const HTTP2_STREAM_WINDOW: u32 = 256 << 10;

pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) workers: NonZeroUsize,
    /// In place of the embedded one.
    pub(crate) routing_filter: Option<PathBuf>,
    pub(crate) filter: Option<UserFilter>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    /// `-` is standard output.
    pub(crate) access_log: Option<PathBuf>,
    pub(crate) tls: Option<KeyPair>,
    pub(crate) upstream_tls: Option<UpstreamTls>,
    pub(crate) limits: Limits,
}

impl Settings {
    pub(crate) fn new(listen: SocketAddr) -> Self {
        Self {
            listen,
            workers: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            routing_filter: None,
            filter: None,
            trusted_proxies: Vec::new(),
            access_log: None,
            tls: None,
            upstream_tls: None,
            limits: Limits::DEFAULT,
        }
    }
}

/// A proxy-wasm filter that sees requests before they are routed.
pub(crate) struct UserFilter {
    pub(crate) module: PathBuf,
    pub(crate) configuration: Option<PathBuf>,
    /// The servers that it may call, by name.
    pub(crate) upstreams: Vec<(String, SocketAddr)>,
}

/// The feed of another process.
pub(crate) struct RemoteFeed {
    pub(crate) address: Address,
    pub(crate) tokens: Option<Reloading<Tokens>>,
    /// Whom to trust, and the name to expect.
    pub(crate) tls: Option<(ClientConfig, String)>,
}

pub(crate) struct UpstreamTls {
    /// In place of the system's authorities.
    pub(crate) ca: Option<PathBuf>,
    pub(crate) identity: Option<KeyPair>,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) connect_timeout: Duration,
    pub(crate) header_timeout: Duration,
    pub(crate) response_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) drain_delay: Duration,
    pub(crate) drain_timeout: Duration,
    pub(crate) max_header_bytes: u32,
    pub(crate) max_connections: u32,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self {
        connect_timeout: Duration::from_secs(1),
        header_timeout: Duration::from_secs(60),
        response_timeout: Duration::from_secs(60),
        idle_timeout: Duration::from_secs(3600),
        drain_delay: Duration::ZERO,
        // Within the 30 seconds that Kubernetes allows.
        drain_timeout: Duration::from_secs(25),
        max_header_bytes: 60 << 10,
        max_connections: 10_000,
    };

    /// A file for each client, one for its instance, and room for everything else in the process.
    pub(crate) fn files_needed(&self) -> u64 {
        2 * u64::from(self.max_connections) + 512
    }
}
