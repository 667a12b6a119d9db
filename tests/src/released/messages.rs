//! The feed's messages, with exactly the fields that release 0.1.0 had.
//!
//! They are kept apart from `serin-routemap`, so that a change there cannot change them too.

#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct MapId {
    #[prost(fixed64, tag = "1")]
    pub epoch: u64,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Poll {
    #[prost(uint32, tag = "1")]
    pub protocol: u32,
    #[prost(string, tag = "2")]
    pub worker: String,
    #[prost(message, optional, tag = "3")]
    pub applied: Option<MapId>,
    #[prost(string, optional, tag = "4")]
    pub problem: Option<String>,
    #[prost(uint32, tag = "5")]
    pub wait_millis: u32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Update {
    #[prost(uint32, tag = "1")]
    pub protocol: u32,
    #[prost(message, required, tag = "2")]
    pub map: MapId,
    #[prost(message, optional, tag = "3")]
    pub base: Option<MapId>,
    #[prost(message, repeated, tag = "4")]
    pub changes: Vec<AppChange>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct AppChange {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bool, tag = "2")]
    pub removed: bool,
    #[prost(message, optional, tag = "3")]
    pub settings: Option<Settings>,
    #[prost(message, repeated, tag = "4")]
    pub versions: Vec<VersionChange>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct VersionChange {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(bool, tag = "2")]
    pub removed: bool,
    #[prost(message, optional, tag = "3")]
    pub share: Option<Share>,
    #[prost(message, optional, tag = "4")]
    pub groups: Option<Groups>,
    #[prost(string, repeated, tag = "5")]
    pub dropped: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Settings {
    #[prost(string, repeated, tag = "1")]
    pub hosts: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub paths: Vec<String>,
    #[prost(bool, tag = "3")]
    pub strip_path: bool,
    #[prost(message, required, tag = "4")]
    pub key: KeySource,
    #[prost(string, tag = "5")]
    pub salt: String,
    #[prost(bool, tag = "6")]
    pub disabled: bool,
    #[prost(bool, tag = "7")]
    pub rewrite_host: bool,
    #[prost(bool, tag = "8")]
    pub count_buckets: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct KeySource {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Share {
    #[prost(uint64, tag = "1")]
    pub weight: u64,
    #[prost(bool, tag = "2")]
    pub up: bool,
    #[prost(bool, tag = "3")]
    pub candidate: bool,
    #[prost(bool, tag = "4")]
    pub default: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Groups {
    #[prost(string, repeated, tag = "1")]
    pub exact: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub patterns: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Endpoint {
    #[prost(string, tag = "1")]
    pub address: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint64, tag = "3")]
    pub weight: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Report {
    #[prost(string, tag = "1")]
    pub worker: String,
    #[prost(message, repeated, tag = "2")]
    pub versions: Vec<VersionCounts>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct VersionCounts {
    #[prost(string, tag = "1")]
    pub app: String,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(message, required, tag = "3")]
    pub total: Counts,
    #[prost(message, repeated, tag = "4")]
    pub buckets: Vec<Counts>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Counts {
    #[prost(uint64, tag = "1")]
    pub requests: u64,
    #[prost(uint64, tag = "2")]
    pub errors: u64,
    #[prost(uint64, tag = "3")]
    pub connect_failures: u64,
    #[prost(uint64, repeated, tag = "4")]
    pub latency: Vec<u64>,
    #[prost(uint64, tag = "5")]
    pub latency_sum_micros: u64,
}
