//! Where the demo keeps its keys and instances: a temporary file, or its own folder in Consul.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use serde_json::json;
use serin_consul::{Client, Operation};
use serin_routing::rules::AppKey;
use tempfile::TempDir;

use super::bad_canary::SHARE;
use super::{BAD_VERSION, VERSIONS};
use crate::cli::files;
use crate::pipeline::Source;

/// The key that the demo invites the user to change.
const DISABLE_KEY: &str = "versions/v2/disabled";

pub(super) struct Store {
    pub(super) app: String,
    pub(super) prefix: String,
    pub(super) backends: [SocketAddr; 3],
    place: Place,
}

enum Place {
    File { folder: TempDir, path: PathBuf },
    Consul(Client),
}

impl Store {
    /// Creates the store, but writes no keys yet.
    pub(super) fn new(consul: Option<Client>, backends: [SocketAddr; 3]) -> anyhow::Result<Self> {
        let Some(client) = consul else {
            let folder = TempDir::with_prefix("serin-demo-");
            let folder = folder.context("cannot create a temporary folder; check TMPDIR")?;
            let place = Place::File { path: folder.path().join("routes.json"), folder };
            return Ok(Self { app: "shop".into(), prefix: "canary/apps/".into(), backends, place });
        };
        // The folder, the service and the node share one random name, to avoid any clash.
        let app = format!("serin-demo-{:08x}", fastrand::u32(..));
        Ok(Self { prefix: format!("{app}/"), app, backends, place: Place::Consul(client) })
    }

    pub(super) fn source(&self) -> Source {
        match &self.place {
            Place::File { path, .. } => Source::File(path.clone()),
            Place::Consul(client) => Source::Consul(client.clone()),
        }
    }

    pub(super) fn describe(&self) -> String {
        match &self.place {
            Place::File { path, .. } => path.display().to_string(),
            Place::Consul(client) => format!("Consul at {client}, under {}", self.prefix),
        }
    }

    /// Returns a shell command that disables the canary.
    pub(super) fn disable_command(&self) -> String {
        match &self.place {
            Place::File { path, .. } => {
                format!("sed -i /disabled/s/false/true/ {}", quoted(&path.to_string_lossy()))
            }
            Place::Consul(client) => {
                let (address, Self { prefix, app, .. }) = (quoted(&client.to_string()), self);
                format!("consul kv put -http-addr {address} {prefix}{app}/{DISABLE_KEY} true")
            }
        }
    }

    /// Gives `v2` this percentage, and `v1` the rest.
    pub(super) async fn set_canary(&self, percent: u8) -> anyhow::Result<()> {
        self.write([100 - percent, percent], Vec::new()).await
    }

    /// Gives the bad version its share beside `v2`, or rolls that back.
    pub(super) async fn try_bad_version(&self, on_trial: bool) -> anyhow::Result<()> {
        let (share, marker) = if on_trial { (SHARE, "demo") } else { (0, "") };
        let keys = vec![
            ("versions/v3/weight", share.to_string()),
            ("versions/v3/disabled", (!on_trial).to_string()),
            (AppKey::Rollout.name(), marker.to_owned()),
        ];
        self.write([0, 100 - share], keys).await
    }

    /// Disables `v2` with the keys that its release would have left.
    pub(super) async fn disable_promoted(&self) -> anyhow::Result<()> {
        let keys = [(AppKey::Fallback.name(), VERSIONS[0]), (DISABLE_KEY, "true")];
        self.write([0, 100], keys.map(|(key, value)| (key, value.to_owned())).into()).await
    }

    /// Writes the keys and instances, as one change.
    async fn write(&self, weights: [u8; 2], more: Vec<(&str, String)>) -> anyhow::Result<()> {
        let mut keys = BTreeMap::from([
            // These hosts let a browser or a plain curl reach the app.
            ("hosts", "127.0.0.1,localhost".to_owned()),
            ("versions/v1/weight", weights[0].to_string()),
            ("versions/v2/weight", weights[1].to_string()),
            (DISABLE_KEY, false.to_string()),
        ]);
        keys.extend(more);
        let instances = VERSIONS.into_iter().chain([BAD_VERSION]).zip(self.backends);
        match &self.place {
            Place::File { path, .. } => {
                let instances: Vec<_> = instances
                    .map(|(id, address)| json!({"version": id, "address": address}))
                    .collect();
                let document = json!({
                    "keys": {&self.app: keys},
                    "instances": {&self.app: instances},
                });
                files::replace(path, format!("{document:#}\n").as_bytes())
            }
            Place::Consul(client) => {
                let (node, address) = (self.app.clone(), self.backends[0].ip().to_string());
                let mut operations = vec![Operation::SetNode { node, address }];
                operations.extend(instances.map(|(id, address)| Operation::SetService {
                    node: self.app.clone(),
                    service: self.app.clone(),
                    id: id.to_owned(),
                    port: address.port(),
                }));
                operations.extend(keys.into_iter().map(|(key, value)| Operation::SetKey {
                    key: format!("{}{}/{key}", self.prefix, self.app),
                    value: value.into(),
                }));
                let written = client.transact(&operations).await;
                written.with_context(|| format!("cannot write the keys and node of {}", self.app))
            }
        }
    }

    pub(super) async fn remove(self) -> anyhow::Result<()> {
        let Self { app, prefix, place, .. } = self;
        match place {
            Place::File { folder, .. } => folder.close().context("cannot remove the demo's folder"),
            Place::Consul(client) => {
                let left = format!("cannot remove the keys under {prefix} and the node {app}");
                let operations =
                    [Operation::DeleteKeys { prefix }, Operation::DeleteNode { node: app }];
                client.transact(&operations).await.context(left)
            }
        }
    }
}

/// Quotes the text as one shell word.
fn quoted(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/:._-".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
