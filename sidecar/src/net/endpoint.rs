//! A URL that a user has given, such as a webhook. It is often a secret, so no message shows it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Request, Response, Uri};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{Stream, exchange, tls};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 16 << 20;

pub(crate) struct Endpoint {
    url: Uri,
    tls: Option<TlsConnector>,
}

impl Endpoint {
    /// `what` names the URL in messages, as in "the webhook".
    pub(crate) fn new(what: &str, url: &str) -> anyhow::Result<Self> {
        let url = url.trim().parse::<Uri>().ok();
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.with_context(|| format!("{what} is not an http:// or https:// URL"))?;
        ensure!(
            url.authority().is_some_and(|it| !it.as_str().contains('@')),
            "{what}'s URL may not have a user or password"
        );
        let tls = (url.scheme_str() == Some("https"))
            .then(|| tls::client(None, "SSL_CERT_FILE", None))
            .transpose()?;
        Ok(Self { url, tls: tls.map(|config| Arc::new(config).into()) })
    }

    pub(crate) fn host(&self) -> &str {
        self.url.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// Returns as soon as the response begins.
    pub(crate) async fn post(
        &self,
        content_type: &str,
        body: Bytes,
    ) -> anyhow::Result<Response<Incoming>> {
        let post = async {
            let port = self.url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 });
            let socket = TcpStream::connect((self.host(), port)).await?;
            let stream: Box<dyn Stream> = match &self.tls {
                Some(tls) => {
                    Box::new(tls.connect(self.host().to_owned().try_into()?, socket).await?)
                }
                None => Box::new(socket),
            };
            let request = Request::post(self.url.path_and_query().map_or("/", |it| it.as_str()))
                .header(HOST, self.url.authority().map_or("", |it| it.as_str()))
                .header(CONTENT_TYPE, content_type);
            Ok(exchange(stream, request.body(body)?).await?)
        };
        timeout(TIMEOUT, post).await.context("no answer")?
    }

    pub(crate) async fn body_of(response: Response<Incoming>) -> anyhow::Result<Bytes> {
        let body = timeout(TIMEOUT, Limited::new(response.into_body(), MAX_BODY_BYTES).collect());
        Ok(body.await.context("no answer")?.map_err(anyhow::Error::from_boxed)?.to_bytes())
    }
}
