//! How the admin API reaches a running pipeline.

use std::collections::BTreeSet;
use std::sync::Arc;

use serin_routing::compile::{BadOverride, Input, UnknownApp};
use serin_routing::routes::Override;
use tokio::sync::oneshot;

use super::Event;
use super::faults::Fault;
use super::sources::Events;

pub(super) enum Request {
    Faults(oneshot::Sender<Vec<Fault>>),
    Accept(Option<String>, oneshot::Sender<Result<BTreeSet<String>, UnknownApp>>),
    CheckOverride(String, Arc<Override>, oneshot::Sender<Result<(), BadOverride>>),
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

    pub(crate) async fn check_override(
        &self,
        app: String,
        change: Arc<Override>,
    ) -> Result<(), BadOverride> {
        self.ask(|reply| Request::CheckOverride(app, change, reply)).await.unwrap_or(Ok(()))
    }

    pub(crate) async fn set_override(&self, app: String, change: Arc<Override>) {
        let _ = self.0.send(Event::Input(Input::Override(app, change))).await;
    }

    /// Sends a request and returns the reply, or `None` if the pipeline has stopped.
    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Event::Asked(request(reply))).await.ok()?;
        answer.await.ok()
    }
}
