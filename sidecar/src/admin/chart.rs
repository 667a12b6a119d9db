//! The document of `/v1/traffic`.

use std::collections::BTreeMap;

use serde::Serialize;
use serin_routing::routes::Routes;

use super::Admin;
use crate::pipeline::splits::Split;
use crate::stats::traffic::{self, Series, Slot};
use crate::util::{clock, lock};

#[derive(Serialize)]
pub(super) struct Chart<'a> {
    /// The start of the slot that is still filling.
    now: u64,
    slot_seconds: u64,
    versions: BTreeMap<&'a str, Vec<Slot>>,
    /// The wanted splits, oldest first. The last one is today's.
    wanted: Vec<Split>,
}

impl Admin {
    pub(super) fn chart<'a>(&self, name: &str, routes: &'a Routes) -> Chart<'a> {
        let app = routes.apps.get(name).map(|app| &**app);
        let wanted = lock(&self.history).splits.of(name, app);
        let traffic = self.feed.stats.traffic();
        let ids = app.into_iter().flat_map(|app| app.backends.keys());
        let slots = |id| traffic.of(name, id).map(Series::slots).unwrap_or_default();
        Chart {
            now: traffic::slot_of(clock::now()),
            slot_seconds: traffic::SLOT_SECONDS,
            versions: ids.map(|id| (id.as_str(), slots(id))).collect(),
            wanted,
        }
    }
}
