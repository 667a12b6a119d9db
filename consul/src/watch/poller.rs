//! Decides when a watch of a service that has no connection of its own must read.
//!
//! After any change of the catalog, it asks the agent's cache for the service's index. The agent
//! keeps that current by a stream, so the servers hear only from a watch whose service has changed.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::budget::DatacenterShare;
use super::changes::{ChangeNotifier, Notices};
use super::source::Source;
use crate::error::Error;
use crate::query::{Block, LONG_WAIT};

pub(super) struct Poller {
    notifier: Arc<ChangeNotifier>,
    /// The notices that have been acted on, or `None` while a read is owed.
    seen: Option<Notices>,
    /// The last index from the agent's cache. It need not equal that of a query.
    cached_index: Option<u64>,
    /// When to check what the cache cannot show, and the notices at the last such check.
    next_check: (Instant, Notices),
}

/// Whether a watch must read, and who may answer.
enum Need {
    Nothing,
    /// Any server whose index for the service is at least this.
    Follower(u64),
    Leader,
}

impl Poller {
    pub(super) fn new(notifier: Arc<ChangeNotifier>) -> Self {
        let next_check = (check_time(), *notifier.notices.borrow());
        Self { notifier, seen: None, cached_index: None, next_check }
    }

    pub(super) fn notices(&self) -> Notices {
        *self.notifier.notices.borrow()
    }

    /// Records a read that began after these notices.
    pub(super) fn record_read(&mut self, notices: Notices) {
        self.seen = Some(notices);
    }

    /// Waits until the service may differ from its state at `index`, and returns how to read it.
    /// Cancelling this loses no notice.
    pub(super) async fn due<T>(
        &mut self,
        source: &Source<T>,
        share: &DatacenterShare,
        index: u64,
    ) -> (Option<Block>, Notices) {
        let mut receiver = self.notifier.notices.clone();
        while let Some(seen) = self.seen {
            let news = async { drop(receiver.wait_for(|notices| *notices != seen).await) };
            // The first question makes the agent follow the service, so it is not put off.
            if self.cached_index.is_some() {
                let _ = timeout_at(self.next_check.0, news).await;
            }
            let _permit = share.read_permit().await;
            let notices = self.notices();
            self.seen = None;
            let need = if notices.rereads != seen.rereads {
                Ok(Need::Leader)
            } else if self.next_check.0 <= Instant::now() {
                self.check(source, notices, index).await
            } else {
                self.ask_cache(source, index).await
            };
            match need {
                Ok(Need::Nothing) => self.seen = Some(notices),
                Ok(Need::Follower(least)) => return (Some(Block::at_least(least)), notices),
                // If the trouble lasts, the read reports it.
                Ok(Need::Leader) | Err(_) => break,
            }
        }
        (None, self.notices())
    }

    async fn ask_cache<T>(&mut self, source: &Source<T>, index: u64) -> Result<Need, Error> {
        let Some(query) = source.query.index_only(true) else { return Ok(Need::Leader) };
        let before = *self.cached_index.get_or_insert(0);
        let cached = source.reader.index(&query, Some(Block::at_least(0))).await?;
        self.cached_index = Some(cached);
        Ok(match cached {
            _ if cached < before => Need::Leader,
            _ if cached > before.max(index) => Need::Follower(cached),
            _ => Need::Nothing,
        })
    }

    /// A change of ACLs raises no index, and a stream may lag or leave out what ACLs hide.
    async fn check<T>(
        &mut self,
        source: &Source<T>,
        notices: Notices,
        index: u64,
    ) -> Result<Need, Error> {
        let (_, checked) = std::mem::replace(&mut self.next_check, (check_time(), notices));
        if checked != notices && !source.reader.has_exact_indexes() {
            return Ok(Need::Follower(index));
        }
        let has_changed = match source.query.index_only(false).filter(|_| checked != notices) {
            Some(query) => {
                source.reader.index(&query, Some(Block::at_least(index))).await? != index
            }
            None => false,
        };
        let must_read = has_changed || source.reader.has_lost_service().await?;
        Ok(if must_read { Need::Leader } else { Need::Nothing })
    }
}

fn check_time() -> Instant {
    Instant::now() + LONG_WAIT.mul_f64(0.5 + fastrand::f64())
}
