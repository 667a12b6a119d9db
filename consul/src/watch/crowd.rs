//! Many watches on few connections. Each datacenter has its own share, so none starves another.
//!
//! Besides its seats and readers, a datacenter takes one connection for its pulse and three for
//! its feeds: 28 for the client's own, and 10 for each other.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::Pulse;
use super::feed::Feeds;
use super::outline::Outline;
use crate::query::{Query, Table};
use crate::{Client, lock};

struct Share {
    /// Watches of services that block on a connection of their own.
    seats: usize,
    /// Reads at once by the others, and by audits.
    readers: usize,
}

const LOCAL: Share = Share { seats: 16, readers: 8 };
const REMOTE: Share = Share { seats: 2, readers: 4 };

/// What the watches of one HTTP client share.
#[derive(Default)]
pub(crate) struct Crowd {
    sites: Mutex<HashMap<Option<String>, Weak<Site>>>,
}

/// What the watches of one datacenter share. It stops with the last of them.
pub(super) struct Site {
    pub(super) pulse: Pulse,
    datacenter: Option<String>,
    seats: Arc<Semaphore>,
    readers: Semaphore,
    feeds: Mutex<Weak<Feeds>>,
}

impl Crowd {
    pub(super) fn site(&self, client: &Client, datacenter: Option<&str>) -> Arc<Site> {
        let datacenter = datacenter.map(str::to_owned);
        let mut sites = lock(&self.sites);
        if let Some(site) = sites.get(&datacenter).and_then(Weak::upgrade) {
            return site;
        }
        let site = Arc::new(Site::start(client.clone(), datacenter.clone()));
        sites.retain(|_, site| site.strong_count() > 0);
        sites.insert(datacenter, Arc::downgrade(&site));
        site
    }
}

impl Site {
    fn start(client: Client, datacenter: Option<String>) -> Self {
        let share = if datacenter.is_none() { LOCAL } else { REMOTE };
        let queries = [Table::ServicesIndex, Table::ChecksIndex]
            .map(|table| Query::Table { table, datacenter: datacenter.clone() });
        let pulse = Pulse::start(move || {
            let (client, queries) = (client.clone(), queries.clone());
            async move {
                let mut indexes = Vec::new();
                for query in &queries {
                    indexes.push(client.read::<Outline>(query, None).await?.index);
                }
                Ok(indexes)
            }
        });
        Self {
            pulse,
            datacenter,
            seats: Arc::new(Semaphore::new(share.seats)),
            readers: Semaphore::new(share.readers),
            feeds: Mutex::default(),
        }
    }

    pub(super) fn seat(&self) -> Option<OwnedSemaphorePermit> {
        self.seats.clone().try_acquire_owned().ok()
    }

    /// Waits in line.
    pub(super) async fn reader(&self) -> Option<SemaphorePermit<'_>> {
        self.readers.acquire().await.ok()
    }

    /// They run only while a watch has no seat.
    pub(super) fn feeds(&self, client: &Client) -> Arc<Feeds> {
        let mut running = lock(&self.feeds);
        running.upgrade().unwrap_or_else(|| {
            let feeds = Arc::new(Feeds::start(client, self.datacenter.as_deref()));
            *running = Arc::downgrade(&feeds);
            feeds
        })
    }
}
