//! Answers a blocking read of a service from Consul's subscription stream.
//!
//! A blocking query sends the whole service at each change, and a stream sends only the instance
//! that changed. Whenever a stream fails, the caller makes the blocking query instead.

mod grpc;
#[cfg(test)]
mod tests;
mod view;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::time::timeout;

pub(super) use self::grpc::Channel;
use self::grpc::Events;
use self::view::View;
use crate::error::Error;
use crate::query::{Block, time_limit};
use crate::records::Registration;
use crate::wire::events::{Event, SubscribeRequest};

#[derive(Debug, thiserror::Error)]
pub(super) enum StreamError {
    #[error("the server does not stream")]
    NotOffered,
    #[error(transparent)]
    Dial(#[from] Error),
    #[error(transparent)]
    Broken(#[from] hyper::Error),
    #[error("a snapshot has been restored, or the token's permissions have changed")]
    Aborted,
    #[error("the server ended it with gRPC status {0}")]
    Ended(String),
    #[error("an event cannot be decoded")]
    Malformed,
    #[error("the server is behind")]
    Behind,
    #[error("the snapshot did not arrive in time")]
    NoSnapshot,
    #[error("an instance has no port")]
    NoPort,
}

/// The streams to one server.
#[derive(Default)]
pub(super) struct Streams {
    channel: Mutex<Option<Channel>>,
    has_refused: AtomicBool,
}

/// One watch's stream, and the instances that it has described.
#[derive(Default)]
pub(crate) struct Subscription(Mutex<Option<Box<Following>>>);

#[derive(Default)]
struct Following {
    view: View,
    server: Weak<Streams>,
    stream: Option<Stream>,
}

enum Stream {
    Requested(BoxFuture<'static, Result<Events, StreamError>>),
    Open(Events),
}

impl Streams {
    pub(super) fn are_offered(&self) -> bool {
        !self.has_refused.load(Ordering::Relaxed)
    }

    async fn channel(
        &self,
        open: impl Future<Output = Result<Channel, StreamError>>,
    ) -> Result<Channel, StreamError> {
        let mut channel = self.channel.lock().await;
        match &*channel {
            Some(channel) if !channel.is_closed() => Ok(channel.clone()),
            // Another watch has failed to connect while this one waited.
            _ if !self.are_offered() => Err(StreamError::NotOffered),
            _ => Ok(channel.insert(open.await.inspect_err(|error| self.give_up(error))?).clone()),
        }
    }

    fn give_up(&self, cause: &StreamError) {
        if !self.has_refused.swap(true, Ordering::Relaxed) {
            tracing::info!(%cause, "using blocking queries with this server, in place of streams");
        }
    }
}

impl Subscription {
    /// Returns the index and the instances once the index exceeds the block's, or its wait has passed.
    ///
    /// Cancelling this loses nothing. With another server, the next call resumes from the last index.
    pub(super) async fn read(
        &self,
        server: &Arc<Streams>,
        open: impl Future<Output = Result<Channel, StreamError>>,
        request: SubscribeRequest,
        block: Block,
    ) -> Result<(u64, Vec<Registration>), StreamError> {
        let mut following = self.0.lock().await;
        let following = following.get_or_insert_default();
        if following.server.as_ptr() != Arc::as_ptr(server) {
            following.subscribe(server.channel(open).await?, request);
            following.server = Arc::downgrade(server);
        }
        if let Err(error) = following.wait(block).await {
            (following.server, following.stream) = (Weak::new(), None);
            if matches!(error, StreamError::NotOffered) {
                server.give_up(&error);
            }
            return Err(error);
        }
        if following.view.lacks_a_port() {
            return Err(StreamError::NoPort);
        }
        let index = following.view.index.filter(|index| *index.max(&1) >= block.index);
        Ok((index.ok_or(StreamError::Behind)?, following.view.registrations()))
    }

    /// Ends the stream, and forgets what it has said.
    pub(super) async fn reset(&self) {
        *self.0.lock().await = None;
    }
}

impl Following {
    fn subscribe(&mut self, channel: Channel, mut request: SubscribeRequest) {
        match self.view.index {
            Some(index) => request.index = index,
            None => self.view = View::default(),
        }
        self.stream = Some(Stream::Requested(channel.subscribe(request).boxed()));
    }

    /// No change is seen until the snapshot is whole, so the snapshot does not get the whole wait.
    async fn wait(&mut self, block: Block) -> Result<(), StreamError> {
        let snapshot = async {
            while self.view.index.is_none() {
                let event = self.next_event().await?;
                self.view.apply(event);
            }
            Ok(())
        };
        timeout(time_limit(None), snapshot).await.unwrap_or(Err(StreamError::NoSnapshot))?;
        timeout(block.wait, self.advance(block.index)).await.unwrap_or(Ok(()))
    }

    /// Applies events until the view is newer than `seen`, and then those that have already arrived.
    async fn advance(&mut self, seen: u64) -> Result<(), StreamError> {
        loop {
            let event = match self.view.index {
                Some(index) if index.max(1) < seen => return Err(StreamError::Behind),
                Some(index) if index > seen => match self.next_event().now_or_never() {
                    Some(event) => event,
                    None => return Ok(()),
                },
                _ => self.next_event().await,
            };
            self.view.apply(event?);
        }
    }

    async fn next_event(&mut self) -> Result<Event, StreamError> {
        loop {
            match &mut self.stream {
                Some(Stream::Open(events)) => return events.next().await,
                Some(Stream::Requested(request)) => {
                    let events = request.await;
                    self.stream = None;
                    self.stream = Some(Stream::Open(events?));
                }
                None => return Err(StreamError::Ended("none".to_owned())),
            }
        }
    }
}
