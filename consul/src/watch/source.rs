//! Holds a watch's query, and keeps the decoding traits out of the public API.

use std::any::Any;
use std::hash::{BuildHasher, RandomState};

use futures_util::future::BoxFuture;

use super::Reader;
use crate::error::Error;
use crate::query::{Block, Query};
use crate::records::{Instance, Registration};
use crate::transport::Data;

type Read<'s, T> = BoxFuture<'s, Result<Reading<T>, Error>>;

pub(super) struct Source<T> {
    pub(super) reader: Reader,
    pub(super) query: Query,
    /// The key is random, so that nobody can craft a change that has the same hash as the old data.
    hasher: RandomState,
    read: fn(&Self, Option<Block>) -> Read<'_, T>,
    as_any: fn(&T) -> &dyn Any,
}

pub(super) struct Reading<T> {
    pub(super) data: T,
    pub(super) index: u64,
    pub(super) digest: u64,
    /// Whether this is the reply to a blocking call.
    pub(super) blocked: bool,
}

impl<T: Data> Source<T> {
    pub(super) fn new(reader: Reader, query: Query) -> Self {
        Self { reader, query, hasher: RandomState::new(), read: Self::ask, as_any: |data| data }
    }

    fn ask(&self, block: Option<Block>) -> Read<'_, T> {
        Box::pin(async move {
            let reply = self.reader.read::<T>(&self.query, block).await?;
            let digest = self.hasher.hash_one(&reply.data);
            Ok(Reading { data: reply.data, index: reply.index, digest, blocked: block.is_some() })
        })
    }
}

impl<T> Source<T> {
    pub(super) fn read(&self, block: Option<Block>) -> Read<'_, T> {
        (self.read)(self, block)
    }

    /// Returns the instances in `data`, if it is a list of instances.
    pub(super) fn instances<'d>(&self, data: &'d T) -> impl Iterator<Item = &'d Instance> {
        let data = (self.as_any)(data);
        let plain = data.downcast_ref::<Vec<Instance>>().into_iter().flatten();
        let with_kinds = data.downcast_ref::<Vec<Registration>>().into_iter().flatten();
        plain.chain(with_kinds.map(|registration| &registration.instance))
    }
}
