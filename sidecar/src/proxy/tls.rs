//! TLS towards clients and towards instances.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, anyhow, ensure};
use arc_swap::ArcSwap;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::upstream::Protocol;
use super::{KeyPair, UpstreamTls};
use crate::net::Stream;

/// Reading the files again sees every way of replacing them, such as a swap of linked folders.
const REREAD_EVERY: Duration = Duration::from_secs(1);

const HTTP1: &[u8] = b"http/1.1";
const HTTP2: &[u8] = b"h2";

pub(super) fn acceptor(files: &KeyPair) -> anyhow::Result<TlsAcceptor> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Identity::follow(files)?);
    config.alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
    Ok(Arc::new(config).into())
}

#[derive(Clone)]
pub(super) struct Connector {
    http1: TlsConnector,
    http2: TlsConnector,
}

impl Connector {
    pub(super) fn new(settings: &UpstreamTls) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &settings.ca {
            Some(path) => certificates(path, &read(path)?)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        ensure!(!roots.is_empty(), "found no usable CA certificate; name one with --upstream-ca");
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let config = match &settings.identity {
            Some(files) => builder.with_client_cert_resolver(Identity::follow(files)?),
            None => builder.with_no_client_auth(),
        };
        let offering = |protocol: &[u8]| {
            let mut config = config.clone();
            config.alpn_protocols = vec![protocol.into()];
            Arc::new(config).into()
        };
        Ok(Self { http1: offering(HTTP1), http2: offering(HTTP2) })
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

/// The last good certificate and key that two files have held.
#[derive(Debug)]
struct Identity(ArcSwap<CertifiedKey>);

impl Identity {
    fn follow(files: &KeyPair) -> anyhow::Result<Arc<Self>> {
        let identity = Arc::new(Self(ArcSwap::from_pointee(load(files)?)));
        let (weak, files) = (Arc::downgrade(&identity), files.clone());
        std::thread::Builder::new()
            .name("tls".into())
            .spawn(move || Self::reread(&weak, &files))?;
        Ok(identity)
    }

    fn reread(identity: &Weak<Self>, files: &KeyPair) {
        let mut last_trouble = None;
        loop {
            std::thread::sleep(REREAD_EVERY);
            let Some(identity) = identity.upgrade() else { return };
            let outcome = load(files).map(|pair| {
                if pair.cert != identity.0.load().cert {
                    identity.0.store(Arc::new(pair));
                    tracing::info!(file = %files.cert.display(), "using a new certificate");
                }
            });
            let trouble = outcome.err().map(|error| format!("{error:#}"));
            if let Some(trouble) = trouble.as_ref().filter(|_| trouble != last_trouble) {
                tracing::warn!("{trouble}; keeping the last certificate");
            }
            last_trouble = trouble;
        }
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

fn load(KeyPair { cert, key }: &KeyPair) -> anyhow::Result<CertifiedKey> {
    let chain = certificates(cert, &read(cert)?)?;
    // The parser's error may quote the file.
    let secret = PrivateKeyDer::from_pem_slice(&read(key)?)
        .map_err(|_| anyhow!("{} holds no unencrypted private key in PEM form", key.display()))?;
    CertifiedKey::from_der(chain, secret, &provider()).with_context(|| {
        format!("the key in {} does not fit the certificate in {}", key.display(), cert.display())
    })
}

fn certificates(path: &Path, pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.with_context(|| format!("{} holds no whole certificate in PEM form", path.display()))
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is light to build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
