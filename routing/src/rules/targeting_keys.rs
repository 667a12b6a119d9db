//! The table of the keys that say who may choose a version, and what a request carries to it.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use ipnet::IpNet;
use serin_routemap::WHOLE_MIRROR;

use super::keys::set;
use super::row::{Affects, Row, key_table};
use super::values::{self, BadValue, keyword, not};

const MAX_NAME_BYTES: usize = 64;

/// A version's id in one of these headers, or families of them, would break or misdirect a request.
const RESERVED_HEADERS: [&str; 21] = [
    "authorization",
    "baggage",
    "connection",
    "content-",
    "cookie",
    "expect",
    "forwarded",
    "grpc-",
    "host",
    "keep-alive",
    "proxy-",
    "set-cookie",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-envoy-",
    "x-forwarded-",
    "x-real-ip",
    "x-serin-cluster",
    "x-serin-mirror",
];

key_table! {
    /// An app's targeting, as its keys state it.
    struct TargetingRules {}

    /// A key of an app's targeting.
    enum TargetingKey {
        /// The networks whose clients may name a feature candidate or a lane.
        TrustedSources => trusted_sources: Option<Vec<IpNet>> = None, Row {
            name: "trustedSources",
            affects: Affects::App,
            read: |rules, text| {
                // A new app has no last good rules, and a slip must not open its candidates to all.
                let nobody = IpNet::from(IpAddr::from(Ipv6Addr::UNSPECIFIED));
                rules.trusted_sources = Some(vec![nobody]);
                set(&mut rules.trusted_sources, values::networks(text).map(Some))
            },
            write: |rules| {
                let all = rules.trusted_sources.iter().flatten().map(IpNet::to_string);
                Some(Vec::from_iter(all).join(","))
            },
        };
        /// The lifetime of the grouping cookie that a request without one gets.
        SetCookie => cookie_lifetime: Option<Duration> = None, Row {
            name: "setCookie",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.cookie_lifetime, lifetime(text).map(Some)),
            write: |rules| rules.cookie_lifetime.map(|it| humantime::format_duration(it).to_string()),
        };
        /// The methods of the requests that mirrors get. `None` stands for GET and HEAD.
        MirrorMethods => mirror_methods: Option<Vec<String>> = None, Row {
            name: "mirrorMethods",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.mirror_methods, values::list(text, method).map(Some)),
            write: |rules| rules.mirror_methods.as_ref().map(|all| all.join(",")),
        };
        /// The header that tells the instance and the client which version was chosen.
        VersionHeader => version_header: Option<String> = None, Row {
            name: "versionHeader",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.version_header, header(text).map(Some)),
            write: |rules| rules.version_header.clone(),
        };
        /// What replaces the matched prefix of the path. It has no final slash.
        RewritePath => rewrite_path: Option<String> = None, Row {
            name: "rewritePath",
            affects: Affects::App,
            read: |rules, text| {
                let path = values::path(text).map(|path| path.trim_end_matches('/').to_owned());
                set(&mut rules.rewrite_path, path.map(Some))
            },
            write: |rules| rules.rewrite_path.clone().map(|it| if it.is_empty() { "/".into() } else { it }),
        };
        /// The characters to remove from the start of the path, in place of the matched prefix.
        StripPrefix => strip_prefix: Option<String> = None, Row {
            name: "stripPrefix",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.strip_prefix, values::path(text).map(Some)),
            write: |rules| rules.strip_prefix.clone(),
        };
    }
}

impl TargetingRules {
    /// Returns the keys that differ from their defaults, with their values.
    pub fn to_keys(&self) -> impl Iterator<Item = (&'static str, String)> {
        let keys =
            TargetingKey::ALL.iter().filter_map(|key| Some((key.name(), (key.row().write)(self)?)));
        keys.filter(|(_, value)| !value.is_empty())
    }
}

/// The part of an app's requests that is copied to a version. It is above 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mirror(pub(crate) u32);

impl Mirror {
    /// Returns `None` for 0 %.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, BadValue> {
        // A bare 0.5 could mean a half or half a percent.
        let percent =
            values::share(text).ok().filter(|it| values::is_percentage(text) || *it == 0.0);
        let percent =
            percent.ok_or_else(|| not(text, "a percentage from 0% to 100%, such as 25%"))?;
        let part = (percent / 100.0 * f64::from(WHOLE_MIRROR)).round() as u32;
        Ok((percent > 0.0).then_some(Self(part.max(1))))
    }

    /// Returns the part as a fraction, from 0 to 1.
    pub fn fraction(self) -> f64 {
        f64::from(self.0) / f64::from(WHOLE_MIRROR)
    }
}

impl std::fmt::Display for Mirror {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}%", f64::from(self.0) / f64::from(WHOLE_MIRROR / 100))
    }
}

pub(super) fn lane(text: &str) -> Result<String, BadValue> {
    name(text, "-_.").ok_or_else(|| not(text, "a name of up to 64 letters, digits, -, _ and ."))
}

fn lifetime(text: &str) -> Result<Duration, BadValue> {
    let seconds = values::time(text).ok().map(|time| time.as_secs()).filter(|it| *it > 0);
    seconds.map(Duration::from_secs).ok_or_else(|| not(text, "a time from 1s to 365d, such as 30d"))
}

fn method(text: &str) -> Result<String, BadValue> {
    let method = name(text, "-").map(|name| name.to_ascii_uppercase());
    method.ok_or_else(|| not(text, "a method, such as POST"))
}

fn header(text: &str) -> Result<String, BadValue> {
    let name = name(text, "-_").ok_or_else(|| not(text, "a header's name, such as X-Version"))?;
    let is_reserved = RESERVED_HEADERS.iter().any(|reserved| {
        let is_prefix = reserved.ends_with('-') || reserved.starts_with("x-serin-");
        name == *reserved || (is_prefix && name.starts_with(reserved))
    });
    if is_reserved {
        Err(not(text, "a header that is free to use, such as X-Version"))
    } else {
        Ok(name)
    }
}

/// Returns the text in lower case, if it has only letters, digits and the `others`.
fn name(text: &str, others: &str) -> Option<String> {
    let name = keyword(text);
    let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it));
    (is_plain && (1..=MAX_NAME_BYTES).contains(&name.len())).then_some(name)
}
