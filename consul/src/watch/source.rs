//! Holds a watch's query, and keeps the decoding traits out of the public API.

use std::hash::{BuildHasher, RandomState};

use futures_util::future::BoxFuture;

use super::Reader;
use crate::error::Error;
use crate::query::{Block, Query};
use crate::transport::Data;

type Read<'s, T> = BoxFuture<'s, Result<Reading<T>, Error>>;

pub(super) struct Source<T> {
    pub(super) reader: Reader,
    pub(super) query: Query,
    /// The key is random, so that nobody can craft a change that has the same hash as the old data.
    hasher: RandomState,
    read: fn(&Self, Option<Block>) -> Read<'_, T>,
}

pub(super) struct Reading<T> {
    pub(super) data: T,
    pub(super) index: u64,
    pub(super) digest: u64,
    /// Whether this is the reply to a blocking call.
    pub(super) blocked: bool,
    pub(super) has_no_keys: bool,
}

impl<T: Data> Source<T> {
    pub(super) fn new(reader: Reader, query: Query) -> Self {
        Self { reader, query, hasher: RandomState::new(), read: Self::ask }
    }

    fn ask(&self, block: Option<Block>) -> Read<'_, T> {
        Box::pin(async move {
            let reply = self.reader.read::<T>(&self.query, block).await?;
            Ok(Reading {
                index: reply.index,
                digest: self.hasher.hash_one(&reply.data),
                blocked: block.is_some_and(Block::waits),
                has_no_keys: self.query.is_of_keys() && reply.data.names().is_empty(),
                data: reply.data,
            })
        })
    }
}

impl<T> Source<T> {
    pub(super) fn read(&self, block: Option<Block>) -> Read<'_, T> {
        (self.read)(self, block)
    }
}
