//! Reads TLS files and verifies certificates, for every transport.

use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_rustls::TlsConnector;

use crate::error::ConfigError;

/// The name of a setting, for error messages, and the path if one is set.
pub(crate) type PathSetting = (&'static str, Option<PathBuf>);

#[derive(Clone, Debug)]
pub(crate) struct Files {
    pub(crate) ca_file: PathSetting,
    pub(crate) ca_folder: PathSetting,
    pub(crate) cert: PathSetting,
    pub(crate) key: PathSetting,
}

/// What is verified in a server's certificate.
pub(crate) enum Verification {
    IssuerAndName(RootCertStore),
    Issuer(RootCertStore),
    Nothing,
}

impl Files {
    pub(crate) fn any(&self) -> bool {
        [&self.ca_file, &self.ca_folder, &self.cert, &self.key].iter().any(|it| it.1.is_some())
    }

    /// Returns a value whose hash changes whenever the contents of the files do.
    pub(crate) fn contents(&self) -> impl Hash {
        let (setting, folder) = &self.ca_folder;
        let folder = folder.as_ref().and_then(|folder| certificates_under(setting, folder).ok());
        let read = |(_, path): &PathSetting| fs::read(path.as_ref()?).ok();
        ([&self.ca_file, &self.cert, &self.key].map(read), folder)
    }

    /// Returns the certificates in the CA file, or else in the CA folder. Returns `None` if neither
    /// is set.
    pub(crate) fn roots(&self) -> Result<Option<RootCertStore>, ConfigError> {
        let (setting, path, found) = match (&self.ca_file, &self.ca_folder) {
            ((setting, Some(file)), _) => (setting, file, certificates(setting, file)?),
            (_, (setting, Some(folder))) => {
                let found = certificates_under(setting, folder);
                (setting, folder, found.map_err(|error| bad_file(setting, folder, error))?)
            }
            _ => return Ok(None),
        };
        let roots = root_store(found);
        roots.map(Some).ok_or_else(|| bad_file(setting, path, "it holds no usable CA certificate"))
    }

    /// Returns the client certificate and its key, if they are set.
    pub(crate) fn identity(&self) -> Result<Option<Arc<CertifiedKey>>, ConfigError> {
        match (&self.cert, &self.key) {
            ((_, None), (_, None)) => Ok(None),
            ((cert_setting, Some(cert)), (key_setting, Some(key))) => {
                let chain = certificates(cert_setting, cert)?;
                CertifiedKey::from_der(chain, private_key(key_setting, key)?, &provider())
                    .map(|identity| Some(Arc::new(identity)))
                    .map_err(|error| {
                        bad_file(
                            key_setting,
                            key,
                            format!("it does not fit {cert_setting}: {error}"),
                        )
                    })
            }
            ((variable, None), _) | (_, (variable, None)) => Err(ConfigError::Variable {
                variable,
                problem: "must be set too: a client certificate and its key go together",
            }),
        }
    }
}

/// The cipher suites that a connection may use. They also decide the versions of TLS.
pub(crate) struct Policy(Arc<crypto::CryptoProvider>);

impl Policy {
    /// As in Consul, `suites` apply only to TLS 1.2, and an empty list allows all.
    pub(crate) fn new(requires_tls13: bool, suites: &[String]) -> Self {
        let mut provider = Arc::unwrap_or_clone(provider());
        provider.cipher_suites.retain(|suite| {
            let name = suite.suite().as_str().unwrap_or_default();
            let is_listed = suites.iter().any(|it| it.eq_ignore_ascii_case(name));
            suite.tls13().is_some() || !requires_tls13 && (suites.is_empty() || is_listed)
        });
        Self(provider.into())
    }

    pub(crate) fn connector(
        &self,
        check: Verification,
        identity: Option<Arc<CertifiedKey>>,
    ) -> Result<TlsConnector, ConfigError> {
        connector_with(self.0.clone(), check, identity)
    }
}

pub(crate) fn connector(
    check: Verification,
    identity: Option<Arc<CertifiedKey>>,
) -> Result<TlsConnector, ConfigError> {
    connector_with(provider(), check, identity)
}

fn connector_with(
    provider: Arc<crypto::CryptoProvider>,
    check: Verification,
    identity: Option<Arc<CertifiedKey>>,
) -> Result<TlsConnector, ConfigError> {
    let algorithms = provider.signature_verification_algorithms;
    let any_name = |roots| Arc::new(AnyName { roots, algorithms });
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| ConfigError::Tls(error.to_string()))?;
    let builder = match check {
        Verification::IssuerAndName(roots) => builder.with_root_certificates(roots),
        Verification::Issuer(roots) => {
            builder.dangerous().with_custom_certificate_verifier(any_name(Some(roots)))
        }
        Verification::Nothing => {
            builder.dangerous().with_custom_certificate_verifier(any_name(None))
        }
    };
    let client = match identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(client).into())
}

/// rustls deprecates ring because it lacks post-quantum key exchange, but ring is quick to build.
#[allow(deprecated)]
pub(crate) fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

/// Returns `None` if no certificate is usable.
pub(crate) fn root_store(found: Vec<CertificateDer<'static>>) -> Option<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found);
    (!roots.is_empty()).then_some(roots)
}

/// A CA folder may also hold keys and notes, so a file with no certificate is skipped.
fn certificates_under(
    setting: &'static str,
    folder: &Path,
) -> io::Result<Vec<CertificateDer<'static>>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            found.extend(certificates_under(setting, &entry.path())?);
        } else if entry.path().is_file() {
            found.extend(certificates(setting, &entry.path()).unwrap_or_default());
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

fn private_key(variable: &'static str, path: &Path) -> Result<PrivateKeyDer<'static>, ConfigError> {
    // The parser's own message can quote the key.
    PrivateKeyDer::from_pem_slice(&read_pem(variable, path)?)
        .map_err(|_| bad_file(variable, path, "it holds no unencrypted PEM private key"))
}

fn read_pem(variable: &'static str, path: &Path) -> Result<Vec<u8>, ConfigError> {
    serin_util::text::read_bytes(path).map_err(|error| bad_file(variable, path, error))
}

fn bad_file(variable: &'static str, path: &Path, problem: impl fmt::Display) -> ConfigError {
    ConfigError::File { variable, path: path.to_owned(), problem: problem.to_string() }
}

/// Accepts a certificate for any name. With no `roots`, it also accepts any issuer.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        cert: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let cert = ParsedCertificate::try_from(cert)?;
            verify_server_cert_signed_by_trust_anchor(
                &cert,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, cert, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_leaves_only_the_suites_of_tls12_that_it_names() {
        let of_tls12 = |requires_tls13, suites: &[String]| {
            let Policy(provider) = Policy::new(requires_tls13, suites);
            assert!(provider.cipher_suites.iter().any(|suite| suite.tls13().is_some()));
            provider.cipher_suites.iter().filter(|suite| suite.tls13().is_none()).count()
        };
        let one = ["TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384".to_owned()];
        assert!(of_tls12(false, &[]) > 1);
        assert_eq!([of_tls12(false, &one), of_tls12(true, &one), of_tls12(true, &[])], [1, 0, 0]);
    }
}
