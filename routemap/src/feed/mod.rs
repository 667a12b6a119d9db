//! The messages between sidecar and filter, as protobuf. `docs/contracts.md` has the exchange.
//!
//! A tag is never reused, and a reader ignores the tags that it does not know.

mod additions;
mod balancing;
mod clusters;
mod counts;
mod diff;
mod features;
mod outcomes;
mod targeting;

pub use additions::{Abilities, Notes, Reason, RefusalCount, Refusals, SavedBy};
pub use balancing::{
    Addresses, Balancing, BalancingByApp, DEFAULT_RETRIES, Ejection, EjectionKind, Ejections,
    MAX_RETRIES, Method,
};
pub use clusters::{
    CLUSTER_PREFIX, ClusterUse, ClustersReady, GRPC_SUFFIX, PROXY_HEADER, cluster_name,
};
pub use counts::{Counts, LATENCY_BOUNDS_MICROS, Report, VersionCounts};
pub(crate) use diff::patch_endpoints;
pub use features::{Feature, Features};
pub use outcomes::{
    BucketCounts, CopyOutcome, LONG_OVERDUE_AFTER, OVERDUE_AFTER, OutcomeReport, StepIds,
    VersionOutcomes,
};
pub use targeting::{
    Condition, Expression, Network, Operator, Selector, Targeting, TargetingByApp,
};

use crate::{Endpoint, Groups, Settings, Share};

/// The revision of the feed. It rises only for a change that an older reader would misread.
pub const PROTOCOL: u32 = 1;

/// Where a filter posts a [`Poll`].
pub const POLL_PATH: &str = "/v1/feed/poll";

/// Where a filter posts a [`Report`].
pub const REPORT_PATH: &str = "/v1/feed/report";

/// Where a filter posts its map, as a full [`Update`] and its [`Notes`].
pub const MAP_PATH: &str = "/v1/feed/map";

/// The status with which a sidecar answers a poll to ask for the filter's map.
pub const MAP_WANTED: u16 = 409;

/// The content type of every message.
pub const CONTENT_TYPE: &str = "application/x-protobuf";

/// Names one published map.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct MapId {
    /// New each time that a sidecar starts.
    #[prost(fixed64, tag = "1")]
    pub epoch: u64,
    /// Counts that sidecar's maps from 1.
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
}

/// A filter's request for what follows the map that it has applied.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Poll {
    /// The highest [`PROTOCOL`] that the filter reads.
    #[prost(uint32, tag = "1")]
    pub protocol: u32,
    /// Names this instance of the filter.
    #[prost(string, tag = "2")]
    pub worker: String,
    /// The map that it routes by.
    #[prost(message, optional, tag = "3")]
    pub applied: Option<MapId>,
    /// Why it refused the last update. The next one is then a full map.
    #[prost(string, optional, tag = "4")]
    pub problem: Option<String>,
    /// How long the sidecar may wait for a change before it answers 204.
    #[prost(uint32, tag = "5")]
    pub wait_millis: u32,
}

/// A full map, or the changes since an earlier one.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Update {
    /// The [`PROTOCOL`] that it is written in.
    #[prost(uint32, tag = "1")]
    pub protocol: u32,
    /// The map that results.
    #[prost(message, required, tag = "2")]
    pub map: MapId,
    /// The map that the changes apply to; none for a full map, which starts from nothing.
    #[prost(message, optional, tag = "3")]
    pub base: Option<MapId>,
    /// The changes, to be applied in order, and all or none.
    #[prost(message, repeated, tag = "4")]
    pub changes: Vec<AppChange>,
}

impl Update {
    /// The update that leads from `base` to `map`.
    pub fn new(base: Option<MapId>, map: MapId, changes: Vec<AppChange>) -> Self {
        Self { protocol: PROTOCOL, map, base, changes }
    }
}

/// What changed in one app.
#[derive(Clone, PartialEq, prost::Message)]
pub struct AppChange {
    /// The app's name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Whether the app is gone.
    #[prost(bool, tag = "2")]
    pub removed: bool,
    /// Its settings, if they are new.
    #[prost(message, optional, tag = "3")]
    pub settings: Option<Settings>,
    /// Its versions that changed.
    #[prost(message, repeated, tag = "4")]
    pub versions: Vec<VersionChange>,
}

/// What changed in one version.
#[derive(Clone, PartialEq, prost::Message)]
pub struct VersionChange {
    /// The version's id.
    #[prost(string, tag = "1")]
    pub id: String,
    /// Whether the version is gone.
    #[prost(bool, tag = "2")]
    pub removed: bool,
    /// Its share, if that is new.
    #[prost(message, optional, tag = "3")]
    pub share: Option<Share>,
    /// Its groups, if they are new.
    #[prost(message, optional, tag = "4")]
    pub groups: Option<Groups>,
    /// The addresses that it lost.
    #[prost(string, repeated, tag = "5")]
    pub dropped: Vec<String>,
    /// Endpoints that are new, or that replace the one with the same address.
    #[prost(message, repeated, tag = "6")]
    pub endpoints: Vec<Endpoint>,
}
