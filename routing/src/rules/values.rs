//! Parsers for single values, which tolerate untidy case, spaces and quotes.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use ipnet::IpNet;
use serde::Serialize;
use serin_routemap::{KeyKind, KeySource, normalise_path};
use serin_util::host_port;

use super::expression::Mistake;
use super::limits::{self, Limit};
use super::port::UpstreamPort;
use super::releases::{Build, Fallback, Releases};
use super::steps::BadSteps;

const MAX_PORT_NAME: usize = 63;
const MAX_TIME: Duration = Duration::from_secs(365 * 86_400);

/// Why a value cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BadValue {
    #[error("the value is not UTF-8 text")]
    NotText,
    #[error("{0:?} is not {1}")]
    Not(String, &'static str),
    #[error("a quote in {0:?} is not closed, or has text after it")]
    Quote(String),
    #[error("regex {0:?} cannot be used: {1}")]
    Pattern(String, String),
    #[error(
        "the version's regexes compile to over the limit of 1 MiB; use fewer, or smaller counts in {{}}"
    )]
    RegexesTooLarge,
    #[error(transparent)]
    Over(#[from] Limit),
    #[error("unknown strategy {0:?}; it acts as random_session")]
    UnknownStrategy(String),
    #[error("{0:?} is not linear or exponential; it acts as linear")]
    UnknownScaleMode(String),
    // A URL may hold a secret, so it is not quoted.
    #[error("it is not an http:// or https:// URL with no user or password")]
    NotUrl,
    #[error(transparent)]
    Steps(BadSteps),
    #[error(transparent)]
    Expression(Mistake),
}

impl BadValue {
    /// Whether the key is only ignored, with a warning, so that the app's other changes still apply.
    pub(super) fn is_tolerated(&self) -> bool {
        matches!(self, Self::UnknownStrategy(_) | Self::UnknownScaleMode(_))
    }
}

pub(super) fn not(text: &str, expected: &'static str) -> BadValue {
    BadValue::Not(text.to_owned(), expected)
}

/// A relative share, in billionths, so that sums and comparisons are exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight(u64);

impl Weight {
    pub const ZERO: Self = Self(0);
    pub(crate) const ONE: Self = Self(1_000_000_000);

    /// Returns the nearest weight to `number`.
    pub fn from_f64(number: f64) -> Self {
        Self((number.min(1e9) * Self::ONE.0 as f64).round() as u64)
    }

    pub(crate) fn billionths(self) -> u64 {
        self.0
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / Self::ONE.0 as f64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ScaleMode {
    Linear,
    Exponential,
}

/// The `Host` sent upstream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum UpstreamHost {
    /// The instance gets the host that the client sent.
    #[default]
    Preserve,
    /// The instance gets its own name as the host.
    Address,
    /// The instance gets its own name and its port.
    AddressAndPort,
}

impl UpstreamHost {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Preserve => "preserve",
            Self::Address => "address",
            Self::AddressAndPort => "address_and_port",
        }
    }
}

pub(super) fn text(value: &[u8]) -> Result<&str, BadValue> {
    str::from_utf8(value).map(serin_util::text::trim_all).map_err(|_| BadValue::NotText)
}

fn unquoted(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text).trim()
}

pub(super) fn keyword(text: &str) -> String {
    unquoted(text).to_ascii_lowercase()
}

pub(super) fn boolean(text: &str) -> Result<bool, BadValue> {
    match keyword(text).as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(not(text, "true or false")),
    }
}

pub(super) fn is_percentage(text: &str) -> bool {
    unquoted(text).ends_with('%')
}

pub fn weight(text: &str) -> Result<Weight, BadValue> {
    let bare = unquoted(text);
    let number = bare.strip_suffix('%').unwrap_or(bare).trim_end().parse::<f64>().ok();
    let number = number.filter(|number| *number == 0.0 || (1e-9..=1e9).contains(number));
    let number =
        number.ok_or_else(|| not(text, "a number from 0 to 1000000000, such as 10 or 0.25"))?;
    Ok(Weight::from_f64(number))
}

pub(super) fn count(text: &str) -> Result<usize, BadValue> {
    unquoted(text).parse().map_err(|_| not(text, "a whole number, 0 or more"))
}

pub fn time(text: &str) -> Result<Duration, BadValue> {
    let time = humantime::parse_duration(&keyword(text)).ok().filter(|time| *time <= MAX_TIME);
    time.ok_or_else(|| not(text, "a time of at most a year, such as 90s"))
}

pub fn percentage(text: &str) -> Result<f64, BadValue> {
    let number = unquoted(text).trim_end_matches('%').trim().parse().ok();
    let number = number.filter(|number| (0.0..=1e6).contains(number));
    number.ok_or_else(|| not(text, "a percentage, 0 or more, such as 0.5"))
}

pub fn share(text: &str) -> Result<f64, BadValue> {
    let share = percentage(text).ok().filter(|percent| *percent <= 100.0);
    share.ok_or_else(|| not(text, "a percentage from 0 to 100"))
}

pub fn query(text: &str) -> Result<String, BadValue> {
    limits::QUERY_BYTES.check(text.len())?;
    Some(text.trim().to_owned())
        .filter(|query| !query.is_empty())
        .ok_or_else(|| not(text, "a PromQL query"))
}

pub fn url(text: &str) -> Result<String, BadValue> {
    let url = unquoted(text);
    limits::NAME_BYTES.check(url.len())?;
    let (scheme, rest) = url.split_once("://").ok_or(BadValue::NotUrl)?;
    let authority = rest.split(['/', '?']).next().unwrap_or_default();
    let is_valid = ["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme))
        && url.bytes().all(|byte| byte.is_ascii_graphic())
        && !authority.is_empty()
        && !authority.contains('@');
    is_valid.then(|| url.to_owned()).ok_or(BadValue::NotUrl)
}

pub(super) fn fallback(text: &str) -> Result<Fallback, BadValue> {
    if keyword(text) == "any" { Ok(Fallback::Any) } else { names(text).map(Fallback::Versions) }
}

pub(super) fn releases(text: &str) -> Result<Releases, BadValue> {
    match keyword(text).as_str() {
        "manual" => Ok(Releases::Manual),
        "auto" => Ok(Releases::Auto),
        _ => Err(not(text, "manual or auto")),
    }
}

pub(super) fn build(text: &str) -> Result<Build, BadValue> {
    Build::parse(text).ok_or_else(|| not(text, "a value that this release of serin writes"))
}

/// Parses a list of versions or tags.
pub(super) fn names(text: &str) -> Result<Vec<String>, BadValue> {
    list(text, |name| Ok(name.to_owned()))
}

pub(super) fn port(text: &str) -> Result<UpstreamPort, BadValue> {
    let word = unquoted(text);
    if word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.len() <= MAX_PORT_NAME
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    {
        return Ok(UpstreamPort::Name(word.to_ascii_lowercase()));
    }
    let port = word.parse().ok().filter(|&port| port > 0).map(UpstreamPort::Number);
    port.ok_or_else(|| not(text, "a port from 1 to 65535, or a port's name of up to 63 characters"))
}

pub(super) fn upstream_host(text: &str) -> Result<UpstreamHost, BadValue> {
    let mut all =
        [UpstreamHost::Preserve, UpstreamHost::Address, UpstreamHost::AddressAndPort].into_iter();
    all.find(|host| host.word() == keyword(text))
        .ok_or_else(|| not(text, "preserve, address or address_and_port"))
}

pub(super) fn scale_mode(text: &str) -> Result<ScaleMode, BadValue> {
    match keyword(text).as_str() {
        "linear" => Ok(ScaleMode::Linear),
        "exponential" => Ok(ScaleMode::Exponential),
        _ => Err(BadValue::UnknownScaleMode(text.to_owned())),
    }
}

/// Returns the grouping key of the strategy `random_session`.
pub(super) fn session_key() -> KeySource {
    KeySource::new(KeyKind::Header, "x-correlation-id")
}

pub(super) fn strategy(text: &str) -> Result<KeySource, BadValue> {
    let word = keyword(text);
    let (kind, name) = match word.split_once(':').map(|(kind, name)| (kind.trim(), name.trim())) {
        Some(("cookie", name)) => (KeyKind::Cookie, name),
        Some(("header", name)) => (KeyKind::Header, name),
        Some(("query", name)) => (KeyKind::Query, name),
        _ if word == "random_user" => (KeyKind::Cookie, "aid_3"),
        _ if word == "random_pid" => (KeyKind::Cookie, "pid"),
        _ if word == "random_session" => return Ok(session_key()),
        _ if word == "client_ip" => return Ok(KeySource::new(KeyKind::ClientIp, "")),
        _ => return Err(BadValue::UnknownStrategy(text.to_owned())),
    };
    if name.is_empty() || name.chars().any(|c| !c.is_ascii_graphic() || ",;=&".contains(c)) {
        return Err(not(text, "followed by one name, as in cookie:session"));
    }
    limits::NAME_BYTES.check(name.len())?;
    // Proxies show a filter the Host header under its HTTP/2 name.
    let name = if (kind, name) == (KeyKind::Header, "host") { ":authority" } else { name };
    Ok(KeySource::new(kind, name))
}

pub(super) fn hosts(text: &str) -> Result<Vec<String>, BadValue> {
    list(text, host)
}

pub(super) fn paths(text: &str) -> Result<Vec<String>, BadValue> {
    list(text, |prefix| match prefix.strip_suffix('*').map(path) {
        Some(Ok(start)) if start == "/" => Ok(String::new()),
        Some(Ok(start)) => Ok(start + "*"),
        _ => Ok(path(prefix)?.trim_end_matches('/').into()),
    })
}

/// Parses one path, and normalises it.
pub(crate) fn path(text: &str) -> Result<String, BadValue> {
    let path = unquoted(text);
    if path.contains(['?', '#', '*', ' ']) {
        return Err(not(text, "a path prefix, such as /api"));
    }
    let path = normalise_path(path.as_bytes());
    limits::NAME_BYTES.check(path.len())?;
    Ok(String::from_utf8_lossy(&path).into())
}

/// Parses a network, or one address.
pub(super) fn network(text: &str) -> Result<IpNet, BadValue> {
    let network = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| not(text, "an address or a network, such as 10.0.0.0/8"))
}

pub(super) fn networks(text: &str) -> Result<Vec<IpNet>, BadValue> {
    limits::LIST_ITEMS.check(items(text).count())?;
    let networks = items(text).map(network).collect::<Result<Vec<_>, _>>()?;
    if networks.is_empty() { Err(not(text, "a list with anything in it")) } else { Ok(networks) }
}

/// Parses a domain, which may be written with a dot before or after it.
pub fn domain(text: &str) -> Result<String, BadValue> {
    let name = text.trim().trim_matches('.');
    let is_name = crate::text::is_host_name(name);
    is_name
        .then(|| name.to_ascii_lowercase())
        .ok_or_else(|| not(text, "a domain, such as example.com"))
}

/// Parses datacenter names in the order written, and lower-cases them as Consul does.
pub(super) fn datacenters(text: &str) -> Result<Vec<String>, BadValue> {
    let mut names = Vec::new();
    for item in items(text) {
        if !item.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err(not(item, "a datacenter's name, such as eu-west"));
        }
        limits::NAME_BYTES.check(item.len())?;
        let name = item.to_ascii_lowercase();
        if !names.contains(&name) {
            names.push(name);
            limits::DATACENTERS.check(names.len())?;
        }
    }
    Ok(names)
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    let items = text.split([',', '\n']).map(|item| item.trim().trim_matches(['"', '\'']));
    items.filter(|item| !item.is_empty())
}

pub(super) fn list(
    text: &str,
    read: fn(&str) -> Result<String, BadValue>,
) -> Result<Vec<String>, BadValue> {
    limits::LIST_ITEMS.check(items(text).count())?;
    let mut items = items(text).map(read).collect::<Result<Vec<_>, _>>()?;
    items.sort();
    items.dedup();
    if items.is_empty() { Err(not(text, "a list with anything in it")) } else { Ok(items) }
}

pub(crate) fn host(text: &str) -> Result<String, BadValue> {
    let host = match host_port::split(text) {
        (host, Some(port)) if port.parse::<u16>().is_ok() => host,
        _ => text,
    };
    let host = host.strip_suffix('.').unwrap_or(host);
    let ipv6 = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let valid = host == "*"
        || ipv6.is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok())
        || crate::text::is_host_name(host.strip_prefix("*.").unwrap_or(host));
    let expected = "a host name, such as shop.example.com or *.example.com";
    if valid { Ok(host.to_ascii_lowercase()) } else { Err(not(text, expected)) }
}
