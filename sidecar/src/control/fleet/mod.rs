//! What sidecars tell each other through Consul.

mod accepting;
mod lease;
pub(crate) mod pace;
mod presence;
mod report;
mod reporter;
mod reporting;
mod revisions;
mod wait;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serin_consul::{Error, KvEntry};
use serin_routing::compile::{Options, RouteTags};
use serin_routing::routes::Revision;

use super::KvLayout;
use crate::feed::Feed;
use crate::pipeline::PipelineHandle;
use crate::util::lock;
pub(crate) use accepting::Acceptance;
pub(crate) use lease::Lease;
use pace::Pace;
pub(crate) use presence::Vanished;
pub(crate) use report::{Goal, Lag, Report};
pub(crate) use revisions::Revisions;

/// This sidecar's part in the fleet.
pub(crate) struct Fleet {
    store: KvLayout,
    feed: Arc<Feed>,
    control: PipelineHandle,
    /// The fields of the sidecar's report that never change.
    template: Report,
    /// The sidecar's name with a random suffix, since two containers may have the same name.
    id: String,
    lease: Lease,
    presence_lease: Lease,
    pace: Arc<Pace>,
    silent_because: Mutex<Option<String>>,
}

/// The document of `/v1/fleet`.
#[derive(Serialize, Deserialize)]
pub(crate) struct FleetStatusDocument {
    /// The revision of the routing keys in Consul.
    pub(crate) keys: Revision,
    pub(crate) sidecars: Vec<SidecarStatus>,
    #[serde(default)]
    pub(crate) vanished: Vec<Vanished>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SidecarStatus {
    #[serde(flatten)]
    pub(crate) report: Report,
    /// The ways in which the sidecar differs from Consul. The list is empty if they agree.
    pub(crate) disagreements: Vec<String>,
}

impl KvLayout {
    /// Returns the reports among the fleet's keys, by sidecar id.
    pub(crate) fn reports_among(&self, entries: &[KvEntry]) -> BTreeMap<String, Report> {
        Report::all(entries, &self.fleet_folder(), &self.prefixes.routing)
    }

    async fn reports(&self) -> Result<Vec<Report>, Error> {
        Ok(self.reports_among(&self.read(&self.fleet_folder()).await?).into_values().collect())
    }

    /// Returns whether any sidecar runs detached rollouts.
    pub(crate) async fn has_controller(&self) -> Result<bool, Error> {
        Ok(self.reports().await?.iter().any(|report| report.controller))
    }

    /// Returns the `--expose-tag` and the `--route-tags` of the sidecars that route the app, if
    /// their reports can be read.
    pub(crate) async fn tags_read(&self, app: &str) -> (Option<String>, RouteTags) {
        let reports = self.reports().await.unwrap_or_default();
        let routing = || reports.iter().filter(|report| report.routes(app));
        let kinds = routing().map(|report| report.route_tags).find(|kinds| kinds.are_read());
        (routing().find_map(|report| report.expose_tag.clone()), kinds.unwrap_or_default())
    }
}

impl Fleet {
    pub(crate) fn new(
        store: KvLayout,
        name: String,
        options: &Options,
        feed: Arc<Feed>,
        control: PipelineHandle,
    ) -> Self {
        Self {
            id: format!("{}-{:08x}", key_part(&name), fastrand::u32(..)),
            lease: Lease::new(&store, format!("serin {name}")),
            presence_lease: Lease::new(&store, format!("serin seen {name}")).lasting(presence::TTL),
            pace: Arc::new(Pace::new()),
            template: Report {
                format: report::FORMAT,
                name,
                version: env!("CARGO_PKG_VERSION").to_owned(),
                prefix: store.prefixes.routing.clone(),
                apps: options.app_globs(),
                only_own_keys: !options.apps.is_empty(),
                expose_tag: options.expose_tag.clone(),
                route_tags: options.route_tags,
                ..Report::default()
            },
            store,
            feed,
            control,
            silent_because: Mutex::new(Some("it has not begun to report".to_owned())),
        }
    }

    /// Sets whether the report says that this sidecar runs detached rollouts.
    pub(crate) fn controlling(mut self, controller: bool) -> Self {
        self.template.controller = controller;
        self
    }

    pub(crate) fn store(&self) -> &KvLayout {
        &self.store
    }

    pub(crate) fn lease(&self) -> &Lease {
        &self.lease
    }

    pub(crate) fn pace(&self) -> &Arc<Pace> {
        &self.pace
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn name(&self) -> &str {
        &self.template.name
    }

    pub(crate) fn silent_because(&self) -> Option<String> {
        lock(&self.silent_because).clone()
    }

    pub(crate) async fn survey(&self) -> Result<FleetStatusDocument, Error> {
        let keys = self.store.read_revisions().await?;
        let entries = self.store.read(&self.store.fleet_folder()).await?;
        let reports = self.store.reports_among(&entries);
        let vanished = self.store.vanished_among(&entries, &reports, None);
        let sidecars = reports.into_values().map(|report| {
            let disagreements =
                report.disagreements(&keys).iter().map(ToString::to_string).collect();
            SidecarStatus { report, disagreements }
        });
        Ok(FleetStatusDocument { keys: keys.whole, sidecars: sidecars.collect(), vanished })
    }

    /// Removes this sidecar's presence key and report from Consul.
    pub(crate) async fn leave(&self) {
        // The presence key goes first, so that the sidecar never appears to have vanished.
        self.end_presence().await;
        tokio::join!(self.lease.end(), self.presence_lease.end());
    }
}

fn key_part(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c), "_")
}
