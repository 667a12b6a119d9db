//! Defines the proxy's settings and limits.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use rustls::ClientConfig;

use crate::net::tls::KeyPair;
use crate::net::{Address, Reloading, Tokens};

/// An HTTP/1 request or response may have at most this many headers.
pub(super) const MAX_HEADERS: usize = 1000;

/// The headers of an HTTP/2 response may take at most this many bytes, as in Envoy.
pub(super) const MAX_RESPONSE_HEADER_BYTES: u32 = 60 << 10;

/// The proxy buffers this much of a body on one HTTP/2 stream before the other side reads it.
pub(super) const HTTP2_STREAM_WINDOW: u32 = 256 << 10;

pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) workers: NonZeroUsize,
    /// This file replaces the embedded filter.
    pub(crate) routing_filter: Option<PathBuf>,
    pub(crate) filter: Option<UserFilter>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    /// The path `-` means standard output.
    pub(crate) access_log: Option<PathBuf>,
    pub(crate) tls: Option<KeyPair>,
    pub(crate) upstream_tls: UpstreamTls,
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
            upstream_tls: UpstreamTls::default(),
            limits: Limits::DEFAULT,
        }
    }
}

/// Describes a user's proxy-wasm filter, which sees requests before they are routed.
pub(crate) struct UserFilter {
    pub(crate) module: PathBuf,
    pub(crate) configuration: Option<PathBuf>,
    /// The filter may call these servers by name.
    pub(crate) upstreams: Vec<(String, SocketAddr)>,
}

/// Describes the feed of another process.
pub(crate) struct RemoteFeed {
    pub(crate) address: Address,
    pub(crate) tokens: Option<Reloading<Tokens>>,
    /// This holds the authorities to trust, and the server name to expect.
    pub(crate) tls: Option<(ClientConfig, String)>,
}

#[derive(Default)]
pub(crate) struct UpstreamTls {
    /// If true, every instance speaks TLS, and not only those of apps with the key `upstreamTls`.
    pub(crate) always: bool,
    /// These authorities replace the system's.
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
        // This fits within the 30 seconds that Kubernetes allows.
        drain_timeout: Duration::from_secs(25),
        max_header_bytes: 60 << 10,
        max_connections: 10_000,
    };

    /// Counts a file for each client, one for its instance, and a reserve for the rest of the
    /// process.
    pub(crate) fn files_needed(&self) -> u64 {
        2 * u64::from(self.max_connections) + 512
    }
}
