//! Three watches on the whole catalog, which tell the polling watches when to read.
//!
//! No single index rises on every change. A registration, port or tag raises the index of services,
//! a node's address that of nodes, and a check that of checks. The lists of nodes and checks show
//! what changed. The list of services does not, so a change there makes every polling watch read.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::catalog_digest::{CatalogDigest, Subject};
use super::{Reader, Watch};
use crate::query::{Query, Table};
use crate::records::Instance;

/// The least time after a notification about some subjects, and after one about everything.
const SPACING: Duration = Duration::from_millis(250);
const READ_ALL_SPACING: Duration = Duration::from_millis(750);

/// A watch that misses more notifications than this reads without looking at them.
const BACKLOG: usize = 32;

/// Runs the three watches until it is dropped.
pub(super) struct ChangeNotifier {
    changes: broadcast::Sender<Arc<Change>>,
    _tasks: JoinSet<()>,
}

enum Change {
    Anything,
    /// The subjects that changed in a table after the index `since`.
    Only {
        subjects: HashSet<Subject>,
        since: u64,
    },
}

impl ChangeNotifier {
    pub(super) fn start(reader: &Reader, datacenter: Option<&str>) -> Self {
        let changes = broadcast::Sender::new(BACKLOG);
        let mut tasks = JoinSet::new();
        for table in [Table::Services, Table::Nodes, Table::Checks] {
            let query = Query::Table { table, datacenter: datacenter.map(str::to_owned) };
            tasks.spawn(follow(Watch::new(reader.clone(), query), table, changes.clone()));
        }
        Self { changes, _tasks: tasks }
    }

    pub(super) fn subscribe(self: Arc<Self>) -> Subscription {
        Subscription {
            changes: self.changes.subscribe(),
            subjects: Vec::new(),
            index: 0,
            due: true,
            _notifier: self,
        }
    }
}

async fn follow(
    mut watch: Watch<CatalogDigest>,
    table: Table,
    changes: broadcast::Sender<Arc<Change>>,
) {
    let mut known: Option<(CatalogDigest, u64)> = None;
    loop {
        let change = match watch.step().await {
            Ok((reading, _)) => {
                let before = known.take();
                let (catalog_digest, index) = &*known.insert((reading.data, reading.index));
                match before.filter(|_| reading.blocked) {
                    Some((_, since)) if since == *index => continue,
                    Some((old, since)) if since < *index && table != Table::Services => {
                        Change::Only { subjects: catalog_digest.differences(&old), since }
                    }
                    // A plain read follows a restore, an error or a stall, so anything may have
                    // changed.
                    _ => Change::Anything,
                }
            }
            // Each watch then gets the error from its own read, or else polls while the error
            // lasts.
            Err(_) => Change::Anything,
        };
        let spacing = if matches!(change, Change::Anything) { READ_ALL_SPACING } else { SPACING };
        let _ = changes.send(Arc::new(change));
        sleep(spacing).await;
    }
}

/// One watch's subscription to the notifier. Cancelling a wait loses no notification.
pub(super) struct Subscription {
    changes: broadcast::Receiver<Arc<Change>>,
    /// The service's instances and their nodes. A new instance is not here, but it makes every
    /// watch read.
    subjects: Vec<Subject>,
    index: u64,
    due: bool,
    _notifier: Arc<ChangeNotifier>,
}

impl Subscription {
    /// Waits until the service may have changed. It waits at most about `wait`, because a change of
    /// ACLs raises no index.
    pub(super) async fn due(&mut self, wait: Duration) {
        let touched = async {
            while !self.due {
                self.due =
                    self.changes.recv().await.map_or(true, |change| self.is_affected_by(&change));
            }
        };
        let _ = timeout(wait.mul_f64(0.5 + fastrand::f64()), touched).await;
    }

    /// Discards the notifications so far, because a read is about to start.
    pub(super) fn mark_seen(&mut self) {
        self.changes = self.changes.resubscribe();
        self.due = true;
    }

    /// Records the index and the instances that the read returned.
    pub(super) fn record_read<'i>(
        &mut self,
        index: u64,
        instances: impl Iterator<Item = &'i Instance>,
    ) {
        let subjects =
            |it: &Instance| [Subject::node(&it.node), Subject::instance(&it.node, &it.id)];
        self.subjects = instances.flat_map(subjects).collect();
        (self.index, self.due) = (index, false);
    }

    fn is_affected_by(&self, change: &Change) -> bool {
        match change {
            Change::Anything => true,
            // A read after `since` may have seen a change that was undone before the notifier read
            // the table.
            Change::Only { subjects, since } => {
                self.index > *since || self.subjects.iter().any(|own| subjects.contains(own))
            }
        }
    }
}
