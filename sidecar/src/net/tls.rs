//! TLS configuration for the sidecar's own servers and clients.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;

use super::Reloading;

pub(crate) const HTTP1: &[u8] = b"http/1.1";
pub(crate) const HTTP2: &[u8] = b"h2";

/// The PEM files of a certificate chain and its key.
#[derive(Clone)]
pub(crate) struct KeyPair {
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
}

impl KeyPair {
    pub(crate) fn of(cert: Option<PathBuf>, key: Option<PathBuf>) -> Option<Self> {
        Some(Self { cert: cert?, key: key? })
    }
}

pub(crate) fn acceptor(files: &KeyPair, protocols: &[&[u8]]) -> anyhow::Result<TlsAcceptor> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Identity::follow(files)?);
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    Ok(Arc::new(config).into())
}

/// Returns a client configuration that trusts `ca`, or else the system's authorities. `ca_flag` is
/// the flag that an error suggests.
pub(crate) fn client(
    ca: Option<&Path>,
    ca_flag: &str,
    identity: Option<&KeyPair>,
) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    ensure!(!roots.is_empty(), "found no usable CA certificate; name one with {ca_flag}");
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(match identity {
        Some(files) => builder.with_client_cert_resolver(Identity::follow(files)?),
        None => builder.with_no_client_auth(),
    })
}

#[derive(Debug)]
struct Certified(Arc<CertifiedKey>);

impl PartialEq for Certified {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

#[derive(Debug)]
struct Identity(Reloading<Certified>);

impl Identity {
    fn follow(files: &KeyPair) -> anyhow::Result<Arc<Self>> {
        let (first, shown, files) = (load(files)?, files.cert.clone(), files.clone());
        Ok(Arc::new(Self(Reloading::start(first, "certificate", shown, move || load(&files))?)))
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.get().0.clone())
    }
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.get().0.clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

fn load(KeyPair { cert, key }: &KeyPair) -> anyhow::Result<Certified> {
    let chain = certificates(cert)?;
    // The parser's error is dropped, because it may quote the key.
    let secret = PrivateKeyDer::from_pem_slice(&read(key)?)
        .map_err(|_| anyhow!("{} holds no unencrypted private key in PEM form", key.display()))?;
    let pair = CertifiedKey::from_der(chain, secret, &provider()).with_context(|| {
        format!("the key in {} does not fit the certificate in {}", key.display(), cert.display())
    })?;
    Ok(Certified(Arc::new(pair)))
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.with_context(|| format!("{} holds no whole certificate in PEM form", path.display()))
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    serin_util::text::read_bytes(path).with_context(|| format!("cannot read {}", path.display()))
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is light to build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
