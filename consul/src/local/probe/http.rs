//! Runs an HTTP check as Consul's agent does.

use std::collections::VecDeque;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{
    ACCEPT, AUTHORIZATION, CONNECTION, COOKIE, HOST, HeaderValue, LOCATION, USER_AGENT,
};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::time::{Instant, timeout_at};
use url::{Position, Url};

use super::dial::Dialer;
use super::{Driver, Failure};
use crate::local::check::Outcome;
use crate::local::{CheckStatus, HttpProbe};

const MAX_REQUESTS: usize = 10;

pub(super) struct Answer {
    response: Response<Incoming>,
    _connection: Driver,
}

/// Returns the response's head, after any redirects.
pub(super) async fn send(probe: &HttpProbe, dialer: &Dialer) -> Result<Answer, Failure> {
    let mut probe = probe.clone();
    for _ in 0..MAX_REQUESTS {
        let answer = send_once(&probe, dialer).await?;
        let status = answer.response.status().as_u16();
        let is_followed = probe.follows_redirects && matches!(status, 301..=303 | 307 | 308);
        let Some(location) = answer.response.headers().get(LOCATION).filter(|_| is_followed) else {
            return Ok(answer);
        };
        let url = probe.url.join(location.to_str()?)?;
        if url.host() != probe.url.host() {
            [AUTHORIZATION, COOKIE, HOST]
                .into_iter()
                .for_each(|name| drop(probe.headers.remove(name)));
        }
        if status < 307 && probe.method != Method::HEAD {
            (probe.method, probe.body) = (Method::GET, Bytes::new());
        }
        probe.url = url;
    }
    Err(format!("stopped after {MAX_REQUESTS} redirects").into())
}

async fn send_once(probe: &HttpProbe, dialer: &Dialer) -> Result<Answer, Failure> {
    let url = &probe.url;
    let tls = match url.scheme() {
        "http" => None,
        "https" => Some(&probe.tls),
        _ => return Err("a redirect leads to neither http nor https".into()),
    };
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
    let stream = dialer.connect(&format!("{host}:{}", port.unwrap_or(0)), tls, &[]).await?;

    let mut request = Request::new(Full::new(probe.body.clone()));
    *request.method_mut() = probe.method.clone();
    *request.uri_mut() = url[Position::BeforePath..Position::AfterQuery].parse()?;
    let headers = request.headers_mut();
    headers.clone_from(&probe.headers);
    headers.entry(HOST).or_insert(url[Position::BeforeHost..Position::AfterPort].parse()?);
    headers.entry(USER_AGENT).or_insert(HeaderValue::from_static("Consul Health Check"));
    headers.entry(ACCEPT).or_insert(HeaderValue::from_static("text/plain, text/*, */*"));
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    if let Some(credentials) = credentials(url) {
        headers.entry(AUTHORIZATION).or_insert(format!("Basic {credentials}").parse()?);
    }
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let connection = Driver(tokio::spawn(connection));
    Ok(Answer { response: sender.send_request(request).await?, _connection: connection })
}

fn credentials(url: &Url) -> Option<String> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    (pair != ":").then(|| BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&pair))))
}

impl Answer {
    /// The status alone decides. The output has the end of as much of the body as comes in time.
    pub(super) async fn outcome(
        mut self,
        name: &str,
        max_bytes: usize,
        deadline: Instant,
    ) -> Outcome {
        let (code, mut end) = (self.response.status(), VecDeque::new());
        let read = async {
            while let Some(Ok(frame)) = self.response.body_mut().frame().await {
                let data = frame.into_data().unwrap_or_default();
                end.extend(&data[data.len().saturating_sub(max_bytes)..]);
                end.drain(..end.len().saturating_sub(max_bytes));
            }
        };
        let _ = timeout_at(deadline, read).await;
        let status = match code {
            StatusCode::TOO_MANY_REQUESTS => CheckStatus::Warning,
            _ if code.is_success() => CheckStatus::Passing,
            _ => CheckStatus::Critical,
        };
        let body = String::from_utf8_lossy(end.make_contiguous());
        // A byte that is not text takes three as a replacement character.
        let body = &body[body.ceil_char_boundary(body.len().saturating_sub(max_bytes))..];
        Outcome { status, output: format!("{name}: {code} Output: {body}") }
    }
}
