//! Asks a server for a client certificate. The key never leaves memory.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rcgen::{CertificateParams, DistinguishedName, KeyPair, SanType};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;
use serde::Deserialize;
use serde_bytes::ByteBuf;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::RpcConfig;
use super::call::{self, Caller};
use super::dial::Socket;
use crate::error::Error;
use crate::secret;
use crate::tls;

/// The server replaces this with the cluster's own trust domain.
const TRUST_DOMAIN: &str = "11111111-2222-3333-4444-555555555555.consul";
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const MAX_REPLY_BYTES: usize = 4 << 20;

/// Go counts seconds from the year 1.
pub(super) const UNIX_EPOCH_IN_GO: u64 = 62_135_596_800;

/// The time until renewal if a certificate's expiry is unreadable, or past by this machine's clock.
const FALLBACK_RENEWAL: Duration = Duration::from_secs(600);

pub(super) struct CertificateRequester {
    caller: Caller,
    node: String,
}

pub(super) struct Issued {
    pub(super) identity: Arc<CertifiedKey>,
    pub(super) roots: Vec<CertificateDer<'static>>,
    pub(super) verify_server_hostname: bool,
    expires: Option<SystemTime>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Signed {
    issued_cert: Certificate,
    #[serde(rename = "ConnectCARoots")]
    connect_roots: Option<Roots>,
    #[serde(rename = "ManualCARoots")]
    manual_roots: Option<Vec<Option<String>>>,
    verify_server_hostname: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Certificate {
    #[serde(rename = "CertPEM")]
    pem: String,
    valid_before: Option<ByteBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Roots {
    roots: Option<Vec<Option<Root>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Root {
    root_cert: Option<String>,
}

impl CertificateRequester {
    pub(super) fn new(config: &RpcConfig, caller: &Caller) -> Self {
        let token = config.agent_token.as_deref().and_then(secret::clean_token);
        let token = token.or_else(|| caller.token.clone());
        Self { caller: Caller { token, ..caller.clone() }, node: config.node_name.clone() }
    }

    pub(super) async fn request(&self, mut socket: Socket) -> Result<Issued, Error> {
        let (key, csr) = self.signing_request().map_err(unusable)?;
        let request = self.caller.request("AutoEncrypt.Sign", json!({"CSR": csr}));
        let reply = call::exchange(&mut socket, request, MAX_REPLY_BYTES, || ()).await.map_err(
            |error| match error {
                Error::Disconnected(cause) => call::disconnected(format!(
                    "{cause} (do the servers set auto_encrypt.allow_tls?)"
                )),
                error => error,
            },
        )?;
        let _ = socket.shutdown().await;
        let needs = || format!("node:write on {:?}, for auto_encrypt", self.node);
        let signed: Signed = call::parse(&self.caller.body(reply, needs)?)?;

        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let chain = certificates(&signed.issued_cert.pem);
        let identity = CertifiedKey::from_der(chain, key, &tls::provider()).map_err(unusable)?;
        let connect = signed.connect_roots.and_then(|roots| roots.roots).into_iter().flatten();
        let roots =
            connect.map(|root| root?.root_cert).chain(signed.manual_roots.into_iter().flatten());
        Ok(Issued {
            identity: Arc::new(identity),
            roots: roots.flatten().flat_map(|pem| certificates(&pem)).collect(),
            verify_server_hostname: signed.verify_server_hostname == Some(true),
            expires: signed.issued_cert.valid_before.and_then(|time| go_time(&time)),
        })
    }

    fn signing_request(&self) -> Result<(KeyPair, String), rcgen::Error> {
        let node = utf8_percent_encode(&self.node, SEGMENT);
        let id =
            format!("spiffe://{TRUST_DOMAIN}/agent/client/dc/{}/id/{node}", self.caller.datacenter);
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(rcgen::DnType::CommonName, "serin");
        params.subject_alt_names = vec![SanType::URI(id.try_into()?)];
        // Consul's agents use this kind of key, so every CA provider accepts it.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let csr = params.serialize_request(&key)?.pem()?;
        Ok((key, csr))
    }
}

impl Issued {
    /// Returns when to renew: after half to three quarters of the remaining life. The time is
    /// random, so that many clients do not renew together.
    pub(super) fn renew_in(&self, now: SystemTime) -> Duration {
        let left = self.expires.and_then(|expires| expires.duration_since(now).ok());
        left.map_or(FALLBACK_RENEWAL, |left| left.mul_f64(0.5 + fastrand::f64() / 4.0))
            .max(Duration::from_secs(1))
    }
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok).collect()
}

/// Decodes Go's binary time: a version byte, and then the seconds. The fraction and the zone that
/// follow do not matter here.
fn go_time(bytes: &[u8]) -> Option<SystemTime> {
    let seconds = u64::from_be_bytes(bytes.get(1..9)?.try_into().ok()?);
    UNIX_EPOCH.checked_add(Duration::from_secs(seconds.checked_sub(UNIX_EPOCH_IN_GO)?))
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::Unexpected(format!("auto_encrypt gave no usable certificate: {cause}"))
}
