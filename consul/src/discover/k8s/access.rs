//! Finds the API server, and the credentials for it.

use std::env::split_paths;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde_json::Value;
use tokio_rustls::TlsConnector;

use super::kubeconfig;
use crate::discover::DiscoverError;
use crate::discover::environment::{Environment, read, read_token};
use crate::discover::fetch::{Call, Url, system_verification};
use crate::tls::{self, Verification};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub(super) struct Access {
    pub(super) server: Url,
    pub(super) server_name: Option<String>,
    pub(super) token: Option<String>,
    pub(super) trust: Trust,
    /// A certificate and its key, in PEM.
    pub(super) identity: Option<(String, String)>,
}

pub(super) enum Trust {
    System,
    Pem(String),
    Anyone,
}

impl Access {
    pub(super) fn find(given: Option<&str>, env: &Environment) -> Result<Self, DiscoverError> {
        if let Some(path) = given {
            let in_home = path.strip_prefix("~/").and_then(|rest| env.in_home(rest));
            return kubeconfig::load(&[in_home.unwrap_or_else(|| path.into())]);
        }
        let mut paths: Vec<PathBuf> = match env.get("KUBECONFIG") {
            Some(list) => split_paths(list).collect(),
            None => env.in_home(".kube/config").into_iter().collect(),
        };
        paths.retain(|path| path.is_file());
        if paths.is_empty() {
            Self::in_cluster(env, Path::new(SERVICE_ACCOUNT))
        } else {
            kubeconfig::load(&paths)
        }
    }

    pub(super) fn in_cluster(env: &Environment, account: &Path) -> Result<Self, DiscoverError> {
        let port = env.get("KUBERNETES_SERVICE_PORT").unwrap_or("443");
        let server = env.get("KUBERNETES_SERVICE_HOST").and_then(|host| {
            let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
            Url::parse(&format!("{host}:{port}"))
        });
        let nowhere =
            "this is no pod, and no file is at KUBECONFIG or ~/.kube/config; give kubeconfig=";
        Ok(Self {
            server: server.ok_or_else(|| DiscoverError::Setup(nowhere.to_owned()))?,
            server_name: None,
            token: Some(read_token(&account.join("token"))?),
            trust: Trust::Pem(read(&account.join("ca.crt"))?),
            identity: None,
        })
    }

    pub(super) fn get(&self, path: &str) -> Result<Call, DiscoverError> {
        let mut call = Call {
            tls: self.server.is_https().then(|| self.tls()).transpose()?,
            server_name: self.server_name.clone(),
            explain: |body| {
                Some(serde_json::from_str::<Value>(body).ok()?["message"].as_str()?.to_owned())
            },
            ..Call::get("the Kubernetes API", self.server.join(path)?)
        };
        // As with kubectl, a token never travels unencrypted.
        if let Some(token) = self.token.as_deref().filter(|_| self.server.is_https()) {
            call = call.header("authorization", &format!("Bearer {token}")).secret(Some(token));
        }
        Ok(call.header("accept", "application/json"))
    }

    fn tls(&self) -> Result<TlsConnector, DiscoverError> {
        let bad = |problem: &str| DiscoverError::Setup(format!("for Kubernetes, {problem}"));
        let check = match &self.trust {
            Trust::System => system_verification()?,
            Trust::Pem(pem) => tls::root_store(certificates(pem))
                .map(Verification::IssuerAndName)
                .ok_or_else(|| bad("the certificate authority holds no usable certificate"))?,
            Trust::Anyone => Verification::Nothing,
        };
        let identity = self.identity.as_ref().map(|(certificate, key)| {
            // The parser's own message can quote the key.
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
                .map_err(|_| bad("client-key holds no unencrypted PEM private key"))?;
            CertifiedKey::from_der(certificates(certificate), key, &tls::provider()).map_err(
                |error| bad(&format!("client-key does not fit client-certificate: {error}")),
            )
        });
        tls::connector(check, identity.transpose()?.map(Arc::new))
            .map_err(|error| bad(&error.to_string()))
    }
}

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok).collect()
}
