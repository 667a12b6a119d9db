//! Posts each step and verdict to a URL. A rollout never waits for the webhook.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Request, Uri};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::record::Rollout;
use crate::net::{Stream, exchange, tls};

const TRIES: u32 = 3;
const TIMEOUT: Duration = Duration::from_secs(5);
const QUEUE: usize = 64;

enum Job {
    Post(Bytes),
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(crate) struct Webhook(mpsc::Sender<Job>);

/// The webhook's endpoint. Its URL is often a secret, so messages show only the host.
struct Receiver {
    url: Uri,
    tls: Option<TlsConnector>,
}

impl Webhook {
    pub(crate) fn new(url: &str) -> anyhow::Result<Self> {
        let url = url
            .trim()
            .parse::<Uri>()
            .ok()
            .filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.context("the webhook is not an http:// or https:// URL")?;
        ensure!(
            url.authority().is_some_and(|it| !it.as_str().contains('@')),
            "the webhook's URL may not have a user or password"
        );
        let tls = (url.scheme_str() == Some("https"))
            .then(|| tls::client(None, "SSL_CERT_FILE", None))
            .transpose()?;
        let (jobs, queue) = mpsc::channel(QUEUE);
        tokio::spawn(Receiver { url, tls: tls.map(|config| Arc::new(config).into()) }.serve(queue));
        Ok(Self(jobs))
    }

    /// Queues a post about the rollout's last event.
    pub(super) fn notify(&self, rollout: &Rollout) {
        let (Rollout { id, app, version, .. }, Some(event)) = (rollout, rollout.events.last())
        else {
            return;
        };
        // Chat services show `text`, and read some of it as markup.
        let text = format!("serin: {app} {version} {event}")
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        let body = json!({"text": text, "id": id, "app": app, "version": version, "event": event});
        if self.0.try_send(Job::Post(body.to_string().into())).is_err() {
            tracing::warn!("the webhook is too far behind to hear of this");
        }
    }

    /// Waits until every queued post has been sent or has failed.
    pub(crate) async fn flush(&self) {
        let (done, wait) = oneshot::channel();
        let _ = self.0.send(Job::Flush(done)).await;
        let _ = wait.await;
    }
}

impl Receiver {
    async fn serve(self, mut queue: mpsc::Receiver<Job>) {
        while let Some(job) = queue.recv().await {
            match job {
                Job::Post(body) => self.post_with_retries(body).await,
                Job::Flush(done) => drop(done.send(())),
            }
        }
    }

    async fn post_with_retries(&self, body: Bytes) {
        for tried in 1..=TRIES {
            match timeout(TIMEOUT, self.post(body.clone())).await.context("no answer").flatten() {
                Ok(()) => return,
                Err(error) if tried == TRIES => {
                    tracing::warn!(host = self.url.host(), "the webhook failed: {error:#}")
                }
                Err(_) => sleep(Duration::from_millis(500) * tried).await,
            }
        }
    }

    async fn post(&self, body: Bytes) -> anyhow::Result<()> {
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let socket = TcpStream::connect((
            host,
            self.url.port_u16().unwrap_or(if self.tls.is_some() { 443 } else { 80 }),
        ))
        .await?;
        let stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => Box::new(tls.connect(host.to_owned().try_into()?, socket).await?),
            None => Box::new(socket),
        };
        let request = Request::post(self.url.path_and_query().map_or("/", |it| it.as_str()))
            .header(HOST, self.url.authority().map_or("", |it| it.as_str()))
            .header(CONTENT_TYPE, "application/json");
        let status = exchange(stream, request.body(body)?).await?.status();
        ensure!(status.is_success(), "it answered {status}");
        Ok(())
    }
}
