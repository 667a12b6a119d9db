//! What a filter understands. A filter says so in each poll, so that the feed can gain rules.

use crate::KeyKind;

/// Something that one filter may understand and another may not. Its value is its bit on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// The filter can read a grouping key from a header.
    HeaderKey = 0,
    /// The filter can read a grouping key from a cookie.
    CookieKey = 1,
    /// The filter can read a grouping key from the query.
    QueryKey = 2,
    /// The filter can use the client's address as the grouping key.
    ClientIpKey = 3,
    /// The filter keeps the [`Notes`](super::Notes) of its map.
    Notes = 4,
    /// The filter ties its counts to a rollout's step, and it can tell how each request ended.
    Outcomes = 5,
    /// The proxy honours the key `balance`.
    Balance = 6,
    /// The proxy honours the key `slowStart`.
    SlowStart = 7,
    /// The proxy honours the key `timeout`.
    Timeout = 8,
    /// The proxy honours the key `retries`.
    Retries = 9,
    /// The proxy honours the key `retryOn`.
    RetryOn = 10,
    /// The proxy honours the key `maxRequests`.
    MaxRequests = 11,
    /// The proxy honours the key `upstreamProtocol`.
    UpstreamProtocol = 12,
    /// The proxy honours the keys `upstreamTls` and `upstreamServerName`.
    UpstreamTls = 13,
    /// The proxy honours the key `preferZone`.
    PreferZone = 14,
    /// The filter honours the key `match`.
    Match = 15,
    /// The filter honours the key `trustedSources`.
    TrustedSources = 16,
    /// The filter honours the sidecar's `--domains`.
    Domains = 17,
    /// The proxy honours the key `setCookie`.
    SetCookie = 18,
    /// The proxy honours the key `lane`.
    Lane = 19,
    /// The proxy honours the key `mirror`.
    Mirror = 20,
    /// The proxy can also send copies over TLS and over HTTP/2.
    MirrorTransport = 21,
    /// The proxy honours the key `versionHeader`.
    VersionHeader = 22,
    /// The filter honours the keys `rewritePath` and `stripPrefix`.
    RewritePath = 23,
    /// The filter reads a final `*` in the key `paths`.
    PathWildcard = 24,
}

/// A set of features. It may have bits from a later release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features(u64);

impl Features {
    /// The features of release 0.1.0's filter, which does not list them.
    pub const FIRST_RELEASE: Self = Self(0)
        .with(Feature::HeaderKey)
        .with(Feature::CookieKey)
        .with(Feature::QueryKey)
        .with(Feature::ClientIpKey);

    /// The features that this release's filter has in any host.
    pub const IN_ANY_HOST: Self = Self::FIRST_RELEASE
        .with(Feature::Notes)
        .with(Feature::Balance)
        .with(Feature::SlowStart)
        .with(Feature::MaxRequests)
        .with(Feature::PreferZone)
        .with(Feature::Match)
        .with(Feature::TrustedSources)
        .with(Feature::Domains)
        .with(Feature::RewritePath)
        .with(Feature::PathWildcard);

    /// The features of this release's filter, in a host that lacks nothing.
    pub const CURRENT: Self = Self::IN_ANY_HOST
        .with(Feature::Outcomes)
        .with(Feature::Timeout)
        .with(Feature::Retries)
        .with(Feature::RetryOn)
        .with(Feature::UpstreamProtocol)
        .with(Feature::UpstreamTls)
        .with(Feature::SetCookie)
        .with(Feature::Lane)
        .with(Feature::Mirror)
        .with(Feature::MirrorTransport)
        .with(Feature::VersionHeader);

    /// Reads the field of a message. A filter that leaves the field out is of release 0.1.0.
    pub fn from_wire(bits: Option<u64>) -> Self {
        bits.map_or(Self::FIRST_RELEASE, Self)
    }

    /// Returns the field of a message.
    pub fn to_wire(self) -> Option<u64> {
        Some(self.0)
    }

    /// Returns the set with one more feature.
    pub const fn with(self, feature: Feature) -> Self {
        Self(self.0 | 1 << feature as u8)
    }

    /// Returns the set without the feature.
    pub fn without(self, feature: Feature) -> Self {
        Self(self.0 & !Self(0).with(feature).0)
    }

    /// Returns whether the set has the feature.
    pub fn has(self, feature: Feature) -> bool {
        self.with(feature) == self
    }

    /// Returns the features that both sets have.
    pub fn shared_with(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl From<KeyKind> for Feature {
    fn from(kind: KeyKind) -> Self {
        match kind {
            KeyKind::Header => Self::HeaderKey,
            KeyKind::Cookie => Self::CookieKey,
            KeyKind::Query => Self::QueryKey,
            KeyKind::ClientIp => Self::ClientIpKey,
        }
    }
}
