//! Sends one HTTP request to a provider, on a connection of its own.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use percent_encoding::utf8_percent_encode;
use rustls::RootCertStore;
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use tokio_rustls::TlsConnector;

use super::DiscoverError;
use crate::http::COMPONENT;
use crate::secret::excerpt;
use crate::tls::{self, Verification};

pub(super) const URL_RULE: &str = "must be an http or https URL with no user name in it";

const MAX_REPLY_BYTES: usize = 64 << 20;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub(super) struct Url(Uri);

impl Url {
    /// A URL with no scheme uses `https`, as it does in the AWS and Kubernetes libraries.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("https", text.trim()));
        let uri: Uri = format!("{}://{rest}", scheme.to_ascii_lowercase()).parse().ok()?;
        let authority = uri.authority()?;
        let is_usable = matches!(uri.scheme_str(), Some("http" | "https"))
            && !authority.as_str().contains('@')
            && !authority.host().is_empty()
            && (authority.port().is_some() || authority.as_str() == authority.host());
        is_usable.then_some(Self(uri))
    }

    pub(super) fn join(&self, path: &str) -> Result<Self, DiscoverError> {
        Self::parse(&format!("{}{path}", self.text().trim_end_matches('/'))).ok_or_else(|| {
            DiscoverError::Setup(format!("cannot form a URL under {}", self.authority()))
        })
    }

    pub(super) fn text(&self) -> String {
        self.0.to_string()
    }

    pub(super) fn is_https(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    pub(super) fn host(&self) -> &str {
        self.0.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    fn authority(&self) -> &str {
        self.0.authority().map_or("", |authority| authority.as_str())
    }
}

pub(super) fn encode(text: &str) -> String {
    utf8_percent_encode(text, COMPONENT).to_string()
}

/// Encodes a query string or a form's body.
pub(super) fn form(fields: &[(&str, &str)]) -> String {
    let fields = fields.iter().filter(|(_, value)| !value.is_empty());
    fields.map(|(name, value)| format!("{name}={}", encode(value))).collect::<Vec<_>>().join("&")
}

pub(super) fn system_verification() -> Result<Verification, DiscoverError> {
    let roots = tls::root_store(rustls_native_certs::load_native_certs().certs);
    let none = "this system has no CA certificates; install them or set SSL_CERT_FILE";
    roots.map(Verification::IssuerAndName).ok_or_else(|| DiscoverError::Setup(none.to_owned()))
}

pub(super) struct Call {
    /// The name of the service, for error messages.
    pub(super) service: &'static str,
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: String,
    /// The secrets to hide if an error's body echoes them.
    pub(super) secrets: Vec<String>,
    /// With `None`, the system's CAs are trusted.
    pub(super) tls: Option<TlsConnector>,
    pub(super) server_name: Option<String>,
    pub(super) time_limit: Duration,
    /// Finds the message in an error's body.
    pub(super) explain: fn(&str) -> Option<String>,
}

impl Call {
    pub(super) fn get(service: &'static str, url: Url) -> Self {
        Self {
            service,
            method: Method::GET,
            url,
            headers: Vec::new(),
            body: String::new(),
            secrets: Vec::new(),
            tls: None,
            server_name: None,
            time_limit: Duration::from_secs(10),
            explain: |_| None,
        }
    }

    pub(super) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    pub(super) fn secret(mut self, secret: Option<&str>) -> Self {
        self.secrets.extend(secret.map(str::to_owned));
        self
    }

    pub(super) async fn json<T: DeserializeOwned>(self) -> Result<T, DiscoverError> {
        let unexpected = DiscoverError::Unexpected(self.service);
        // The parser's own message can quote a secret.
        serde_json::from_str(&self.text().await?).map_err(|_| unexpected)
    }

    /// Returns the body of a 200 reply. Redirects are not followed, because they would pass the
    /// credentials on.
    pub(super) async fn text(self) -> Result<String, DiscoverError> {
        let service = self.service;
        let (status, body) = tokio::time::timeout(self.time_limit, self.send())
            .await
            .unwrap_or_else(|_| Err("timed out".into()))
            .map_err(|error| DiscoverError::Unreachable {
                service,
                address: self.url.authority().to_owned(),
                cause: root_cause(&*error),
            })?;
        let body = String::from_utf8_lossy(&body).into_owned();
        if status == StatusCode::OK {
            return Ok(body);
        }
        let message = match (self.explain)(&body) {
            Some(words) => format!("{status}: {}", excerpt(&words, &self.secrets)),
            None => status.to_string(),
        };
        Err(DiscoverError::Refused { service, message })
    }

    async fn send(&self) -> Result<(StatusCode, Bytes), Failure> {
        let mut request = Request::builder()
            .method(self.method.clone())
            .uri(&self.url.0)
            // hyper would leave out a default port, but AWS's signature covers the host as written.
            .header("host", self.url.authority())
            .header("user-agent", concat!("serin/", env!("CARGO_PKG_VERSION")));
        if self.method != Method::GET {
            // hyper leaves this header out of an empty PUT, and some servers refuse that.
            request = request.header("content-length", self.body.len());
        }
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let request = request.body(Full::new(Bytes::from(self.body.clone())))?;
        let client = Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(0)
            .build(self.connector()?);
        let (head, body) = client.request(request).await?.into_parts();
        Ok((head.status, Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes()))
    }

    fn connector(&self) -> Result<HttpsConnector<HttpConnector>, Failure> {
        let tls = match &self.tls {
            Some(tls) => tls.clone(),
            None if self.url.is_https() => tls::connector(system_verification()?, None)?,
            // Plain HTTP must work on a system that has no CA certificates.
            None => tls::connector(Verification::IssuerAndName(RootCertStore::empty()), None)?,
        };
        let name = self.server_name.as_deref().unwrap_or(self.url.host()).to_owned();
        let server_name = Arc::new(move |_: &Uri| ServerName::try_from(name.clone()));
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        Ok(HttpsConnector::new(tcp, tls.config().clone(), false, server_name))
    }
}

/// Returns the innermost error's message. The outer ones say only things like "client error".
fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpSocket;

    use super::*;

    #[tokio::test]
    async fn a_failed_connection_is_reported_with_its_cause() {
        // A socket that is bound and does not listen refuses connections.
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = socket.local_addr().unwrap();
        let call = Call::get("EC2", Url::parse(&format!("http://{address}")).unwrap());
        let error = call.text().await.unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("cannot reach EC2 at {address}: Connection refused")),
            "{error}"
        );
    }
}
