//! Detects replies that are empty or incomplete because of ACLs.
//!
//! Consul leaves out what a token may not read, and old versions do not say that they did. But any
//! token can ask Consul whether it has a permission, whichever policy, role, identity or default
//! grants it.

mod diagnosis;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::Instant;

use self::diagnosis::{Diagnosis, Finding};
use crate::error::Error;
use crate::mutex::lock;
use crate::permission::Permission;
use crate::query::{Block, Query, Reply};
use crate::records::Catalog;
use crate::rpc::Subscription;
use crate::transport::{Data, Transport};

/// The result of a check is reused for this long.
const CACHE_TIME: Duration = Duration::from_secs(3);

/// With ACLs off, Consul logs an error for each question about permissions. While no data has been
/// lost, the question is repeated only this often.
const ACLS_OFF_TIME: Duration = Duration::from_secs(3600);

/// Makes the reads of one watch, and rejects a reply that lacks data because of ACLs.
pub(crate) struct AclCheck {
    query: Query,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The sorted names in the last accepted reply that was not empty.
    known: Arc<[Box<str>]>,
    /// The transport that gave the last reply.
    transport: Weak<Transport>,
    /// If the last reply was empty: when it was checked, and the missing permission, if any.
    empty: Option<(Instant, Option<String>)>,
}

impl AclCheck {
    pub(crate) fn new(query: Query) -> Self {
        Self { query, state: Mutex::default() }
    }

    pub(crate) fn covers(&self, query: &Query) -> bool {
        self.query == *query
    }

    pub(crate) async fn read<T: Data>(
        &self,
        transport: &Arc<Transport>,
        block: Option<Block>,
        subscription: &Subscription,
    ) -> Result<Reply<T>, Error> {
        // Another token may see other data at the same index.
        let same = lock(&self.state).transport.as_ptr() == Arc::as_ptr(transport);
        if !same {
            lock(&self.state).empty = None;
        }
        let mut reply =
            transport.follow::<T>(&self.query, block.filter(|_| same), Some(subscription)).await?;
        // The future is boxed, or every blocked watch would hold the memory that a check needs.
        if let Some(needs) = Box::pin(self.missing_permission(transport, &mut reply)).await? {
            return Err(Error::Hidden { needs });
        }
        let names = reply.data.names();
        let mut state = lock(&self.state);
        state.transport = Arc::downgrade(transport);
        if !names.is_empty() && !state.known.iter().map(|name| &**name).eq(names.iter().copied()) {
            state.known = names.into_iter().map(Box::from).collect();
        }
        Ok(reply)
    }

    /// Returns the missing permission, if ACLs hid data from `reply`.
    ///
    /// It may replace `reply` with a newer one.
    async fn missing_permission<T: Data>(
        &self,
        transport: &Transport,
        reply: &mut Reply<T>,
    ) -> Result<Option<String>, Error> {
        let known = lock(&self.state).known.clone();
        let had_nothing = known.is_empty() || matches!(lock(&self.state).empty, Some((_, None)));
        let (empty, missing) = loop {
            let names = reply.data.names();
            let empty = names.is_empty();
            if let Some((_, missing)) = lock(&self.state)
                .empty
                .as_ref()
                .filter(|(at, _)| empty && at.elapsed() < CACHE_TIME)
            {
                return Ok(missing.clone());
            }
            let Some(diagnosis) = Diagnosis::new(&self.query, &known, &names, reply.filtered)
            else {
                break (empty, None);
            };
            let _permit = transport.authorize_state.permits.acquire().await;
            let is_routine = had_nothing && !reply.filtered;
            let Some(allowed) = self.ask(transport, diagnosis.permissions(), is_routine).await?
            else {
                break (empty, diagnosis.without_authorizations());
            };
            let missing = match diagnosis.conclude(&allowed) {
                Finding::Lacks(needs) => break (empty, Some(needs)),
                Finding::Complete => None,
                Finding::AskCatalog => {
                    let catalog = transport.read::<Catalog>(&Query::Catalog, None).await?;
                    diagnosis.conclude_from_catalog(&allowed, &catalog.data)
                }
            };
            // The permissions or the instances may have been added just after the reply.
            let again = transport.read::<T>(&self.query, None).await?;
            let is_unchanged = again.data.names() == names;
            *reply = again;
            if is_unchanged {
                break (empty, missing);
            }
        };
        lock(&self.state).empty = empty.then(|| (Instant::now(), missing.clone()));
        Ok(missing)
    }

    /// Returns whether the token has lost the right to read the service, or one of its nodes.
    pub(crate) async fn has_lost_service(&self, transport: &Transport) -> Result<bool, Error> {
        let Query::Service { name, .. } = &self.query else { return Ok(false) };
        let node =
            fastrand::choice(&*lock(&self.state).known).map(|it| Permission::Node(it.to_string()));
        let permissions =
            Vec::from_iter(node.into_iter().chain([Permission::Service(name.clone())]));
        let _permit = transport.authorize_state.permits.acquire().await;
        Ok(self.ask(transport, &permissions, true).await?.is_some_and(|it| it.contains(&false)))
    }

    async fn ask(
        &self,
        transport: &Transport,
        permissions: &[Permission],
        is_routine: bool,
    ) -> Result<Option<Vec<bool>>, Error> {
        let datacenter = self.query.datacenter().map(str::to_owned);
        let unanswered_at = &transport.authorize_state.unanswered_at;
        let valid_for = if is_routine { ACLS_OFF_TIME } else { CACHE_TIME };
        if lock(unanswered_at).get(&datacenter).is_some_and(|at| at.elapsed() < valid_for) {
            return Ok(None);
        }
        let allowed = transport.authorize(permissions, datacenter.as_deref()).await?;
        match allowed {
            None => lock(unanswered_at).insert(datacenter, Instant::now()),
            Some(_) => lock(unanswered_at).remove(&datacenter),
        };
        Ok(allowed)
    }
}
