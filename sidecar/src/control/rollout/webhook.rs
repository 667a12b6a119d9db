//! Posts each step and verdict to a URL. A rollout never waits for the webhook.

use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::record::Rollout;
use crate::net::Endpoint;

const TRIES: u32 = 3;
const QUEUE: usize = 64;

enum Job {
    Post(Bytes),
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(crate) struct Webhook(mpsc::Sender<Job>);

struct Receiver(Endpoint);

impl Webhook {
    pub(crate) fn new(url: &str) -> anyhow::Result<Self> {
        let (jobs, queue) = mpsc::channel(QUEUE);
        tokio::spawn(Receiver(Endpoint::new("the webhook", url)?).serve(queue));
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
            match self.post(body.clone()).await {
                Ok(()) => return,
                Err(error) if tried == TRIES => {
                    tracing::warn!(host = self.0.host(), "the webhook failed: {error:#}")
                }
                Err(_) => sleep(Duration::from_millis(500) * tried).await,
            }
        }
    }

    async fn post(&self, body: Bytes) -> anyhow::Result<()> {
        let status = self.0.post("application/json", body).await?.status();
        ensure!(status.is_success(), "it answered {status}");
        Ok(())
    }
}
