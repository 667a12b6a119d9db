//! TLS for the HTTP API.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::ConfigError;

const CERT: &str = "CONSUL_CLIENT_CERT";
const KEY: &str = "CONSUL_CLIENT_KEY";

#[derive(Clone, Debug)]
pub(super) struct TlsConfig {
    pub(super) verify: bool,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) ca_folder: Option<PathBuf>,
    pub(super) cert_file: Option<PathBuf>,
    pub(super) key_file: Option<PathBuf>,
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
        let without_port = name.rsplit_once(':').map_or(name, |(host, _)| host);
        let name = ServerName::try_from(name)
            .or_else(|_| ServerName::try_from(without_port))
            .map_err(|_| ConfigError::Variable {
                variable: "CONSUL_TLS_SERVER_NAME",
                problem: "must be the host name or IP address in Consul's certificate",
            })?
            .to_owned();

        let provider = provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| ConfigError::Tls(error.to_string()))?;
        let builder = if config.verify {
            builder.with_root_certificates(roots(config)?)
        } else {
            tracing::warn!("CONSUL_HTTP_SSL_VERIFY is false: Consul's certificate is not checked");
            builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
        };
        let unpaired = |variable| ConfigError::Variable {
            variable,
            problem: "must be set too: a client certificate and its key go together",
        };
        let client = match (&config.cert_file, &config.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (Some(_), None) => return Err(unpaired(KEY)),
            (None, Some(_)) => return Err(unpaired(CERT)),
            (Some(cert), Some(key)) => builder
                .with_client_auth_cert(certificates(CERT, cert)?, private_key(key)?)
                .map_err(|error| bad_file(KEY, key, format!("it does not fit {CERT}: {error}")))?,
        };
        Ok(Self { inner: Arc::new(client).into(), name })
    }

    pub(super) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> io::Result<TlsStream<S>> {
        self.inner.connect(self.name.clone(), stream).await
    }
}

/// ring lacks post-quantum key exchange, for which rustls deprecates it, but is light to build.
#[allow(deprecated)]
pub(super) fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn roots(config: &TlsConfig) -> Result<RootCertStore, ConfigError> {
    let (found, if_none) = match (&config.ca_file, &config.ca_folder) {
        (Some(file), _) => (
            certificates("CONSUL_CACERT", file)?,
            bad_file("CONSUL_CACERT", file, "it holds no usable CA certificate"),
        ),
        (None, Some(folder)) => (
            certificates_under(folder).map_err(|error| bad_file("CONSUL_CAPATH", folder, error))?,
            bad_file("CONSUL_CAPATH", folder, "it holds no usable CA certificate"),
        ),
        (None, None) => (rustls_native_certs::load_native_certs().certs, ConfigError::NoRoots),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found);
    if roots.is_empty() { Err(if_none) } else { Ok(roots) }
}

/// Such folders also hold keys and notes, so a file with no certificate is passed over.
fn certificates_under(folder: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            found.extend(certificates_under(&entry.path())?);
        } else if entry.path().is_file() {
            found.extend(certificates("CONSUL_CAPATH", &entry.path()).unwrap_or_default());
        }
    }
    Ok(found)
}

fn certificates(
    variable: &'static str,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    CertificateDer::pem_slice_iter(&read_pem(variable, path)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| bad_file(variable, path, "it holds no PEM certificate"))
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, ConfigError> {
    // The parser's own message can quote the key.
    PrivateKeyDer::from_pem_slice(&read_pem(KEY, path)?)
        .map_err(|_| bad_file(KEY, path, "it holds no unencrypted PEM private key"))
}

fn read_pem(variable: &'static str, path: &Path) -> Result<Vec<u8>, ConfigError> {
    let bytes = fs::read(path).map_err(|error| bad_file(variable, path, error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn bad_file(variable: &'static str, path: &Path, problem: impl fmt::Display) -> ConfigError {
    ConfigError::File { variable, path: path.to_owned(), problem: problem.to_string() }
}

/// Trusts whichever certificate the server shows, provided that it holds the key.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, cert, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, cert, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
