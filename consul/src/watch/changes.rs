//! Tells the polling watches that something in the catalog has changed.
//!
//! It reads only the catalog's indexes. A list of all services or checks would say what changed,
//! but it would cost the servers far more than the change itself.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Reader, Watch};
use crate::error::Error;
use crate::query::{Block, NoRows, Query};

/// No blocking query wakes for every change without sending rows, so the indexes are polled.
const POLL_EVERY: Duration = Duration::from_millis(500);

/// An agent's cache may hear of a change after the indexes show it. So a notice is repeated after
/// these numbers of polls with no change.
const REPEAT_AFTER: [u32; 2] = [1, 6];

/// The least time between two notices that make every watch read.
const REREAD_SPACING: Duration = Duration::from_millis(750);

/// Follows the catalog until it is dropped.
pub(super) struct ChangeNotifier {
    pub(super) notices: watch::Receiver<Notices>,
    _tasks: JoinSet<()>,
}

/// Notices are counted, so that a slow watch misses none.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Notices {
    /// How often some service may have changed.
    pub(super) advances: u64,
    /// How often indexes could not be trusted, as after a restore or during an error.
    pub(super) rereads: u64,
}

impl ChangeNotifier {
    pub(super) fn start(reader: &Reader, datacenter: Option<&str>) -> Self {
        let (sender, notices) = watch::channel(Notices::default());
        let (queries, mut tasks) = (Query::catalog_indexes(datacenter), JoinSet::new());
        let [_, checks] = queries.clone();
        tasks.spawn(notice_restores(Watch::new(reader.clone(), checks), sender.clone()));
        tasks.spawn(poll_indexes(reader.clone(), queries, sender));
        Self { notices, _tasks: tasks }
    }
}

async fn poll_indexes(reader: Reader, queries: [Query; 2], notices: watch::Sender<Notices>) {
    let (mut known, mut quiet_polls) = ([0; 2], 0_u32);
    loop {
        let indexes = read_indexes(&reader, &queries, known).await;
        match indexes {
            Ok(indexes) if indexes.iter().zip(&known).all(|(new, old)| new >= old) => {
                quiet_polls = if indexes == known { quiet_polls.saturating_add(1) } else { 0 };
                if quiet_polls == 0 || REPEAT_AFTER.contains(&quiet_polls) {
                    notices.send_modify(|notices| notices.advances += 1);
                }
            }
            // After an error, each watch gets it from its own read, or else polls while it lasts.
            _ => {
                notices.send_modify(|notices| notices.rereads += 1);
                sleep(REREAD_SPACING).await;
            }
        }
        known = indexes.unwrap_or(known);
        sleep(POLL_EVERY).await;
    }
}

async fn read_indexes(
    reader: &Reader,
    [services, checks]: &[Query; 2],
    known: [u64; 2],
) -> Result<[u64; 2], Error> {
    let [least_services, least_checks] = known.map(|index| Some(Block::at_least(index)));
    Ok([reader.index(services, least_services).await?, reader.index(checks, least_checks).await?])
}

/// Writes after a restore can hide that an index fell. But a restore also ends every blocked call,
/// and this watch then makes a plain read.
async fn notice_restores(mut watch: Watch<NoRows>, notices: watch::Sender<Notices>) {
    let _ = watch.step().await;
    loop {
        if watch.step().await.is_ok_and(|(reading, _)| !reading.blocked) {
            notices.send_modify(|notices| notices.rereads += 1);
        }
        sleep(REREAD_SPACING).await;
    }
}
