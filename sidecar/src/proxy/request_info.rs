//! Holds what is known about one request. Filters read it as properties, and the access log records
//! it.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use hyper::{StatusCode, Version};
use serin_routemap::host::property::{self, attribute};
use serin_routemap::host::{Extras, Plan};
use tokio::time::Instant;

pub(super) struct RequestInfo {
    /// This is the client's address, as reported by trusted proxies if there are any.
    pub(super) source: SocketAddr,
    destination: SocketAddr,
    protocol: Version,
    pub(super) started: Instant,
    pub(super) attempts: Cell<u8>,
    /// This instance was tried last.
    pub(super) upstream: Cell<Option<SocketAddr>>,
    pub(super) connect_failed: Cell<bool>,
    /// These bits of `response.flags` say how the response broke off, if it did.
    pub(super) ending: Cell<u64>,
    pub(super) status: Cell<Option<StatusCode>>,
    /// Filters have set these properties.
    pub(super) properties: RefCell<Properties>,
}

impl RequestInfo {
    pub(super) fn new(source: SocketAddr, destination: SocketAddr, protocol: Version) -> Self {
        Self {
            source,
            destination,
            protocol,
            started: Instant::now(),
            attempts: Cell::new(0),
            upstream: Cell::new(None),
            connect_failed: Cell::new(false),
            ending: Cell::new(0),
            status: Cell::new(None),
            properties: RefCell::default(),
        }
    }

    pub(super) fn for_copy(&self) -> Self {
        Self::new(self.source, self.destination, self.protocol)
    }

    /// Returns the value of the property `response.flags`.
    pub(super) fn flags(&self) -> u64 {
        (u64::from(self.connect_failed.get()) * property::CONNECT_FAILURE_FLAG) | self.ending.get()
    }

    /// Returns a property. The names and the encodings are Envoy's.
    pub(super) fn property(&self, path: &[u8]) -> Option<Cow<'static, [u8]>> {
        let number = |number: u64| number.to_le_bytes().to_vec();
        let address = |address: SocketAddr| address.to_string().into_bytes();
        Some(Cow::Owned(match path {
            property::SOURCE_ADDRESS => address(self.source),
            attribute::SOURCE_PORT => number(self.source.port().into()),
            attribute::DESTINATION_ADDRESS => address(self.destination),
            attribute::DESTINATION_PORT => number(self.destination.port().into()),
            attribute::UPSTREAM_ADDRESS => address(self.upstream.get()?),
            attribute::UPSTREAM_PORT => number(self.upstream.get()?.port().into()),
            property::UPSTREAM_ATTEMPTS => number(self.attempts.get().into()),
            attribute::RESPONSE_CODE => number(self.status.get()?.as_u16().into()),
            property::RESPONSE_FLAGS => number(self.flags()),
            attribute::REQUEST_DURATION => number(self.started.elapsed().as_nanos() as u64),
            attribute::REQUEST_TIME => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?;
                number(now.saturating_sub(self.started.elapsed()).as_nanos() as u64)
            }
            attribute::REQUEST_PROTOCOL => match self.protocol {
                Version::HTTP_2 => b"HTTP/2".into(),
                Version::HTTP_10 => b"HTTP/1.0".into(),
                _ => b"HTTP/1.1".into(),
            },
            _ => self.properties.borrow().get(path)?.into_owned(),
        }))
    }
}

/// Stores names and values alternately, each after its length, so that a request needs only one
/// allocation.
#[derive(Default)]
pub(super) struct Properties(Vec<u8>);

impl Properties {
    const USUAL_BYTES: usize = 320;
    const MAX_BYTES: usize = 1 << 20;

    /// Returns the routing filter's plan, in whichever form that filter gave it.
    pub(super) fn plan(&self) -> Plan<'_> {
        let mut plan = Plan::default();
        self.entries().for_each(|entry| plan.set_property(entry.name, entry.value));
        plan
    }

    pub(super) fn extras(&self) -> Extras<'_> {
        let plan = self.entries().find(|entry| entry.name == property::PLAN);
        plan.map(|plan| Plan::extras_of(plan.value)).unwrap_or_default()
    }

    pub(super) fn set(&mut self, name: &[u8], value: &[u8]) {
        let old = self.entries().find(|entry| entry.name == name).map(|entry| entry.range);
        if let Some(old) = old {
            self.0.drain(old);
        }
        if self.0.len() + name.len() + value.len() <= Self::MAX_BYTES {
            self.0.reserve(Self::USUAL_BYTES.saturating_sub(self.0.len()));
            for part in [name, value] {
                self.0.extend((part.len() as u32).to_le_bytes());
                self.0.extend(part);
            }
        }
    }

    /// A user's filter may also read each field of an encoded plan as a separate property.
    fn get(&self, name: &[u8]) -> Option<Cow<'_, [u8]>> {
        let values = self.entries().filter_map(|entry| match entry.name {
            known if known == name => Some(entry.value.into()),
            property::PLAN => Plan::decode(entry.value)?.property(name),
            _ => None,
        });
        values.last()
    }

    /// Returns the entries in the order in which they were last set.
    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let part = |at: usize| {
            let length = u32::from_le_bytes(*self.0[at..].first_chunk()?);
            Some(at + 4..at + 4 + length as usize)
        };
        let mut next = 0;
        std::iter::from_fn(move || {
            let name = part(next)?;
            let value = part(name.end)?;
            let range = next..value.end;
            next = value.end;
            Some(Entry { name: &self.0[name], value: &self.0[value], range })
        })
    }
}

struct Entry<'a> {
    name: &'a [u8],
    value: &'a [u8],
    /// The whole entry occupies this part of the buffer.
    range: Range<usize>,
}

#[cfg(test)]
mod tests {
    use serin_routemap::host::Instance;

    use super::*;

    impl Properties {
        fn text(&self, name: &[u8]) -> Option<String> {
            self.get(name).map(|value| String::from_utf8_lossy(&value).into())
        }
    }

    #[test]
    fn a_plan_and_the_separate_properties_replace_each_other() {
        let (mut plan, mut encoded) = (Plan::default(), Vec::new());
        (plan.app, plan.version) = ("web", "v1");
        plan.instances = Instance::parse("10.0.0.1:80", "a").into_iter().collect();
        plan.encode(&mut encoded);

        let mut properties = Properties::default();
        properties.set(property::APP, b"earlier");
        properties.set(property::REWRITE_HOST, b"true");
        properties.set(property::PLAN, &encoded);
        properties.set(property::VERSION, b"later");

        (plan.version, plan.rewrite_host) = ("later", true);
        assert_eq!(properties.plan(), plan);
        for path in Plan::SEPARATE_PROPERTIES {
            assert_eq!(properties.get(path), plan.property(path));
        }
    }

    #[test]
    fn a_property_holds_its_last_value() {
        let mut properties = Properties::default();
        for (name, value) in [("a", "1"), ("b", ""), ("a", "22"), ("c", "a")] {
            properties.set(name.as_bytes(), value.as_bytes());
        }
        properties.set(b"d", &vec![0; Properties::MAX_BYTES]);
        let values = [b"a", b"b", b"c", b"d"].map(|name| properties.text(name));
        let values = values.each_ref().map(Option::as_deref);
        assert_eq!(values, [Some("22"), Some(""), Some("a"), None]);
    }
}
