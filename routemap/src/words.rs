//! Rules, reasons and features as the admin API and the metrics spell them.
//!
//! These matches are in this crate so that they need no wildcard, which would hide a new variant.

use crate::Rule;
use crate::feed::{Feature, Reason};

impl Rule {
    /// A word for programs, such as `exact_group`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Candidate => "candidate",
            Self::ExactGroup => "exact_group",
            Self::RegexGroup => "regex_group",
            Self::DefaultGroup => "default_group",
            Self::Weights => "weights",
            Self::Random => "random",
            Self::Match => "match",
            Self::Lane => "lane",
            Self::Proxy => "proxy",
            Self::Mirror => "mirror",
        }
    }

    /// Why the rule applied to a request, for people.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Candidate => "the request names a feature candidate",
            Self::ExactGroup => "the key equals one of the version's groups",
            Self::RegexGroup => "the key matches one of the version's regex groups",
            Self::DefaultGroup => "the version has the group default, which beats the weights",
            Self::Weights => "the weights place this key, always in the same version",
            Self::Match => "the request meets the version's match",
            Self::Lane => "the request's baggage names the version's lane",
            Self::Proxy => "the proxy's own configuration names the version",
            Self::Mirror => "the request is a copy for the version's mirror",
            Self::Random => "the request has no key, so the weights place it at random",
        }
    }
}

impl Reason {
    /// A word for programs, such as `no_version_up`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Other => "other",
            Self::UnknownApp => "unknown_app",
            Self::Disabled => "disabled",
            Self::NoVersionUp => "no_version_up",
            Self::NoWeight => "no_weight",
            Self::NoMap => "no_map",
            Self::NotSteered => "not_steered",
            Self::FilterFailed => "filter_failed",
            Self::TooManyConnections => "too_many_connections",
            Self::TooManyRequests => "too_many_requests",
            Self::NoTls => "no_tls",
        }
    }
}

impl Feature {
    /// A word for programs, such as `cookie_key`.
    pub fn word(self) -> &'static str {
        match self {
            Self::HeaderKey => "header_key",
            Self::CookieKey => "cookie_key",
            Self::QueryKey => "query_key",
            Self::ClientIpKey => "client_ip_key",
            Self::Notes => "notes",
            Self::Outcomes => "outcomes",
            Self::Balance => "balance",
            Self::SlowStart => "slow_start",
            Self::Timeout => "timeout",
            Self::Retries => "retries",
            Self::RetryOn => "retry_on",
            Self::MaxRequests => "max_requests",
            Self::UpstreamProtocol => "upstream_protocol",
            Self::UpstreamTls => "upstream_tls",
            Self::PreferZone => "prefer_zone",
            Self::Match => "match",
            Self::TrustedSources => "trusted_sources",
            Self::Domains => "domains",
            Self::SetCookie => "set_cookie",
            Self::Lane => "lane",
            Self::Mirror => "mirror",
            Self::MirrorTransport => "mirror_transport",
            Self::VersionHeader => "version_header",
            Self::RewritePath => "rewrite_path",
            Self::PathWildcard => "path_wildcard",
        }
    }
}
