//! Tests TLS and auto_encrypt.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, PublicKeyData};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use tempfile::NamedTempFile;
use tokio_rustls::TlsAcceptor;

use super::server::Call;
use super::*;
use crate::rpc::auto_encrypt::UNIX_EPOCH_IN_GO;
use crate::tls::{provider, root_store};

struct Authority(CertifiedIssuer<'static, KeyPair>, NamedTempFile);

/// An uncompressed P-256 point.
struct Point(Vec<u8>);

impl PublicKeyData for Point {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, issuer.pem()).unwrap();
        Self(issuer, file)
    }

    fn trusted(&self) -> RpcConfig {
        RpcConfig { ca_file: Some(self.1.path().into()), ..RpcConfig::default() }
    }

    fn issue(&self, name: &str, key: &impl PublicKeyData) -> rcgen::Certificate {
        CertificateParams::new([name.to_owned()]).unwrap().signed_by(key, &self.0).unwrap()
    }

    async fn cluster(&self, size: usize) -> Cluster {
        let key = KeyPair::generate().unwrap();
        let roots = Arc::new(root_store(vec![self.0.der().clone()]).unwrap());
        let clients = WebPkiClientVerifier::builder_with_provider(roots, provider());
        let chain = vec![self.issue("server.dc1.consul", &key).der().clone()];
        let config = rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients.allow_unauthenticated().build().unwrap())
            .with_single_cert(chain, PrivateKeyDer::try_from(key.serialize_der()).unwrap())
            .unwrap();
        Cluster::start(size, Some(TlsAcceptor::from(Arc::new(config)))).await
    }

    /// Answers with a certificate that is said to last `seconds`, and returns it.
    async fn sign(&self, mut call: Call, seconds: u64) -> Vec<u8> {
        #[derive(serde::Serialize)]
        #[serde(untagged)]
        enum Field {
            Text(String),
            Bytes(serde_bytes::ByteBuf),
        }
        assert_eq!((&*call.method, &call.body["Token"]), ("AutoEncrypt.Sign", &json!("agent")));
        let lines = call.body["CSR"].as_str().unwrap().lines();
        let csr = String::from_iter(lines.filter(|line| !line.starts_with('-')));
        let csr = BASE64_STANDARD.decode(csr).unwrap();
        assert!(String::from_utf8_lossy(&csr).contains("/agent/client/dc/dc1/id/me"));
        let point = csr.windows(4).position(|bytes| bytes == b"\x03\x42\x00\x04").unwrap() + 3;
        let cert = self.issue("client", &Point(csr[point..point + 65].to_vec()));
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let end = (UNIX_EPOCH_IN_GO + now + seconds).to_be_bytes();
        let end = [&[1][..], &end, &[0, 0, 0, 0, 0xff, 0xff]].concat();
        let issued =
            [("CertPEM", Field::Text(cert.pem())), ("ValidBefore", Field::Bytes(end.into()))];
        let issued = std::collections::BTreeMap::from(issued);
        call.reply("", std::collections::BTreeMap::from([("IssuedCert", issued)])).await;
        cert.der().to_vec()
    }
}

#[tokio::test]
async fn the_issuer_is_always_checked_and_the_name_when_asked() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    for (ca, domain, verify_server_hostname, trusted) in [
        (&authority, "consul.", true, true),
        (&authority, "other", true, false),
        (&authority, "other", false, true),
        (&stranger, "consul", false, false),
    ] {
        let mut cluster = authority.cluster(1).await;
        let config =
            RpcConfig { domain: Some(domain.into()), verify_server_hostname, ..ca.trusted() };
        let mut values = follow(&cluster.client(config));
        tokio::select! {
            _ = cluster.call() => assert!(trusted),
            outcome = values.recv() => {
                assert!(!trusted && format!("{outcome:?}").contains("Tls"), "{outcome:?}");
            }
        }
    }
}

#[test]
fn verifying_needs_a_ca() {
    let config = RpcConfig { verify_outgoing: true, ..RpcConfig::default() };
    let error = Client::rpc(config, tokio::sync::watch::channel(Vec::new()).1).unwrap_err();
    assert!(error.to_string().contains("ca_file"));
}

#[tokio::test]
async fn auto_encrypt_renews_through_a_refusal_and_the_next_connection_uses_it() {
    let authority = Authority::new();
    let mut cluster = authority.cluster(2).await;
    let config =
        RpcConfig { auto_encrypt: true, agent_token: Some("agent".into()), ..authority.trusted() };
    let mut values = follow(&cluster.client(config));
    let first = authority.sign(cluster.call().await, 3).await;
    let mut calls = [cluster.call().await, cluster.call().await];
    calls.sort_by(|a, b| a.method.cmp(&b.method));
    let [mut renewal, read] = calls;
    assert_eq!(read.peer, Some(first));

    renewal.reply("No cluster leader", json!({})).await;
    let second = authority.sign(cluster.call().await, 3).await;
    // The request for a third shows that the second is in use.
    let _third = cluster.call().await;
    cluster.list.send_modify(|list| drop(list.remove(read.server)));
    let mut read = cluster.call().await;
    assert_eq!(read.peer, Some(second));
    read.reply("", key(5, "first")).await;
    assert_eq!(next(&mut values).await, "first");
}
