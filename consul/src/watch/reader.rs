//! Makes a watch's reads on the current transport.

use std::sync::Arc;

use super::ConnectionBudget;
use crate::acl::AclCheck;
use crate::error::Error;
use crate::query::{Block, NoRows, Query, Reply};
use crate::rotation::RotatingTransport;
use crate::rpc::{Follower, Subscription};
use crate::transport::Data;

/// The parts of a client that a watch needs.
#[derive(Clone)]
pub(crate) struct Reader {
    transport: RotatingTransport,
    pub(super) budget: Option<Arc<ConnectionBudget>>,
    /// This checks only the watch's own query, and not those of a probe or a notifier.
    acl_check: Arc<AclCheck>,
    subscription: Arc<Subscription>,
}

impl Reader {
    pub(crate) fn new(
        transport: RotatingTransport,
        budget: Option<Arc<ConnectionBudget>>,
        query: Query,
    ) -> Self {
        Self {
            transport,
            budget,
            acl_check: Arc::new(AclCheck::new(query)),
            subscription: Arc::default(),
        }
    }

    /// Returns a reader of the same client, which checks the replies to another query.
    pub(super) fn for_query(&self, query: Query) -> Self {
        Self::new(self.transport.clone(), self.budget.clone(), query)
    }

    pub(super) fn has_exact_indexes(&self) -> bool {
        self.transport.subscribe().borrow().has_exact_indexes()
    }

    pub(super) fn follower_at(&self, index: u64) -> Option<Follower> {
        self.transport.subscribe().borrow().follower_at(index)
    }

    pub(super) async fn has_lost_service(&self) -> Result<bool, Error> {
        self.acl_check.has_lost_service(&*self.transport.current().await?).await
    }

    pub(super) async fn index(&self, query: &Query, block: Option<Block>) -> Result<u64, Error> {
        Ok(self.read::<NoRows>(query, block).await?.index.max(1))
    }

    /// Reads once. If the credentials are replaced meanwhile, it starts again without blocking.
    pub(super) async fn read<T: Data>(
        &self,
        query: &Query,
        block: Option<Block>,
    ) -> Result<Reply<T>, Error> {
        self.transport.current().await?;
        let acl_check = self.acl_check.covers(query).then_some(&self.acl_check);
        let (mut transports, mut block) = (self.transport.subscribe(), block);
        loop {
            let transport = transports.borrow_and_update().clone();
            let read = async {
                match acl_check {
                    Some(acl_check) => acl_check.read(&transport, block, &self.subscription).await,
                    None => transport.read(query, block).await,
                }
            };
            tokio::select! {
                outcome = read => return outcome,
                Ok(()) = transports.changed() => {}
            }
            block = None;
        }
    }
}
