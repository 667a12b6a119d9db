//! A client of the admin API, for the commands that ask a running sidecar.

mod target;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::{AUTHORIZATION, HOST};
use hyper::{Method, Request, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::ServerName;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serin_routing::text::printable;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::UsageError;
use super::listen::{DEFAULT_ADMIN, parse_server_name};
use crate::net::{Role, Stream, TokenSource, Tokens, exchange, tls};
use target::{Place, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 1 << 30;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// The sidecar's admin API: HOST:PORT, https://HOST:PORT or unix:PATH [default: 127.0.0.1:7461]
    #[arg(long, value_name = "ADDR")]
    admin: Option<Target>,

    /// A file with its token; or put the token itself in SERIN_ADMIN_TOKEN
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,

    /// Use TLS, and trust these authorities [default: the system's, with https://]
    #[arg(long, value_name = "FILE")]
    admin_ca: Option<PathBuf>,

    /// Use TLS, and expect this name in the certificate [default: the host of --admin]
    #[arg(long, value_name = "NAME", value_parser = parse_server_name)]
    admin_server_name: Option<String>,
}

pub(super) struct Client {
    target: Target,
    tokens: Option<Tokens>,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

impl Args {
    pub(super) fn is_named(&self) -> bool {
        self.admin.is_some()
    }

    /// Reads the token and the CA certificates, but opens no connection yet.
    pub(super) fn client(self) -> Result<Client, UsageError> {
        let source =
            TokenSource::find(self.admin_token_file.as_deref(), Role::Admin.token_variable())?;
        let target =
            self.admin.map_or_else(|| DEFAULT_ADMIN.parse().map_err(anyhow::Error::msg), Ok)?;
        let secure = target.https || self.admin_ca.is_some() || self.admin_server_name.is_some();
        let tls = secure.then(|| {
            let config = tls::client(self.admin_ca.as_deref(), "--admin-ca", None)?;
            let name = self.admin_server_name.unwrap_or_else(|| target.host().to_owned());
            anyhow::Ok((Arc::new(config).into(), name.try_into()?))
        });
        Ok(Client { tls: tls.transpose()?, tokens: source.map(|source| source.tokens), target })
    }
}

impl Client {
    /// Sends a request with no body, and parses the JSON of a 200 response.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
    ) -> anyhow::Result<T> {
        self.read(&self.send(method, path, Vec::new()).await?)
    }

    /// Works like [`ask`](Self::ask), but posts a JSON body.
    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.read(&self.send(Method::POST, path, serde_json::to_vec(body)?).await?)
    }

    fn read<T: DeserializeOwned>(&self, answer: &[u8]) -> anyhow::Result<T> {
        serde_json::from_slice(answer).map_err(|_| {
            anyhow!("cannot read the answer of {self}; is that the sidecar's --admin address?")
        })
    }

    /// Returns the body of a 200 response. Any other outcome is an error that says what to do.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<Bytes> {
        let target = &self.target;
        let stream = self.connect().await?;
        let answer = timeout(ANSWER_TIMEOUT, self.exchange(stream, method, path, body)).await;
        let answer = answer.map_err(|_| {
            anyhow!("{target} did not answer within {ANSWER_TIMEOUT:?}; look at the sidecar's log")
        })?;
        let (status, body) = answer.map_err(|error| {
            let hint = if self.tls.is_some() { "" } else { " If it serves TLS, give --admin-ca FILE" };
            anyhow!("{target} gave no HTTP answer ({error}). Is that the sidecar's --admin address?{hint}")
        })?;
        let how = "give the sidecar's admin token in --admin-token-file FILE or SERIN_ADMIN_TOKEN";
        match status {
            StatusCode::OK => Ok(body),
            StatusCode::UNAUTHORIZED if self.tokens.is_some() => {
                bail!("{target} refused the token; {how}")
            }
            StatusCode::UNAUTHORIZED => bail!("{target} needs a token; {how}"),
            StatusCode::METHOD_NOT_ALLOWED => {
                bail!("{target} does not know this request; upgrade the sidecar there")
            }
            _ => {
                let text = String::from_utf8_lossy(&body);
                let line = printable(text.lines().next().unwrap_or_default());
                bail!("{target} answered {status}: {line:.300}")
            }
        }
    }

    async fn connect(&self) -> anyhow::Result<Box<dyn Stream>> {
        let target = &self.target;
        let open = async {
            Ok::<Box<dyn Stream>, _>(match &target.place {
                Place::Host(host, port) => {
                    Box::new(TcpStream::connect((host.as_str(), *port)).await?)
                }
                Place::Unix(path) => Box::new(UnixStream::connect(path).await?),
            })
        };
        let stream = in_time(open).await.with_context(|| {
            format!("cannot reach a sidecar at {target} (start `serin run`, or say where it is with --admin)")
        })?;
        let Some((tls, name)) = &self.tls else { return Ok(stream) };
        let stream = in_time(tls.connect(name.clone(), stream)).await.with_context(|| {
            format!("TLS with {target} failed (check --admin-ca, --admin-server-name, and that it serves TLS)")
        })?;
        Ok(Box::new(stream))
    }

    async fn exchange(
        &self,
        stream: Box<dyn Stream>,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<(StatusCode, Bytes), Box<dyn std::error::Error + Send + Sync>> {
        let mut request =
            Request::builder().method(method).uri(path).header(HOST, self.target.authority());
        if let Some(tokens) = &self.tokens {
            request = request.header(AUTHORIZATION, tokens.bearer());
        }
        let (head, body) = exchange(stream, request.body(body.into())?).await?.into_parts();
        Ok((head.status, Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes()))
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target.fmt(f)
    }
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(CONNECT_TIMEOUT, step).await.map_err(|_| io::ErrorKind::TimedOut)?
}

/// Percent-encodes text for use as the value of a query parameter.
pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
