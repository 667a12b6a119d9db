//! Which requests go to a version whatever its weight, and who may ask for one.

use std::collections::BTreeMap;
use std::net::IpAddr;

/// The targeting of each app that has any. It follows an update.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct TargetingByApp {
    /// In an update that has a base, an app that is left out keeps its settings.
    #[prost(btree_map = "string, message", tag = "20")]
    pub by_app: BTreeMap<String, Targeting>,
    /// If there are any, a host matches by its first label only within these domains. Only a full
    /// update has them.
    #[prost(string, repeated, tag = "21")]
    pub domains: Vec<String>,
}

/// One app's targeting. The default value is that of an app with none of the keys.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct Targeting {
    /// The key `match` of each version that has one, by the version's id.
    #[prost(btree_map = "string, message", tag = "1")]
    pub rules: BTreeMap<String, Expression>,
    /// If there are any, only their clients may name a feature candidate or a lane.
    #[prost(message, repeated, tag = "2")]
    pub trusted_sources: Vec<Network>,
    /// Unless this is 0, a request without the grouping cookie gets one that lasts this long.
    #[prost(uint64, tag = "3")]
    pub cookie_seconds: u64,
    /// The lane of each version that has one, by the version's id.
    #[prost(btree_map = "string, string", tag = "4")]
    pub lanes: BTreeMap<String, String>,
    /// The part of the requests that is copied to each version, out of
    /// [`WHOLE_MIRROR`](crate::WHOLE_MIRROR).
    #[prost(btree_map = "string, uint32", tag = "5")]
    pub mirrors: BTreeMap<String, u32>,
    /// Only requests with these methods are copied.
    #[prost(string, repeated, tag = "6")]
    pub mirror_methods: Vec<String>,
    /// If this is set, the header of this lower-case name says which version was chosen.
    #[prost(string, optional, tag = "7")]
    pub version_header: Option<String>,
    /// If this is set, it replaces the matched prefix. It has no final slash.
    #[prost(string, optional, tag = "8")]
    pub rewrite_path: Option<String>,
    /// If this is set, these characters are removed in place of the matched prefix.
    #[prost(string, optional, tag = "9")]
    pub strip_prefix: Option<String>,
}

/// An expression, as a list of conditions that each say which comes next. A filter therefore needs
/// no parser and no stack.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct Expression {
    /// Evaluation starts at the first. The request matches if it reaches the position just past the
    /// last, and does not match at any later position.
    #[prost(message, repeated, tag = "1")]
    pub conditions: Vec<Condition>,
}

/// Compares one part of a request.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct Condition {
    /// This is the number of a [`Selector`].
    #[prost(enumeration = "Selector", tag = "1")]
    pub selector: i32,
    /// The name of the header, in lower case, or of the cookie or parameter.
    #[prost(string, tag = "2")]
    pub name: String,
    /// This is the number of an [`Operator`].
    #[prost(enumeration = "Operator", tag = "3")]
    pub operator: i32,
    /// The condition holds if it does for any of these.
    #[prost(string, repeated, tag = "4")]
    pub values: Vec<String>,
    /// These replace the values for [`Operator::InNetwork`].
    #[prost(message, repeated, tag = "5")]
    pub networks: Vec<Network>,
    /// The position to go on from if the condition holds. It is later than this one's.
    #[prost(uint32, tag = "6")]
    pub if_true: u32,
    /// The same, if the condition does not hold.
    #[prost(uint32, tag = "7")]
    pub if_false: u32,
}

/// Names a part of a request. A part that is missing is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[non_exhaustive]
pub enum Selector {
    /// The first header of a name.
    Header = 0,
    /// The first cookie of a name.
    Cookie = 1,
    /// The first query parameter of a name, not decoded.
    Query = 2,
    /// The method.
    Method = 3,
    /// The host, without its port and final dot. Comparisons ignore its case.
    Host = 4,
    /// The normalised path, without the query.
    Path = 5,
    /// The client's address.
    ClientIp = 6,
}

/// Says how a part of a request is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[non_exhaustive]
pub enum Operator {
    /// The part equals the value.
    Equals = 0,
    /// The value is somewhere in the part.
    Contains = 1,
    /// The value is a regex that matches somewhere in the part.
    Matches = 2,
    /// The part is an address in the network.
    InNetwork = 3,
}

/// A range of IP addresses. An IPv4 address is in its IPv6 form.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Network {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
    #[prost(uint32, tag = "3")]
    free_bits: u32,
}

impl Network {
    /// Returns the addresses that share their first `prefix_length` bits with `address`.
    pub fn new(address: IpAddr, prefix_length: u8) -> Self {
        let (bits, length) = (bits_of(address), if address.is_ipv4() { 32u32 } else { 128 });
        let free_bits = length.saturating_sub(prefix_length.into());
        Self { high: (bits >> 64) as u64, low: bits as u64, free_bits }
    }

    /// Returns whether the address is in the range.
    pub fn contains(&self, address: IpAddr) -> bool {
        let own = u128::from(self.high) << 64 | u128::from(self.low);
        (own ^ bits_of(address)).checked_shr(self.free_bits).unwrap_or(0) == 0
    }
}

fn bits_of(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
