//! What is known of one request, which filters read as properties and the access log records.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use hyper::{StatusCode, Version};
use tokio::time::Instant;

pub(super) const APP: &[u8] = b"serin.app";
pub(super) const VERSION: &[u8] = b"serin.version";
pub(super) const ADDRESSES: &[u8] = b"serin.addresses";
pub(super) const HOSTS: &[u8] = b"serin.hosts";
pub(super) const REWRITE_HOST: &[u8] = b"serin.rewrite_host";

/// Envoy's response flag for a failed connection.
const CONNECT_FAILURE: u64 = 32;

pub(super) struct Facts {
    /// The client, as far as trusted proxies tell.
    pub(super) source: SocketAddr,
    destination: SocketAddr,
    protocol: Version,
    pub(super) started: Instant,
    pub(super) attempts: Cell<u8>,
    /// The instance that was tried last.
    pub(super) upstream: Cell<Option<SocketAddr>>,
    pub(super) connect_failed: Cell<bool>,
    pub(super) status: Cell<Option<StatusCode>>,
    /// What filters have set.
    pub(super) properties: RefCell<Properties>,
}

impl Facts {
    pub(super) fn new(source: SocketAddr, destination: SocketAddr, protocol: Version) -> Self {
        Self {
            source,
            destination,
            protocol,
            started: Instant::now(),
            attempts: Cell::new(0),
            upstream: Cell::new(None),
            connect_failed: Cell::new(false),
            status: Cell::new(None),
            properties: RefCell::default(),
        }
    }

    /// By Envoy's names, and in its encodings.
    pub(super) fn property(&self, path: &[u8]) -> Option<Cow<'static, [u8]>> {
        let number = |number: u64| number.to_le_bytes().to_vec();
        let address = |address: SocketAddr| address.to_string().into_bytes();
        Some(Cow::Owned(match path {
            b"source\0address" => address(self.source),
            b"source\0port" => number(self.source.port().into()),
            b"destination\0address" => address(self.destination),
            b"destination\0port" => number(self.destination.port().into()),
            b"upstream\0address" => address(self.upstream.get()?),
            b"upstream\0port" => number(self.upstream.get()?.port().into()),
            b"upstream\0request_attempt_count" => number(self.attempts.get().into()),
            b"response\0code" => number(self.status.get()?.as_u16().into()),
            b"response\0flags" => number(u64::from(self.connect_failed.get()) * CONNECT_FAILURE),
            b"request\0duration" => number(self.started.elapsed().as_nanos() as u64),
            b"request\0time" => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
                number(now.saturating_sub(self.started.elapsed()).as_nanos() as u64)
            }
            b"request\0protocol" => match self.protocol {
                Version::HTTP_2 => b"HTTP/2".into(),
                Version::HTTP_10 => b"HTTP/1.0".into(),
                _ => b"HTTP/1.1".into(),
            },
            _ => self.properties.borrow().get(path)?.to_vec(),
        }))
    }
}

/// Names and values in turn, each after its length, so that a request needs one allocation.
#[derive(Default)]
pub(super) struct Properties(Vec<u8>);

impl Properties {
    const USUAL_BYTES: usize = 320;
    const MAX_BYTES: usize = 1 << 20;

    pub(super) fn text(&self, name: &[u8]) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }

    pub(super) fn set(&mut self, name: &[u8], value: &[u8]) {
        if let Some((start, old)) = self.find(name) {
            self.0.drain(start..old.end);
        }
        if self.0.len() + name.len() + value.len() <= Self::MAX_BYTES {
            self.0.reserve(Self::USUAL_BYTES.saturating_sub(self.0.len()));
            for part in [name, value] {
                self.0.extend((part.len() as u32).to_le_bytes());
                self.0.extend(part);
            }
        }
    }

    fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.find(name).map(|(_, value)| &self.0[value])
    }

    /// Where the entry starts, and where its value is.
    fn find(&self, wanted: &[u8]) -> Option<(usize, Range<usize>)> {
        let part = |at: usize| {
            let length = u32::from_le_bytes(*self.0[at..].first_chunk()?);
            Some(at + 4..at + 4 + length as usize)
        };
        let mut start = 0;
        loop {
            let name = part(start)?;
            let value = part(name.end)?;
            if &self.0[name] == wanted {
                return Some((start, value));
            }
            start = value.end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_property_holds_its_last_value() {
        let mut properties = Properties::default();
        for (name, value) in [("a", "1"), ("b", ""), ("a", "22"), ("c", "a")] {
            properties.set(name.as_bytes(), value.as_bytes());
        }
        properties.set(b"d", &vec![0; Properties::MAX_BYTES]);
        let values = [b"a", b"b", b"c", b"d"].map(|name| properties.text(name));
        assert_eq!(values, [Some("22"), Some(""), Some("a"), None]);
    }
}
