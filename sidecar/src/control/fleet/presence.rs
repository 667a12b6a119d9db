//! The presence key of each sidecar, which outlasts its report.
//!
//! A report is deleted when its session ends. Without this key, a frozen or killed sidecar would go
//! unnoticed while its proxies keep their old routes. A clean stop removes the key. It has
//! a session of its own, since renewing a session is no Raft write.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serin_consul::{Error, KvEntry, Operation};

use super::report::{Report, routes};
use super::{Fleet, KvLayout, key_part};

/// The format version. Raise it only for a change that an older reader would misread.
const FORMAT: u32 = 1;

pub(super) const RENEW_EVERY: Duration = Duration::from_secs(2 * 60);

/// Consul waits twice as long for a renewal. After that, the proxies are assumed to be gone too.
pub(super) const TTL: Duration = Duration::from_secs(450);

#[derive(Serialize, Deserialize)]
struct Presence {
    format: u32,
    name: String,
    prefix: String,
    /// The globs of the sidecar's `--apps`.
    apps: Vec<String>,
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
    pub(crate) fn vanished_among(
        &self,
        entries: &[KvEntry],
        reports: &BTreeMap<String, Report>,
        app: Option<&str>,
    ) -> Vec<Vanished> {
        let reporting = BTreeSet::from_iter(reports.values().map(|it| &it.name));
        let vanished = self.presences(entries).filter(|(_, it)| {
            it.prefix == self.prefixes.routing
                && !reporting.contains(&it.name)
                && app.is_none_or(|app| routes(&it.apps, app))
        });
        vanished.map(|(key, it)| Vanished { name: it.name, key: key.clone() }).collect()
    }
}

impl Fleet {
    /// The key uses the name and not the id, so that a restarted sidecar replaces its own key.
    fn presence_key(&self) -> String {
        self.store.presence_folder() + &key_part(self.name())
    }

    /// Renews this sidecar's presence key, and writes it only if it is missing.
    pub(super) async fn renew_presence(&self) -> Result<(), Error> {
        let key = self.presence_key();
        if self.presence_lease.renew().await? && self.store.read_key(&key).await?.is_some() {
            return Ok(());
        }
        let Report { name, prefix, apps, .. } = self.template.clone();
        let value = serde_json::to_vec(&Presence { format: FORMAT, name, prefix, apps });
        let session = self.presence_lease.session().await?;
        // The deletion takes the key from the session of an earlier run.
        let delete = Operation::DeleteKey { key: key.clone() };
        let lock = Operation::LockKey { key, value: value.unwrap_or_default(), session };
        self.store.client.transact(&[delete, lock]).await
    }

    /// Deletes the presence key. If that fails, the sidecar counts as vanished until it expires.
    pub(super) async fn end_presence(&self) {
        // The key may still belong to the session of an earlier run.
        let _ =
            self.store.client.transact(&[Operation::DeleteKey { key: self.presence_key() }]).await;
    }
}
