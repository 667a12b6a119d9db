//! The layout of serin's keys in Consul.

use serin_consul::{Client, Error, KvEntry};

const FLEET: &str = "fleet/";
const HISTORY: &str = "history/";
const ROLLOUTS: &str = "rollouts/";

/// A client of Consul, and the folders that serin uses there.
#[derive(Clone)]
pub(crate) struct KvLayout {
    pub(crate) client: Client,
    pub(crate) prefixes: Prefixes,
    pub(crate) session_node: SessionNode,
}

/// The node that a session belongs to. It must be in the catalog.
#[derive(Clone)]
pub(crate) enum SessionNode {
    /// The agent's node, or the gossip member's.
    Own,
    AnyOf(Vec<String>),
    /// A node that has the service `consul`.
    AnyServer,
}

/// The KV folders that serin uses. Each ends in a slash.
#[derive(Clone)]
pub(crate) struct Prefixes {
    /// The folder of the routing keys.
    pub(crate) routing: String,
    /// The folder of serin's own keys.
    pub(crate) state: String,
}

/// The error for prefixes that overlap. Reports among the routing keys would be read as apps, and
/// each would cause another report.
#[derive(Debug, thiserror::Error)]
#[error(
    "--state-prefix {state} puts serin's own keys among those of --prefix {routing}; choose another"
)]
pub(crate) struct PrefixesOverlap {
    routing: String,
    state: String,
}

impl KvLayout {
    pub(crate) fn new(client: Client, prefixes: Prefixes) -> Self {
        Self { client, prefixes, session_node: SessionNode::Own }
    }

    pub(super) async fn read(&self, prefix: &str) -> Result<Vec<KvEntry>, Error> {
        self.client.watch_keys(prefix).next().await
    }

    pub(super) async fn read_key(&self, key: &str) -> Result<Option<KvEntry>, Error> {
        Ok(self.read(key).await?.into_iter().find(|entry| entry.key == key))
    }

    /// Returns the routing keys of every app.
    pub(crate) async fn read_all_apps(&self) -> Result<Vec<KvEntry>, Error> {
        self.read(&self.prefixes.routing).await
    }

    pub(super) fn history_key(&self, app: &str) -> String {
        format!("{}{HISTORY}{app}/changes", self.prefixes.state)
    }

    /// Each sidecar's report is directly in this folder, under the sidecar's id.
    pub(super) fn fleet_folder(&self) -> String {
        format!("{}{FLEET}", self.prefixes.state)
    }

    /// Returns the folder of presence keys. Each sidecar that has proxies keeps one there.
    pub(super) fn presence_folder(&self) -> String {
        self.fleet_folder() + "seen/"
    }

    /// Returns the folder for the requests of `serin accept --fleet`.
    pub(super) fn accept_folder(&self) -> String {
        self.fleet_folder() + "accept/"
    }

    /// Returns the folder of each sidecar's counts for the app's rollout.
    pub(super) fn counts_folder(&self, app: &str) -> String {
        format!("{}counts/{app}/", self.fleet_folder())
    }

    /// In a large fleet, a sidecar writes this key along with counts that cannot wait.
    pub(super) fn alarm_key(&self, app: &str) -> String {
        format!("{}alarm/{app}", self.fleet_folder())
    }

    pub(super) fn rollouts_folder(&self) -> String {
        format!("{}{ROLLOUTS}", self.prefixes.state)
    }

    pub(super) fn rollout_state_key(&self, app: &str) -> String {
        format!("{}{app}/state", self.rollouts_folder())
    }

    pub(super) fn rollout_progress_key(&self, app: &str) -> String {
        format!("{}{app}/progress", self.rollouts_folder())
    }

    pub(super) fn rollout_lock_key(&self, app: &str) -> String {
        format!("{}{app}/lock", self.rollouts_folder())
    }
}

impl Prefixes {
    pub(crate) fn check(&self) -> Result<(), PrefixesOverlap> {
        let Self { routing, state } = self.clone();
        let overlaps = |name| {
            let folder = format!("{state}{name}");
            folder.starts_with(&routing) || routing.starts_with(&folder)
        };
        if [FLEET, HISTORY, ROLLOUTS].into_iter().any(overlaps) {
            return Err(PrefixesOverlap { routing, state });
        }
        Ok(())
    }
}
