//! Turns blocking queries into a sequence of changes.

mod crowd;
mod cursor;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;

use tokio::time::{Instant, sleep_until};

pub(crate) use self::crowd::Crowd;
use self::cursor::Cursor;
use crate::client::Data;
use crate::query::{Block, Query, Reply};
use crate::{Client, Error};

/// A read that yields the data and a digest of it.
type Read<'a, T> = Pin<Box<dyn Future<Output = Result<(Reply<T>, u64), Error>> + Send + 'a>>;

/// Follows one query. It makes requests only while [`Watch::next`] is awaited.
pub struct Watch<T> {
    source: Source,
    /// Chosen at construction, which keeps the decoding traits out of the public API.
    read: fn(&Source, Option<Block>) -> Read<'_, T>,
    cursor: Cursor,
    /// A deadline, so that a cancelled call neither skips nor restarts a pause.
    paused_until: Option<Instant>,
}

struct Source {
    client: Client,
    query: Query,
    /// Keyed at random, so that nobody can write a change that hashes as none.
    hasher: RandomState,
}

impl Source {
    fn read<T: Data>(&self, block: Option<Block>) -> Read<'_, T> {
        Box::pin(async move {
            let reply: Reply<T> = self.client.read(&self.query, block).await?;
            let digest = self.hasher.hash_one(&reply.data);
            Ok((reply, digest))
        })
    }
}

impl<T> Watch<T> {
    pub(crate) fn new(client: Client, query: Query) -> Self
    where
        T: Data,
    {
        Self {
            cursor: Cursor::new(query.wait(), fastrand::Rng::new()),
            source: Source { client, query, hasher: RandomState::new() },
            read: Source::read,
            paused_until: None,
        }
    }

    /// Returns the data: at once on the first call, then when it differs from what was
    /// last returned. The first success after an error is returned even if it is the same.
    ///
    /// A call that follows an error first backs off, for at most 2 s, so it is safe to
    /// call this in a plain loop. Cancelling a call loses no change.
    pub async fn next(&mut self) -> Result<T, Error> {
        loop {
            if let Some(deadline) = self.paused_until {
                sleep_until(deadline).await;
            }
            let started = Instant::now();
            let outcome = match (self.read)(&self.source, self.cursor.block()).await {
                Ok((reply, digest)) => self
                    .cursor
                    .handle_reply(reply.index, digest, started.elapsed())
                    .then_some(Ok(reply.data)),
                Err(error) => {
                    self.cursor.handle_error();
                    Some(Err(error))
                }
            };
            self.paused_until = self.cursor.pause().map(|pause| Instant::now() + pause);
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
    }
}

impl<T> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.source.query).finish()
    }
}
