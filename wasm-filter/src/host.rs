//! Wraps the host calls so that no request can make them panic.
//!
//! The SDK's `String` getters trap on bytes that are not UTF-8, so only its `_bytes` ones are used.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::hostcalls;
use proxy_wasm::types::{LogLevel, MapType};
use serin_routemap::host::{direct, property};
use serin_routemap::{ProxyChoice, Request, find_cookie};

use crate::pairs::pairs;
use crate::raw;

/// Reads the request of the effective context.
#[derive(Default)]
pub(crate) struct HostRequest {
    headers: OnceCell<Vec<u8>>,
    key: Vec<u8>,
    version: Vec<u8>,
}

impl HostRequest {
    /// Also reads what the proxy's own configuration says of the request. Envoy has no such thing.
    pub(crate) fn with_choice() -> Self {
        let read = |path| raw::property(path).unwrap_or_default();
        let (key, version) = (read(property::ROUTE_KEY), read(property::ROUTE_VERSION));
        Self { key, version, ..Self::default() }
    }

    /// A read by name would give only the first of several headers.
    fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let all = || raw::header_map(MapType::HttpRequestHeaders).unwrap_or_default();
        let named = pairs(self.headers.get_or_init(all)).filter(|(own, _)| *own == name.as_bytes());
        named.map(|(_, value)| value)
    }
}

impl Request for HostRequest {
    fn header(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        header(MapType::HttpRequestHeaders, name).map(Cow::Owned)
    }

    fn cookie(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.values("cookie").find_map(|value| find_cookie(value, name)).map(Cow::Borrowed)
    }

    fn each_header(&self, name: &str, visit: &mut dyn FnMut(&[u8])) {
        // Most requests lack the header, and it costs less to ask for one than for all.
        if self.headers.get().is_some() || self.header(name).is_some() {
            self.values(name).for_each(visit);
        }
    }

    fn proxy_choice(&self) -> ProxyChoice<'_> {
        ProxyChoice { key: &self.key, version: &self.version }
    }

    fn client_ip(&self) -> Option<Cow<'_, [u8]>> {
        let address = text_property(property::SOURCE_ADDRESS)?;
        let (ip, _port) = address.rsplit_once(':')?;
        Some(Cow::Owned(direct::unmapped(ip.trim_matches(['[', ']']).as_bytes()).into()))
    }
}

pub(crate) fn header(map: MapType, name: &str) -> Option<Vec<u8>> {
    hostcalls::get_map_value_bytes(map, name).ok()?
}

pub(crate) fn number_header(map: MapType, name: &str) -> Option<u16> {
    str::from_utf8(&header(map, name)?).ok()?.parse().ok()
}

pub(crate) fn set_request_header(name: &str, value: &[u8]) {
    let _ = hostcalls::set_map_value_bytes(MapType::HttpRequestHeaders, name, Some(value));
}

pub(crate) fn text_property(path: &[u8]) -> Option<String> {
    String::from_utf8(raw::property(path)?).ok().filter(|text| !text.is_empty())
}

pub(crate) fn number_property(path: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(raw::property(path)?.try_into().ok()?))
}

/// Answers the effective request with a local reply.
pub(crate) fn refuse(status: u16, reason: &str) {
    let headers = vec![("x-serin-reason", reason), ("content-type", "text/plain")];
    let body = format!("{reason}\n");
    let _ = hostcalls::send_http_response(status.into(), headers, Some(body.as_bytes()));
}

pub(crate) fn now() -> Duration {
    let time = hostcalls::get_current_time().unwrap_or(UNIX_EPOCH);
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub(crate) fn log(level: LogLevel, message: &str) {
    let _ = hostcalls::log(level, &format!("serin: {message}"));
}
