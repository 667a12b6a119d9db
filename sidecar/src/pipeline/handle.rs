//! How the admin API reaches a running pipeline.

use std::collections::BTreeSet;

use serin_routing::compile::UnknownApp;
use tokio::sync::oneshot;

use super::Event;
use super::faults::Fault;
use super::sources::Events;

pub(super) enum Request {
    Faults(oneshot::Sender<Vec<Fault>>),
    Accept(Option<String>, oneshot::Sender<Result<BTreeSet<String>, UnknownApp>>),
}

#[derive(Clone)]
pub(crate) struct PipelineHandle(pub(super) Events);

impl PipelineHandle {
    /// Returns the faults that make the routes stale, if there are any.
    pub(crate) async fn faults(&self) -> Vec<Fault> {
        self.ask(Request::Faults).await.unwrap_or_default()
    }

    /// Ends the hold of one app, or of all. Returns the names of the apps that were held.
    pub(crate) async fn accept(&self, app: Option<String>) -> Result<BTreeSet<String>, UnknownApp> {
        self.ask(|reply| Request::Accept(app, reply)).await.unwrap_or(Ok(BTreeSet::new()))
    }

    /// Sends a request and returns the reply, or `None` if the pipeline has stopped.
    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Event::Asked(request(reply))).await.ok()?;
        answer.await.ok()
    }
}
