//! The recent changes, and when each app's routes last changed.

use std::collections::{BTreeMap, VecDeque};
use std::time::SystemTime;

use serin_routing::routes::{Change, Routes};

const KEPT: usize = 100;

pub(crate) struct History {
    /// The recent changes, newest first.
    changes: VecDeque<Change>,
    changed_at: BTreeMap<String, SystemTime>,
    started_at: SystemTime,
}

impl History {
    pub(crate) fn new(started_at: SystemTime) -> Self {
        Self { changes: VecDeque::new(), changed_at: BTreeMap::new(), started_at }
    }

    pub(crate) fn note(&mut self, change: Change, routes: &Routes) {
        if routes.apps.contains_key(change.app.as_str()) {
            self.changed_at.insert(change.app.clone(), change.at);
        } else {
            self.changed_at.remove(&change.app);
        }
        self.changes.truncate(KEPT - 1);
        self.changes.push_front(change);
    }

    pub(crate) fn changes(&self) -> Vec<Change> {
        self.changes.iter().cloned().collect()
    }

    pub(crate) fn started_at(&self) -> SystemTime {
        self.started_at
    }

    pub(crate) fn since(&self, app: &str) -> SystemTime {
        self.changed_at.get(app).copied().unwrap_or(self.started_at)
    }
}
