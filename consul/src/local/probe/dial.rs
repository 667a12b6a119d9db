//! Opens a check's connection, with TLS if it asks for that.

use std::sync::OnceLock;

use rustls::pki_types::ServerName;
use serin_util::host_port;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::Failure;
use crate::error::ConfigError;
use crate::local::Tls;
use crate::tls::{self, Files, Verification};

pub(super) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub(super) struct Dialer {
    files: Option<Files>,
    /// The first does not verify, and the second does. Each is kept once it could be built.
    connectors: [OnceLock<TlsConnector>; 2],
}

impl Dialer {
    pub(super) fn new(files: Option<Files>) -> Self {
        Self { files, connectors: Default::default() }
    }

    /// The address is `host:port`. TLS offers the `protocols`.
    pub(super) async fn connect(
        &self,
        address: &str,
        tls: Option<&Tls>,
        protocols: &[&[u8]],
    ) -> Result<Stream, Failure> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let Some(Tls { server_name, is_verified }) = tls else { return Ok(Either::Left(stream)) };
        let host = host_port::split(address).0.trim_matches(['[', ']']);
        let name = ServerName::try_from(server_name.as_deref().unwrap_or(host))?.to_owned();
        let protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        let handshake = self.connector(*is_verified)?.with_alpn(protocols).connect(name, stream);
        Ok(Either::Right(Box::new(handshake.await?)))
    }

    fn connector(&self, is_verified: bool) -> Result<&TlsConnector, Failure> {
        let slot = &self.connectors[usize::from(is_verified)];
        if let Some(connector) = slot.get() {
            return Ok(connector);
        }
        let of_system = || tls::root_store(rustls_native_certs::load_native_certs().certs);
        let verification = if is_verified {
            let own = self.files.as_ref().map(Files::roots).transpose()?.flatten();
            let roots = own.or_else(of_system).ok_or("this system has no CA certificates")?;
            Verification::IssuerAndName(roots)
        } else {
            Verification::Nothing
        };
        let identity: Result<_, ConfigError> =
            self.files.as_ref().map_or(Ok(None), Files::identity);
        let connector = tls::connector(verification, identity?)?;
        Ok(slot.get_or_init(|| connector))
    }
}
