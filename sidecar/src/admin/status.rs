//! The document of `/v1/status`, which `serin status` and the status page show.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serin_consul::{NodeReport, Peer, PeerStatus, Pool};
use serin_routing::routes::{AppRoutes, Change, Hold, Override, Unserved};
use serin_routing::rules::{Finding, key_needing};

use super::trouble::{self, Failing, Rollback};
use super::{Admin, Phase};
use crate::control::rollout::Summary;
use crate::feed::{Lack, LostProxy, WorkerStatus};
use crate::pipeline::saved::SaveFailure;
use crate::pipeline::{Fault, Source};
use crate::stats::Refusing;
use crate::stats::traffic::{self, Slot, Traffic};
use crate::util::{clock, lock, log_queue};

/// The limit on listed members. A pool may have thousands, and the page polls every second.
const MEMBERS_LISTED: usize = 200;

/// A sidecar's status. Every field has a default, so that another release's status can be read.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub(crate) ready: bool,
    pub(crate) version: String,
    pub(crate) map: Option<u64>,
    pub(crate) source: SourceStatus,
    /// The globs of the sidecar's `--apps`.
    pub(crate) app_globs: Vec<String>,
    pub(crate) stale: Vec<Fault>,
    pub(crate) holds: Vec<Of<Hold>>,
    pub(crate) fallbacks: Vec<Of<FallbackStatus>>,
    pub(crate) overrides: Vec<Of<Override>>,
    pub(crate) rejected: Vec<Of<Finding>>,
    /// The apps whose requests get 503.
    pub(crate) unserved: Vec<Of<UnservedStatus>>,
    /// The versions that answer many of their requests with an error.
    pub(crate) failing: Vec<Of<Failing>>,
    /// The apps whose latest rollout has just been rolled back.
    pub(crate) rollbacks: Vec<Of<Rollback>>,
    /// The proxies that followed this sidecar, and no longer do.
    pub(crate) lost_proxies: Vec<LostProxy>,
    /// The apps that have a rule which a proxy's filter does not understand.
    pub(crate) unsupported: Vec<Of<Unsupported>>,
    /// The instances that proxies leave out, though Consul finds them healthy.
    pub(crate) ejected: Vec<Of<EjectedStatus>>,
    /// The requests that proxies have refused in the last minute.
    pub(crate) refused: Vec<Refusing>,
    /// The healthy instances that get no traffic.
    pub(crate) stranded: Vec<Of<Finding>>,
    pub(crate) save_failure: Option<SaveFailure>,
    pub(crate) log_lines_dropped: u64,
    pub(crate) gossip: Option<GossipStatus>,
    /// The services and checks of a gossip member that has any.
    pub(crate) node: Option<NodeReport>,
    pub(crate) fleet: Option<FleetStatus>,
    /// The time that `requests`, `errors` and `measured` cover.
    pub(crate) window_seconds: u64,
    pub(crate) apps: BTreeMap<Arc<str>, AppStatus>,
    pub(crate) proxies: Vec<WorkerStatus>,
    /// The rollouts. Unfinished ones come first, and each group is ordered latest first.
    pub(crate) rollouts: Vec<Summary>,
    /// Whether Consul cannot be read, so that `rollouts` are the last known ones.
    pub(crate) rollouts_stale: bool,
    #[serde(skip_deserializing)]
    changes: Vec<Change>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SourceStatus {
    pub(crate) kind: SourceKind,
    pub(crate) address: String,
    pub(crate) leader: Option<String>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SourceKind {
    Http,
    Gossip,
    Rpc,
    File,
    #[default]
    #[serde(other)]
    Unknown,
}

/// A value, and the app that it belongs to.
#[derive(Serialize, Deserialize)]
pub(crate) struct Of<T> {
    pub(crate) app: Arc<str>,
    #[serde(flatten)]
    pub(crate) it: T,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct UnservedStatus {
    /// The machine-readable reason, such as `no_version_up`.
    pub(crate) reason: String,
    pub(crate) cause: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FallbackStatus {
    /// The versions that serve because no version with weight is up.
    pub(crate) versions: Vec<String>,
    #[serde(with = "serin_routing::rfc3339")]
    pub(crate) since: SystemTime,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Unsupported {
    /// The feature that the filter lacks, such as `cookie_key`.
    pub(crate) needs: String,
    /// The app's key that a proxy cannot honour.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    /// Why Envoy refused the app's cluster, if `needs` is `cluster`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cause: Option<String>,
}

impl From<Lack> for Unsupported {
    fn from(lack: Lack) -> Self {
        match lack {
            Lack::Feature(feature) => {
                let key = key_needing(feature).map(str::to_owned);
                Self { needs: feature.word().to_owned(), key, cause: None }
            }
            Lack::Cluster(cause) => Self { needs: "cluster".into(), key: None, cause: Some(cause) },
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct EjectedStatus {
    pub(crate) version: String,
    pub(crate) address: String,
    /// The instance's id in Consul.
    pub(crate) instance: String,
    /// The number of proxy workers that have ejected it.
    pub(crate) workers: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GossipStatus {
    pub(crate) cut_off: bool,
    /// The number of other members with each status.
    pub(crate) counts: BTreeMap<String, usize>,
    /// The members, with servers first and then those in the worst state.
    pub(crate) members: Vec<MemberStatus>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct MemberStatus {
    pub(crate) name: String,
    pub(crate) address: String,
    pub(crate) status: String,
    pub(crate) server: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FleetStatus {
    pub(crate) name: String,
    /// Why Consul has no report of this sidecar, if it has none.
    pub(crate) silent_because: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AppStatus {
    #[serde(with = "serin_routing::rfc3339")]
    pub(crate) since: SystemTime,
    pub(crate) versions: BTreeMap<String, VersionStatus>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct VersionStatus {
    pub(crate) up: bool,
    pub(crate) disabled: bool,
    pub(crate) instances: usize,
    /// The version's intended share of the traffic that no group claims.
    pub(crate) wanted: f64,
    /// The version's measured share of all the app's traffic, or `None` if there was no traffic.
    pub(crate) measured: Option<f64>,
    pub(crate) requests: u64,
    pub(crate) errors: u64,
}

impl Admin {
    pub(super) async fn status(&self, phase: Phase) -> Status {
        let (leader, rollouts) = tokio::join!(self.leader(), self.rollouts());
        let stale = self.control.faults().await;
        let (published, proxies) = (self.feed.published(), self.feed.worker_statuses());
        let apps = || published.iter().flat_map(|published| &published.routes.apps);
        let (history, traffic, now) =
            (lock(&self.history), self.feed.stats.traffic(), clock::now());
        let app_status = |(name, app): (&Arc<str>, &Arc<AppRoutes>)| {
            let versions = versions(name, app, &traffic, now);
            (name.clone(), AppStatus { since: history.since(name), versions })
        };
        let (kind, address, gossip) = match &self.source {
            Source::Consul(client) => (SourceKind::Http, client.to_string(), None),
            Source::Member(client, gossip) => {
                (SourceKind::Gossip, client.to_string(), Some(gossip))
            }
            Source::Servers(client) => (SourceKind::Rpc, client.to_string(), None),
            Source::File(path) => (SourceKind::File, path.display().to_string(), None),
        };
        let holds = apps()
            .filter_map(|(app, routes)| Some(Of { app: app.clone(), it: routes.hold.clone()? }));
        let fallbacks = apps().filter_map(|(app, routes)| {
            let since = routes.fallback_since?;
            let versions = routes.fallback_versions().into_iter().map(str::to_owned).collect();
            Some(Of { app: app.clone(), it: FallbackStatus { versions, since } })
        });
        let overrides = apps().filter_map(|(app, routes)| {
            Some(Of { app: app.clone(), it: Override::clone(&routes.overridden.as_ref()?.0) })
        });
        let findings = |list: fn(&AppRoutes) -> &Vec<Finding>| {
            let all = apps().flat_map(|(app, routes)| {
                list(routes).iter().map(|finding| Of { app: app.clone(), it: finding.clone() })
            });
            Vec::from_iter(all)
        };
        let unserved = apps().filter_map(|(app, routes)| {
            let Unserved { reason, cause } = routes.unserved()?;
            let reason = reason.word().to_owned();
            Some(Of { app: app.clone(), it: UnservedStatus { reason, cause } })
        });
        let unsupported = published.iter().flat_map(|it| self.feed.unsupported(&it.routes));
        let unsupported = unsupported.map(|(app, lack)| Of { app, it: lack.into() });
        let ejected =
            self.feed.ejected().into_iter().filter_map(|((app, version, address), workers)| {
                let (app, routes) = published.as_ref()?.routes.apps.get_key_value(&*app)?;
                let socket: SocketAddr = address.parse().ok()?;
                let mut serving = routes.backends.get(&version)?.serving.iter();
                let own = serving
                    .find(|it| it.port == socket.port() && it.resolved.contains(&socket.ip()))?;
                let instance = own.instance.id.clone();
                Some(Of {
                    app: app.clone(),
                    it: EjectedStatus { version, address, instance, workers },
                })
            });
        let statuses = apps().map(app_status).collect();
        Status {
            ready: self.published().is_ok() && phase != Phase::Starting,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            map: published.as_ref().map(|published| published.id.sequence),
            source: SourceStatus { kind, address, leader },
            app_globs: self.app_globs.clone(),
            stale,
            holds: holds.collect(),
            fallbacks: fallbacks.collect(),
            overrides: overrides.collect(),
            rejected: findings(|app| &app.rejected),
            unserved: unserved.collect(),
            failing: trouble::failing(&statuses),
            rollbacks: trouble::rollbacks(&rollouts.value, now),
            lost_proxies: self.feed.lost_proxies(),
            unsupported: unsupported.collect(),
            ejected: ejected.collect(),
            refused: self.feed.stats.refusals().going_on(now),
            stranded: findings(|app| &app.stranded),
            save_failure: self.saved.as_ref().and_then(|saved| saved.failure()),
            log_lines_dropped: log_queue::dropped_lines(),
            gossip: gossip.map(|gossip| gossip_status(gossip.pool())),
            node: self.node.get().and_then(|node| node.report()),
            fleet: self.fleet.as_ref().map(|fleet| FleetStatus {
                name: fleet.name().to_owned(),
                silent_because: fleet.silent_because(),
            }),
            window_seconds: traffic::WINDOW_SECONDS,
            apps: statuses,
            proxies,
            // A token that may not read rollouts has no last known ones, so nothing is stale.
            rollouts_stale: rollouts.is_stale && !rollouts.value.is_empty(),
            rollouts: rollouts.value,
            changes: history.changes(),
        }
    }

    async fn leader(&self) -> Option<String> {
        let client = self.source.client()?.clone();
        let leader = self.leader.get(async move { client.leader().await }).await;
        leader.value.filter(|_| !leader.is_stale)
    }
}

fn versions(
    name: &str,
    app: &AppRoutes,
    traffic: &Traffic,
    now: SystemTime,
) -> BTreeMap<String, VersionStatus> {
    let recent_total =
        |id: &str| traffic.of(name, id).map(|it| it.recent_total(now)).unwrap_or_default();
    let all: f64 = app.backends.keys().map(|id| recent_total(id).requests as f64).sum();
    let statuses = app.all_versions().map(|version| {
        let Slot { requests, errors, .. } = recent_total(version.id);
        let status = VersionStatus {
            up: version.share.up,
            disabled: app.rules.disabled || version.rules.disabled,
            instances: version.backends.serving.len(),
            wanted: version.part,
            measured: (all > 0.0).then(|| requests as f64 / all),
            requests,
            errors,
        };
        (version.id.to_owned(), status)
    });
    statuses.collect()
}

fn gossip_status(Pool { cut_off, mut peers, .. }: Pool) -> GossipStatus {
    peers.sort_by(|a, b| (!a.server, a.status, &a.name).cmp(&(!b.server, b.status, &b.name)));
    let word = |status: PeerStatus| format!("{status:?}").to_lowercase();
    let count = |status| (word(status), peers.iter().filter(|peer| peer.status == status).count());
    let statuses = [PeerStatus::Alive, PeerStatus::Suspect, PeerStatus::Failed, PeerStatus::Left];
    let counts = statuses.map(count).into();
    let listed = |Peer { name, address, status, server, .. }| MemberStatus {
        name,
        address: address.to_string(),
        status: word(status),
        server,
    };
    GossipStatus {
        cut_off,
        counts,
        members: peers.into_iter().take(MEMBERS_LISTED).map(listed).collect(),
    }
}
