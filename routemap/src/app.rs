//! What a proxy needs to know of one app. The protobuf tags are part of the feed.

use std::collections::BTreeMap;
use std::sync::Arc;

/// The routes of one app.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct App {
    /// What holds for all its versions.
    pub settings: Settings,
    /// Its versions by id. Regex groups are tried in this order.
    pub versions: BTreeMap<String, Version>,
}

/// One version of an app, in three parts that change and travel apart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Version {
    /// Which traffic it takes besides its groups.
    pub share: Share,
    /// The grouping keys that it takes.
    pub groups: Arc<Groups>,
    /// Where it listens, in order of address, each address once.
    pub endpoints: Arc<[Endpoint]>,
}

/// How an app's requests are recognised and forwarded.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Settings {
    /// Lower-case host patterns: `a.example`, `*.example`, `a.*` (first label) or `*`.
    #[prost(string, repeated, tag = "1")]
    pub hosts: Vec<String>,
    /// Normalised path prefixes with no final slash; the empty one matches every path.
    #[prost(string, repeated, tag = "2")]
    pub paths: Vec<String>,
    /// Whether the matched prefix is removed before forwarding.
    #[prost(bool, tag = "3")]
    pub strip_path: bool,
    /// Where the grouping key is.
    #[prost(message, required, tag = "4")]
    pub key: KeySource,
    /// Mixed into the hash that places users.
    #[prost(string, tag = "5")]
    pub salt: String,
    /// Whether all its traffic is refused.
    #[prost(bool, tag = "6")]
    pub disabled: bool,
    /// Whether `Host` is replaced by the endpoint's own name.
    #[prost(bool, tag = "7")]
    pub rewrite_host: bool,
    /// Whether filters also count per bucket of users.
    #[prost(bool, tag = "8")]
    pub count_buckets: bool,
}

/// The part of a request that holds its grouping key.
#[derive(Clone, PartialEq, prost::Message)]
pub struct KeySource {
    /// A [`KeyKind`].
    #[prost(enumeration = "KeyKind", tag = "1")]
    pub kind: i32,
    /// The lower-case name of the header, cookie or parameter.
    #[prost(string, tag = "2")]
    pub name: String,
}

impl KeySource {
    /// The source of this kind and name.
    pub fn new(kind: KeyKind, name: &str) -> Self {
        Self { kind: kind.into(), name: name.to_ascii_lowercase() }
    }
}

/// The kinds of [`KeySource`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[non_exhaustive]
pub enum KeyKind {
    /// A request header.
    Header = 0,
    /// A cookie.
    Cookie = 1,
    /// A query parameter.
    Query = 2,
    /// The client's IP address.
    ClientIp = 3,
}

/// The traffic that a version takes besides its groups.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Share {
    /// Its weight, relative to those of the app's other versions.
    #[prost(uint64, tag = "1")]
    pub weight: u64,
    /// Whether it is enabled and has enough instances.
    #[prost(bool, tag = "2")]
    pub up: bool,
    /// Whether a request may ask for it by name.
    #[prost(bool, tag = "3")]
    pub candidate: bool,
    /// Whether it takes all that no group claims.
    #[prost(bool, tag = "4")]
    pub default: bool,
}

/// The grouping keys that a version takes.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Groups {
    /// Whole keys, compared without regard to ASCII case.
    #[prost(string, repeated, tag = "1")]
    pub exact: Vec<String>,
    /// Unanchored patterns over bytes, in the syntax of the `regex` crate.
    #[prost(string, repeated, tag = "2")]
    pub patterns: Vec<String>,
}

/// One address of a version.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Endpoint {
    /// `ip:port`, with an IPv6 address in brackets.
    #[prost(string, tag = "1")]
    pub address: String,
    /// The name that it was registered under; empty if that is the IP address.
    #[prost(string, tag = "2")]
    pub name: String,
    /// Its weight, relative to those of the version's other endpoints.
    #[prost(uint64, tag = "3")]
    pub weight: u64,
}

impl Endpoint {
    /// The instance's own name, or else its IP address as a URL has it.
    pub fn host(&self) -> &str {
        if self.name.is_empty() {
            // Every request asks, and `rsplit_once` is slow to start.
            let colon = self.address.bytes().rposition(|byte| byte == b':');
            &self.address[..colon.unwrap_or(self.address.len())]
        } else {
            &self.name
        }
    }
}
