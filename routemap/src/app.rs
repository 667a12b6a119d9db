//! Describes an app as a proxy needs to know it. The protobuf tags are part of the feed.

use std::collections::BTreeMap;
use std::sync::Arc;

/// Holds the routes of one app.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct App {
    /// These settings apply to all of the app's versions.
    pub settings: Settings,
    /// The key is the version's id. Regex groups are tried in this order.
    pub versions: BTreeMap<String, Version>,
}

/// Describes one version of an app. Its three parts change separately, and are sent separately.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Version {
    /// The share says which traffic the version takes besides its groups.
    pub share: Share,
    /// The version takes the requests that have these grouping keys.
    pub groups: Arc<Groups>,
    /// The version listens at these endpoints. They are sorted by address, and no address is
    /// repeated.
    pub endpoints: Arc<[Endpoint]>,
}

/// Says how an app's requests are recognised and forwarded.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Settings {
    /// The app serves these lower-case host patterns: `a.example`, `*.example`, `a.*` (first label)
    /// or `*`.
    #[prost(string, repeated, tag = "1")]
    pub hosts: Vec<String>,
    /// The app serves these normalised path prefixes. They have no final slash, and the empty one
    /// matches every path. One with a final `*` may end inside a segment.
    #[prost(string, repeated, tag = "2")]
    pub paths: Vec<String>,
    /// If true, the matched prefix is removed before forwarding.
    #[prost(bool, tag = "3")]
    pub strip_path: bool,
    /// This says which part of a request holds the grouping key.
    #[prost(message, required, tag = "4")]
    pub key: KeySource,
    /// The salt is mixed into the hash that assigns users to versions.
    #[prost(string, tag = "5")]
    pub salt: String,
    /// If true, all of the app's requests are refused.
    #[prost(bool, tag = "6")]
    pub disabled: bool,
    /// If true, `Host` is replaced by the endpoint's own name.
    #[prost(bool, tag = "7")]
    pub rewrite_host: bool,
    /// If true, filters also count requests for each bucket of users.
    #[prost(bool, tag = "8")]
    pub count_buckets: bool,
}

/// Names the part of a request that holds its grouping key.
#[derive(Clone, PartialEq, prost::Message)]
pub struct KeySource {
    /// This is the number of a [`KeyKind`].
    #[prost(enumeration = "KeyKind", tag = "1")]
    pub kind: i32,
    /// This is the lower-case name of the header, cookie or parameter.
    #[prost(string, tag = "2")]
    pub name: String,
}

impl KeySource {
    /// Returns the source with this kind and name.
    pub fn new(kind: KeyKind, name: &str) -> Self {
        Self { kind: kind.into(), name: name.to_ascii_lowercase() }
    }
}

/// Lists the kinds of [`KeySource`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[non_exhaustive]
pub enum KeyKind {
    /// The key is a request header.
    Header = 0,
    /// The key is a cookie.
    Cookie = 1,
    /// The key is a query parameter.
    Query = 2,
    /// The key is the client's IP address.
    ClientIp = 3,
}

/// Describes the traffic that a version takes besides its groups.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Share {
    /// The weight is relative to those of the app's other versions.
    #[prost(uint64, tag = "1")]
    pub weight: u64,
    /// This is true if the version is enabled and has enough instances.
    #[prost(bool, tag = "2")]
    pub up: bool,
    /// If true, a request may ask for the version by name.
    #[prost(bool, tag = "3")]
    pub candidate: bool,
    /// If true, the version takes every request that no group claims.
    #[prost(bool, tag = "4")]
    pub default: bool,
}

/// Lists the grouping keys that a version takes.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Groups {
    /// Each of these must equal the whole key, ignoring ASCII case.
    #[prost(string, repeated, tag = "1")]
    pub exact: Vec<String>,
    /// These patterns use the syntax of the `regex` crate. They match bytes and are not anchored.
    #[prost(string, repeated, tag = "2")]
    pub patterns: Vec<String>,
}

/// Describes one address of a version.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Endpoint {
    /// The address is `ip:port`, with an IPv6 address in brackets.
    #[prost(string, tag = "1")]
    pub address: String,
    /// The instance was registered under this name. It is empty if the instance was registered by
    /// IP address.
    #[prost(string, tag = "2")]
    pub name: String,
    /// The weight is relative to those of the version's other endpoints.
    #[prost(uint64, tag = "3")]
    pub weight: u64,
}

impl Endpoint {
    /// Returns the instance's name, or else its IP address as it is written in a URL.
    pub fn host(&self) -> &str {
        if self.name.is_empty() {
            // This runs for every request, and `rsplit_once` is slower on such short texts.
            let colon = self.address.bytes().rposition(|byte| byte == b':');
            &self.address[..colon.unwrap_or(self.address.len())]
        } else {
            &self.name
        }
    }
}
