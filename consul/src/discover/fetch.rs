//! Sends one HTTP request to a provider, on a connection of its own.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use percent_encoding::utf8_percent_encode;
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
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
                cause: match error.source() {
                    Some(cause) => format!("{error}: {cause}"),
                    None => error.to_string(),
                },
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
        let port = self.url.0.port_u16().unwrap_or(if self.url.is_https() { 443 } else { 80 });
        let stream = TcpStream::connect((self.url.host(), port)).await?;
        if !self.url.is_https() {
            return self.exchange(stream).await;
        }
        let connector = match &self.tls {
            Some(connector) => connector.clone(),
            None => tls::connector(system_verification()?, None)?,
        };
        let name = ServerName::try_from(self.server_name.as_deref().unwrap_or(self.url.host()))?;
        self.exchange(connector.connect(name.to_owned(), stream).await?).await
    }

    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<(StatusCode, Bytes), Failure> {
        let uri = &self.url.0;
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut request = Request::builder()
            .method(self.method.clone())
            .uri(format!("{}{query}", uri.path()))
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
        let (mut connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        let (head, body) = connection.send_request(request).await?.into_parts();
        Ok((head.status, Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes()))
    }
}
