//! Makes a watch's reads on the current transport.

use std::sync::Arc;

use super::ConnectionBudget;
use crate::acl::AclCheck;
use crate::error::Error;
use crate::query::{Block, Query, Reply};
use crate::rotation::RotatingTransport;
use crate::rpc::Subscription;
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

    /// Reads once. If the credentials are replaced meanwhile, it starts again without blocking.
    pub(super) async fn read<T: Data>(
        &self,
        query: &Query,
        block: Option<Block>,
    ) -> Result<Reply<T>, Error> {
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
