//! TLS for the HTTP API.

use std::io;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::error::ConfigError;
use crate::tls::{self, Files, Verification};

#[derive(Clone, Debug)]
pub(super) struct TlsConfig {
    pub(super) verify: bool,
    pub(super) files: Files,
    pub(super) server_name: Option<String>,
}

pub(super) struct Connector {
    inner: TlsConnector,
    name: ServerName<'static>,
}

impl Connector {
    pub(super) fn new(config: &TlsConfig, host: &str) -> Result<Self, ConfigError> {
        let name = config.server_name.as_deref().unwrap_or(host);
        // The Consul CLI ignores a port in the server name.
        let (name, _) = serin_util::host_port::split(name);
        let name = ServerName::try_from(name)
            .map_err(|_| ConfigError::Variable {
                variable: "CONSUL_TLS_SERVER_NAME",
                problem: "must be the host name or IP address in Consul's certificate",
            })?
            .to_owned();

        let check = if config.verify {
            let system = || tls::root_store(rustls_native_certs::load_native_certs().certs);
            Verification::IssuerAndName(
                config.files.roots()?.or_else(system).ok_or(ConfigError::NoRoots)?,
            )
        } else {
            tracing::warn!("CONSUL_HTTP_SSL_VERIFY is false: Consul's certificate is not checked");
            Verification::Nothing
        };
        Ok(Self { inner: tls::connector(check, config.files.identity()?)?, name })
    }

    pub(super) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        self.inner.connect(self.name.clone(), stream).await
    }
}
