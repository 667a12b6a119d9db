//! Tells an answer that ACLs emptied from one that is empty.
//!
//! Consul leaves out what a token may not read, and old versions do not even say so. But it tells
//! any token whether it has a permission, whatever policy, role, identity or default gives it.

mod inquiry;
mod permission;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use self::inquiry::{Inquiry, Verdict};
pub(crate) use self::permission::{Guarded, Permission, Ruling};
use crate::client::Data;
use crate::query::{Block, Query, Reply};
use crate::records::Catalog;
use crate::transport::Transport;
use crate::{Error, lock};

/// How long a finding is reused.
const FRESH: Duration = Duration::from_secs(3);

/// Each takes an HTTP connection, and every watch may want one at once.
const MAX_PROBES: usize = 4;

/// Reads as one watch does, and refuses the answers that lack data for want of rights.
pub(crate) struct Guard {
    query: Query,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// The names in the last answer that was believed and had any. Sorted.
    known: Arc<[Box<str>]>,
    /// What gave the last answer.
    transport: Weak<Transport>,
    /// The permission whose lack emptied the last answer, if any, and when that was found.
    empty: Option<(Instant, Option<String>)>,
}

/// What the watches on one transport share.
pub(crate) struct Prober {
    turns: Semaphore,
    /// When Consul last gave no rulings, as with ACLs off.
    silent: Mutex<Option<Instant>>,
}

impl Guard {
    pub(crate) fn new(query: Query) -> Self {
        Self { query, memory: Mutex::default() }
    }

    pub(crate) fn covers(&self, query: &Query) -> bool {
        self.query == *query
    }

    pub(crate) async fn read<T: Data>(
        &self,
        transport: &Arc<Transport>,
        block: Option<Block>,
    ) -> Result<Reply<T>, Error> {
        // Another token may see other data at the same index.
        let same = lock(&self.memory).transport.as_ptr() == Arc::as_ptr(transport);
        if !same {
            lock(&self.memory).empty = None;
        }
        let mut reply = transport.read::<T>(&self.query, block.filter(|_| same)).await?;
        // Boxed, or every blocked watch would carry room for the probes.
        if let Some(needs) = Box::pin(self.vet(transport, &mut reply)).await? {
            return Err(Error::Hidden { needs });
        }
        let names = reply.data.names();
        let mut memory = lock(&self.memory);
        memory.transport = Arc::downgrade(transport);
        if !names.is_empty() && !memory.known.iter().map(|name| &**name).eq(names.iter().copied()) {
            memory.known = names.into_iter().map(Box::from).collect();
        }
        Ok(reply)
    }

    /// The permission that `reply` lacks data for want of. It may put a later reply in its place.
    async fn vet<T: Data>(
        &self,
        transport: &Transport,
        reply: &mut Reply<T>,
    ) -> Result<Option<String>, Error> {
        let known = lock(&self.memory).known.clone();
        let (empty, missing) = loop {
            let names = reply.data.names();
            let empty = names.is_empty();
            if let Some((_, missing)) =
                lock(&self.memory).empty.as_ref().filter(|(at, _)| empty && at.elapsed() < FRESH)
            {
                return Ok(missing.clone());
            }
            let Some(inquiry) = Inquiry::open(&self.query, &known, &names, reply.filtered) else {
                break (empty, None);
            };
            let _turn = transport.prober.turns.acquire().await;
            let Some(allowed) = self.ask(transport, inquiry.permissions()).await? else {
                break (empty, inquiry.without_rulings());
            };
            let missing = match inquiry.judge(&allowed) {
                Verdict::Lacks(needs) => break (empty, Some(needs)),
                Verdict::Whole => None,
                Verdict::AskCatalog => {
                    let catalog = transport.read::<Catalog>(&Query::Catalog, None).await?;
                    inquiry.judge_by_catalog(&allowed, &catalog.data)
                }
            };
            // The rights or the instances may have come just after the reply.
            let again = transport.read::<T>(&self.query, None).await?;
            let settled = again.data.names() == names;
            *reply = again;
            if settled {
                break (empty, missing);
            }
        };
        lock(&self.memory).empty = empty.then(|| (Instant::now(), missing.clone()));
        Ok(missing)
    }

    async fn ask(
        &self,
        transport: &Transport,
        permissions: &[Permission],
    ) -> Result<Option<Vec<bool>>, Error> {
        if let Query::Service { datacenter: Some(datacenter), .. } = &self.query {
            return transport.allows(permissions, Some(datacenter)).await;
        }
        let silent = &transport.prober.silent;
        if lock(silent).is_some_and(|at| at.elapsed() < FRESH) {
            return Ok(None);
        }
        let allowed = transport.allows(permissions, None).await?;
        *lock(silent) = allowed.is_none().then(Instant::now);
        Ok(allowed)
    }
}

impl Default for Prober {
    fn default() -> Self {
        Self { turns: Semaphore::new(MAX_PROBES), silent: Mutex::default() }
    }
}
