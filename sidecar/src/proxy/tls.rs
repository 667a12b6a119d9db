//! Sets up TLS with clients, instances and a remote feed.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::UpstreamTls;
use super::upstream::Protocol;
use crate::net::Stream;
use crate::net::tls::{self, HTTP1, HTTP2, KeyPair};

pub(super) fn acceptor(files: &KeyPair) -> anyhow::Result<TlsAcceptor> {
    tls::acceptor(files, &[HTTP2, HTTP1])
}

#[derive(Clone)]
pub(super) struct Connector {
    http1: TlsConnector,
    http2: TlsConnector,
}

impl Connector {
    /// A system with no authorities is an error only if a flag shows that TLS is to be used.
    pub(super) fn to_instances(settings: &UpstreamTls) -> anyhow::Result<Option<Self>> {
        let UpstreamTls { always, ca, identity } = settings;
        match tls::client(ca.as_deref(), "--upstream-ca", identity.as_ref()) {
            Err(error) if *always || ca.is_some() || identity.is_some() => Err(error),
            config => Ok(config.ok().as_ref().map(Self::new)),
        }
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
