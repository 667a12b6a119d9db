//! The recent changes, and when each app's routes last changed.

use std::collections::{BTreeMap, VecDeque};
use std::time::SystemTime;

use serin_routing::routes::{Change, Routes};

use super::splits::Splits;

const KEPT: usize = 100;

pub(crate) struct History {
    /// The recent changes, newest first.
    changes: VecDeque<Change>,
    changed_at: BTreeMap<String, SystemTime>,
    started_at: SystemTime,
    pub(crate) splits: Splits,
}

impl History {
    pub(crate) fn new(started_at: SystemTime) -> Self {
        let splits = Splits::new(started_at);
        Self { changes: VecDeque::new(), changed_at: BTreeMap::new(), started_at, splits }
    }

    pub(crate) fn note(&mut self, change: Change, old: Option<&Routes>, routes: &Routes) {
        if let Some(old) = old.filter(|_| change.key.is_none()) {
            let both = [old, routes].map(|it| it.apps.get(change.app.as_str()).map(|app| &**app));
            self.splits.note(&change.app, both, change.at);
        }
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
