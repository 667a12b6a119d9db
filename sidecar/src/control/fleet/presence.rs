//! The presence key of each sidecar, which outlasts its report.
//!
//! A report is deleted when its session ends. Without this key, a frozen or killed sidecar would go
//! unnoticed while its proxies keep their old routes. A clean stop removes the key.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serin_consul::{Error, KvEntry, Operation};

use super::report::{Report, routes};
use super::{Fleet, KvLayout, key_part};
use crate::util::clock;

/// The format version. Raise it only for a change that an older reader would misread.
const FORMAT: u32 = 1;

pub(super) const RENEW_EVERY: Duration = Duration::from_secs(5 * 60);

/// After this long without a renewal, the sidecar's proxies are assumed to be gone too.
const VALID_FOR: Duration = Duration::from_secs(15 * 60);

/// Consul's limit on operations in a transaction, minus one for the sidecar's own key.
const MAX_DELETIONS: usize = 63;

#[derive(Serialize, Deserialize)]
struct Presence {
    format: u32,
    name: String,
    prefix: String,
    /// The globs of the sidecar's `--apps`.
    apps: Vec<String>,
    #[serde(with = "serin_routing::rfc3339")]
    seen_at: SystemTime,
}

/// A sidecar that had proxies, and lost its report without a clean stop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Vanished {
    pub(crate) name: String,
    /// Deleting this key makes serin forget the sidecar.
    pub(crate) key: String,
}

impl KvLayout {
    fn presences<'e>(
        &self,
        entries: &'e [KvEntry],
    ) -> impl Iterator<Item = (&'e String, Presence)> {
        let folder = self.presence_folder();
        let own = entries.iter().filter(move |entry| entry.key.starts_with(&folder));
        let read = own
            .filter_map(|it| Some((&it.key, serde_json::from_slice::<Presence>(&it.value).ok()?)));
        read.filter(|(_, presence)| presence.format == FORMAT)
    }

    /// Returns the vanished sidecars that route `app`, or all of them if `app` is `None`.
    pub(super) fn vanished_among(
        &self,
        entries: &[KvEntry],
        reports: &BTreeMap<String, Report>,
        app: Option<&str>,
    ) -> Vec<Vanished> {
        let reporting = BTreeSet::from_iter(reports.values().map(|it| &it.name));
        let vanished = self.presences(entries).filter(|(_, it)| {
            it.is_valid()
                && it.prefix == self.prefixes.routing
                && !reporting.contains(&it.name)
                && app.is_none_or(|app| routes(&it.apps, app))
        });
        vanished.map(|(key, it)| Vanished { name: it.name, key: key.clone() }).collect()
    }
}

impl Presence {
    fn is_valid(&self) -> bool {
        clock::now() < self.seen_at + VALID_FOR
    }
}

impl Fleet {
    /// The key uses the name and not the id, so that a restarted sidecar replaces its own key.
    fn presence_key(&self) -> String {
        self.store.presence_folder() + &key_part(self.name())
    }

    /// Writes this sidecar's presence key. With `tidy`, it also deletes expired presence keys.
    pub(super) async fn renew_presence(&self, tidy: bool) -> Result<(), Error> {
        let Report { name, prefix, apps, .. } = self.template.clone();
        let presence = Presence { format: FORMAT, name, prefix, apps, seen_at: clock::now() };
        let entries =
            if tidy { self.store.read(&self.store.presence_folder()).await? } else { Vec::new() };
        let expired = self.store.presences(&entries).filter(|(_, it)| !it.is_valid());
        let deletions =
            expired.take(MAX_DELETIONS).map(|(key, _)| Operation::DeleteKey { key: key.clone() });
        let value = serde_json::to_vec(&presence).unwrap_or_default();
        let operations = deletions.chain([Operation::SetKey { key: self.presence_key(), value }]);
        self.store.client.transact(&Vec::from_iter(operations)).await
    }

    /// Deletes the presence key. If that fails, the sidecar counts as vanished until it expires.
    pub(super) async fn end_presence(&self) {
        let _ =
            self.store.client.transact(&[Operation::DeleteKey { key: self.presence_key() }]).await;
    }
}
