//! The layout of serin's keys in Consul.

use serin_consul::{Client, Error, KvEntry};

const FLEET: &str = "fleet/";
const ROLLOUTS: &str = "rollouts/";

/// A client of Consul, and the folders that serin uses there.
#[derive(Clone)]
pub(crate) struct KvLayout {
    pub(crate) client: Client,
    pub(crate) prefixes: Prefixes,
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
        Self { client, prefixes }
    }

    pub(super) async fn read(&self, prefix: &str) -> Result<Vec<KvEntry>, Error> {
        self.client.watch_keys(prefix).next().await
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

    pub(super) fn rollouts_folder(&self) -> String {
        format!("{}{ROLLOUTS}", self.prefixes.state)
    }

    pub(super) fn rollout_state_key(&self, app: &str) -> String {
        format!("{}{app}/state", self.rollouts_folder())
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
        if overlaps(FLEET) || overlaps(ROLLOUTS) {
            return Err(PrefixesOverlap { routing, state });
        }
        Ok(())
    }
}
