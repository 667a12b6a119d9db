//! The splits that each app has had in the last minutes. The caller supplies the time.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serin_routing::routes::AppRoutes;

use crate::stats::traffic::KEPT_SECONDS;

const MAX_SPLITS: usize = 20_000;

/// The share of each version that has one. A map of so few would take several times the memory.
type Shares = Box<[(String, f64)]>;

pub(crate) struct Splits {
    /// Each key has the second in which a split ended, and the split's app.
    ended: BTreeMap<(u64, String), Shares>,
    /// Every split since this second is known.
    known_since: u64,
}

#[derive(Serialize)]
pub(crate) struct Split {
    /// When the split began, in seconds since 1970. It lasts until the next one begins.
    from: u64,
    shares: BTreeMap<String, f64>,
}

impl Splits {
    pub(super) fn new(started_at: SystemTime) -> Self {
        Self { ended: BTreeMap::new(), known_since: seconds(started_at) }
    }

    /// Takes an app's routes before and after a change.
    pub(super) fn note(&mut self, app: &str, routes: [Option<&AppRoutes>; 2], at: SystemTime) {
        let ([before, after], now) = (routes.map(shares), seconds(at));
        if before != after {
            self.ended.entry((now, app.to_owned())).or_insert(before);
        }
        while let Some(&(ended_at, _)) = self.ended.keys().next()
            && (ended_at + KEPT_SECONDS < now || self.ended.len() > MAX_SPLITS)
        {
            self.ended.pop_first();
            self.known_since = ended_at;
        }
    }

    /// Returns an app's splits, oldest first.
    pub(crate) fn of(&self, app: &str, today: Option<&AppRoutes>) -> Vec<Split> {
        let (mut splits, mut from) = (Vec::new(), self.known_since);
        for ((ended_at, _), shares) in self.ended.iter().filter(|((_, name), _)| name == app) {
            splits.push(Split { from, shares: shares.iter().cloned().collect() });
            from = *ended_at;
        }
        splits.push(Split { from, shares: shares(today).into_iter().collect() });
        splits
    }
}

fn shares(app: Option<&AppRoutes>) -> Shares {
    let versions = app.into_iter().flat_map(AppRoutes::versions).filter(|it| it.part > 0.0);
    versions.map(|version| (version.id.to_owned(), version.part)).collect()
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
