//! Sets up TLS with clients, instances and a remote feed.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::UpstreamTls;
use super::upstream::Protocol;
use crate::net::Stream;
use crate::net::tls::{self, HTTP1, KeyPair};

const HTTP2: &[u8] = b"h2";

pub(super) fn acceptor(files: &KeyPair) -> anyhow::Result<TlsAcceptor> {
    tls::acceptor(files, &[HTTP2, HTTP1])
}

#[derive(Clone)]
pub(super) struct Connector {
    http1: TlsConnector,
    http2: TlsConnector,
}

impl Connector {
    pub(super) fn to_instances(UpstreamTls { ca, identity }: &UpstreamTls) -> anyhow::Result<Self> {
        Ok(Self::new(&tls::client(ca.as_deref(), "--upstream-ca", identity.as_ref())?))
    }

    pub(super) fn new(config: &ClientConfig) -> Self {
        let offering = |protocol: &[u8]| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            Arc::new(config).into()
        };
        Self { http1: offering(HTTP1), http2: offering(HTTP2) }
    }

    pub(super) async fn connect(
        &self,
        host: &str,
        protocol: Protocol,
        stream: Box<dyn Stream>,
    ) -> io::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let connector = if protocol == Protocol::Http2 { &self.http2 } else { &self.http1 };
        Ok(Box::new(connector.connect(name.map_err(io::Error::other)?, stream).await?))
    }
}
