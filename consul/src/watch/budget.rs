//! Limits the HTTP connections that watches use. Each datacenter has its own limits, so none can
//! starve another.
//!
//! On top of these limits, a datacenter uses one connection for its leader probe and two for its
//! change notifier.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::Reader;
use super::changes::ChangeNotifier;
use crate::leader_probe::LeaderProbe;
use crate::mutex::lock;
use crate::query::Query;

#[derive(Clone, Copy)]
struct Limits {
    /// How many watches of services may block on a connection of their own.
    blocking: usize,
    /// How many reads the polling watches and the cross-checks may make at once.
    reads: usize,
}

const LOCAL_READS: usize = 8;
const REMOTE: Limits = Limits { blocking: 2, reads: 4 };

/// The connections that the watches of one HTTP client may use.
pub(crate) struct ConnectionBudget {
    local: Limits,
    shares: Mutex<HashMap<Option<String>, Weak<DatacenterShare>>>,
}

/// One datacenter's part of the budget. Its probe stops when its last watch is dropped.
pub(super) struct DatacenterShare {
    pub(super) leader_probe: LeaderProbe,
    datacenter: Option<String>,
    blocking: Arc<Semaphore>,
    reads: Semaphore,
    notifier: Mutex<Weak<ChangeNotifier>>,
}

impl ConnectionBudget {
    pub(crate) fn new(blocking: usize) -> Self {
        Self { local: Limits { blocking, reads: LOCAL_READS }, shares: Mutex::default() }
    }

    pub(super) fn share(&self, reader: &Reader, datacenter: Option<&str>) -> Arc<DatacenterShare> {
        let datacenter = datacenter.map(str::to_owned);
        let mut shares = lock(&self.shares);
        if let Some(share) = shares.get(&datacenter).and_then(Weak::upgrade) {
            return share;
        }
        let limits = if datacenter.is_none() { self.local } else { REMOTE };
        let share = Arc::new(DatacenterShare::start(reader.clone(), datacenter.clone(), limits));
        shares.retain(|_, share| share.strong_count() > 0);
        shares.insert(datacenter, Arc::downgrade(&share));
        share
    }
}

impl DatacenterShare {
    fn start(reader: Reader, datacenter: Option<String>, limits: Limits) -> Self {
        let queries = Query::catalog_indexes(datacenter.as_deref());
        let leader_probe = LeaderProbe::start(move || {
            let (reader, queries) = (reader.clone(), queries.clone());
            async move {
                let mut indexes = Vec::new();
                for query in &queries {
                    indexes.push(reader.index(query, None).await?);
                }
                Ok(indexes)
            }
        });
        Self {
            leader_probe,
            datacenter,
            blocking: Arc::new(Semaphore::new(limits.blocking)),
            reads: Semaphore::new(limits.reads),
            notifier: Mutex::default(),
        }
    }

    pub(super) fn blocking_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.blocking.clone().try_acquire_owned().ok()
    }

    /// Waits until another read may start.
    pub(super) async fn read_permit(&self) -> Option<SemaphorePermit<'_>> {
        self.reads.acquire().await.ok()
    }

    /// Returns the change notifier, which runs only while some watch is polling.
    pub(super) fn notifier(&self, reader: &Reader) -> Arc<ChangeNotifier> {
        let mut running = lock(&self.notifier);
        running.upgrade().unwrap_or_else(|| {
            let notifier = Arc::new(ChangeNotifier::start(reader, self.datacenter.as_deref()));
            *running = Arc::downgrade(&notifier);
            notifier
        })
    }
}
