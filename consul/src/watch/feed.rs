//! Three watches on the whole catalog, which tell the watches without a seat when to read.
//!
//! No one index moves on every change. A registration, port or tag moves that of the services,
//! a node's address that of the nodes, and a check that of the checks. The last two lists show
//! what changed. The first does not, so it has everything read again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Watch;
use super::outline::{Outline, Subject};
use crate::query::{Query, Table};
use crate::{Client, Instance};

/// The least time between a feed's reports: of some subjects, and of everything.
const SPACING: Duration = Duration::from_millis(250);
const SWEEP_SPACING: Duration = Duration::from_millis(750);

/// A watch that falls further behind just reads.
const BACKLOG: usize = 32;

/// They stop when dropped.
pub(super) struct Feeds {
    changes: broadcast::Sender<Arc<Change>>,
    _tasks: JoinSet<()>,
}

enum Change {
    Anything,
    /// How a table differs from what it was at the index `since`.
    Only {
        subjects: HashSet<Subject>,
        since: u64,
    },
}

impl Feeds {
    pub(super) fn start(client: &Client, datacenter: Option<&str>) -> Self {
        let changes = broadcast::Sender::new(BACKLOG);
        let mut tasks = JoinSet::new();
        for table in [Table::Services, Table::Nodes, Table::Checks] {
            let query = Query::Table { table, datacenter: datacenter.map(str::to_owned) };
            tasks.spawn(follow(Watch::new(client.clone(), query), table, changes.clone()));
        }
        Self { changes, _tasks: tasks }
    }

    pub(super) fn subscribe(self: Arc<Self>) -> Subscription {
        Subscription {
            changes: self.changes.subscribe(),
            subjects: Vec::new(),
            index: 0,
            due: true,
            _feeds: self,
        }
    }
}

async fn follow(mut watch: Watch<Outline>, table: Table, changes: broadcast::Sender<Arc<Change>>) {
    let mut known: Option<(Outline, u64)> = None;
    loop {
        let change = match watch.step().await {
            Ok((reading, _)) => {
                let before = known.take();
                let (outline, index) = &*known.insert((reading.data, reading.index));
                match before.filter(|_| reading.blocked) {
                    Some((_, since)) if since == *index => continue,
                    Some((old, since)) if since < *index && table != Table::Services => {
                        Change::Only { subjects: outline.differences(&old), since }
                    }
                    // A fresh read follows a restore, an error or a stall.
                    _ => Change::Anything,
                }
            }
            // Each watch then finds the error for itself, or else polls for as long as it lasts.
            Err(_) => Change::Anything,
        };
        let spacing = if matches!(change, Change::Anything) { SWEEP_SPACING } else { SPACING };
        let _ = changes.send(Arc::new(change));
        sleep(spacing).await;
    }
}

/// One watch's view of the feeds. Cancelling a wait loses nothing.
pub(super) struct Subscription {
    changes: broadcast::Receiver<Arc<Change>>,
    /// The service's instances and their nodes. A new instance has everything read again.
    subjects: Vec<Subject>,
    index: u64,
    due: bool,
    _feeds: Arc<Feeds>,
}

impl Subscription {
    /// Waits until the service may have changed, and at most about `wait`: new rights move no index.
    pub(super) async fn due(&mut self, wait: Duration) {
        let touched = async {
            while !self.due {
                self.due = self.changes.recv().await.map_or(true, |change| self.minds(&change));
            }
        };
        let _ = timeout(wait.mul_f64(0.5 + fastrand::f64()), touched).await;
    }

    /// Forgets all so far, as a read is about to start.
    pub(super) fn catch_up(&mut self) {
        self.changes = self.changes.resubscribe();
        self.due = true;
    }

    /// Takes what that read found.
    pub(super) fn note<'i>(&mut self, index: u64, instances: impl Iterator<Item = &'i Instance>) {
        let subjects =
            |it: &Instance| [Subject::node(&it.node), Subject::instance(&it.node, &it.id)];
        self.subjects = instances.flat_map(subjects).collect();
        (self.index, self.due) = (index, false);
    }

    fn minds(&self, change: &Change) -> bool {
        match change {
            Change::Anything => true,
            // A read after `since` may have seen a change that was undone before the feed looked.
            Change::Only { subjects, since } => {
                self.index > *since || self.subjects.iter().any(|own| subjects.contains(own))
            }
        }
    }
}
