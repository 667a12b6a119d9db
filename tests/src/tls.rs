//! Throwaway certificates.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde_json::{Value, json};

use crate::World;

/// A CA, and one certificate each for a server at the world's address and a client.
pub struct Certificates(PathBuf);

impl Certificates {
    pub fn new(world: &World) -> Self {
        Self::for_name(world, &world.address().ip().to_string())
    }

    /// Makes certificates for a server with this host name or IP address.
    pub fn for_name(world: &World, host: &str) -> Self {
        let dir = world.dir("tls");
        let params = |name: &str| {
            let mut params = CertificateParams::new([host.to_owned()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let mut ca = params("ca");
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca_key = KeyPair::generate().unwrap();
        fs::write(dir.join("ca.pem"), ca.self_signed(&ca_key).unwrap().pem()).unwrap();
        let issuer = Issuer::new(ca, ca_key);
        for name in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            let certificate = params(name).signed_by(&key, &issuer).unwrap();
            fs::write(dir.join(format!("{name}.pem")), certificate.pem()).unwrap();
            fs::write(dir.join(format!("{name}.key")), key.serialize_pem()).unwrap();
        }
        Self(dir)
    }

    /// Returns the path of `ca.pem`, `server.pem`, `server.key`, `client.pem` or `client.key`.
    pub fn path(&self, file: &str) -> String {
        self.0.join(file).to_str().unwrap().to_owned()
    }

    /// Returns the settings that make a Consul serve mutual TLS at `address`.
    pub fn https_settings(&self, address: SocketAddr) -> Value {
        json!({
            "ports": {"https": address.port()},
            "ca_file": self.path("ca.pem"),
            "cert_file": self.path("server.pem"),
            "key_file": self.path("server.key"),
            "verify_incoming_https": true,
        })
    }

    pub(crate) fn client_config(&self) -> ClientConfig {
        ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(self.roots())
            .with_no_client_auth()
    }

    /// Demands a client certificate from the same CA.
    pub(crate) fn server_config(&self) -> ServerConfig {
        let verifier = WebPkiClientVerifier::builder_with_provider(self.roots().into(), provider())
            .build()
            .unwrap();
        self.server_config_with(verifier)
    }

    pub(crate) fn open_server_config(&self) -> ServerConfig {
        self.server_config_with(WebPkiClientVerifier::no_client_auth())
    }

    fn server_config_with(&self, verifier: Arc<dyn ClientCertVerifier>) -> ServerConfig {
        let chain = vec![CertificateDer::from_pem_file(self.path("server.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(self.path("server.key")).unwrap();
        ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .unwrap()
    }

    fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.path("ca.pem")).unwrap()).unwrap();
        roots
    }
}

#[allow(deprecated, reason = "ring is what serin itself is built with")]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}
