//! Defines the plan for one request, and the two forms in which it reaches a host.
//!
//! The encoded form is one byte for the version, and then any number of tagged fields.
//! A reader skips a tag that
//! it does not know, so a new field needs a new tag but no new version. The form is not protobuf,
//! because prost would allocate for each text of each request.
//!
//! The other form is one property for each field. Release 0.1.0 knows only that form.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::time::Duration;

use super::fields::{self, put};
use super::{Extras, property};
use crate::feed::{DEFAULT_RETRIES, MAX_RETRIES};

/// A plan names at most this many instances.
pub const MAX_ATTEMPTS: usize = MAX_RETRIES as usize + 1;

mod tag {
    pub(super) const APP: u8 = 1;
    pub(super) const VERSION: u8 = 2;
    pub(super) const INSTANCE: u8 = 3;
    pub(super) const REWRITE_HOST: u8 = 4;
    pub(super) const ATTEMPTS: u8 = 5;
    pub(super) const TIMEOUT: u8 = 6;
    pub(super) const RETRY_ON: u8 = 7;
    pub(super) const HTTP2: u8 = 8;
    pub(super) const TLS_NAME: u8 = 9;
    pub(super) const EXTRAS: u8 = 10;
}

/// A plan says where the filter wants a request sent. It borrows its texts, so it never allocates.
///
/// ```
/// use serin_routemap::host::{Instance, Plan, property};
///
/// let mut plan = Plan::default();
/// plan.instances = Instance::parse("10.0.0.1:80", "web.example").into_iter().collect();
/// let mut encoded = Vec::new();
/// plan.encode(&mut encoded);
///
/// let mut in_host = Plan::default();
/// in_host.set_property(property::PLAN, &encoded);
/// assert_eq!(in_host.instances[0].socket.port(), 80);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan<'a> {
    /// The request belongs to this app. The name is empty until the filter has routed it.
    pub app: &'a str,
    /// The request goes to the version with this id.
    pub version: &'a str,
    /// The host tries these instances in order.
    pub instances: Instances<'a>,
    /// If true, `Host` is replaced by the name of the instance that is being tried.
    pub rewrite_host: bool,
    /// If this is set, it replaces the usual number of attempts. See [`Self::max_attempts`].
    pub attempts: Option<u8>,
    /// Each instance has this long to begin its response. The host then answers 504.
    pub timeout: Option<Duration>,
    /// After a response with one of these statuses, the host tries the next instance.
    pub retry_on: Statuses,
    /// If true, the host speaks HTTP/2 to the instances.
    pub http2: bool,
    /// If this is set, the host speaks TLS to the instances, and they must prove this name.
    pub tls_name: Option<&'a str>,
    /// The host makes these edits of headers, and sends these copies.
    pub extras: Extras<'a>,
}

impl<'a> Plan<'a> {
    /// This is the version of the encoding. It changes only if a reader cannot safely skip what is
    /// new.
    pub const VERSION: u8 = 1;

    /// These properties carry a plan to a host that does not read the encoded form.
    pub const SEPARATE_PROPERTIES: [&'static [u8]; 5] = [
        property::APP,
        property::VERSION,
        property::ADDRESSES,
        property::HOSTS,
        property::REWRITE_HOST,
    ];

    /// Returns the path and value of the property by which a host says that it reads encoded plans.
    pub fn version_property() -> (Vec<u8>, Vec<u8>) {
        (property::PLAN_VERSION.into(), u64::from(Self::VERSION).to_le_bytes().into())
    }

    /// Returns how many times the request may be sent. If there are fewer instances, a host may
    /// try the last one again after a failed connection.
    pub fn max_attempts(&self) -> usize {
        self.attempts.map_or(DEFAULT_RETRIES as usize + 1, usize::from)
    }

    /// Appends the value of [`property::PLAN`] to `bytes`.
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        // Every field is named, so that a new one cannot be forgotten here.
        let Self {
            app,
            version,
            instances,
            rewrite_host,
            attempts,
            timeout,
            retry_on,
            http2,
            tls_name,
            extras,
        } = self;
        bytes.push(Self::VERSION);
        let millis = timeout.map(|time| (time.as_millis() as u32).to_le_bytes());
        let flag = |is_set: &bool| is_set.then_some(&[][..]);
        let fields = [
            (tag::APP, Some(app.as_bytes())),
            (tag::VERSION, Some(version.as_bytes())),
            (tag::REWRITE_HOST, flag(rewrite_host)),
            (tag::TIMEOUT, millis.as_ref().map(|millis| &millis[..])),
            (tag::HTTP2, flag(http2)),
            (tag::TLS_NAME, tls_name.map(str::as_bytes)),
        ];
        for (tag, value) in fields {
            value.inspect(|value| put(bytes, tag, &[value]));
        }
        Self::append_retries(bytes, *attempts, *retry_on);
        instances.iter().for_each(|instance| instance.append_to(bytes));
        Self::append_extras(bytes, *extras);
    }

    /// Adds [`Self::extras`] to an encoded plan.
    pub fn append_extras(bytes: &mut Vec<u8>, extras: Extras) {
        if !extras.is_empty() {
            put(bytes, tag::EXTRAS, &[extras.0]);
        }
    }

    /// Returns the extras of an encoded plan, for less work than [`Self::decode`].
    pub fn extras_of(bytes: &'a [u8]) -> Extras<'a> {
        let mut all = fields::all(bytes.strip_prefix(&[Self::VERSION]).unwrap_or_default());
        all.find(|(tag, _)| *tag == tag::EXTRAS).map(|(_, it)| Extras(it)).unwrap_or_default()
    }

    /// Adds [`Self::attempts`] and [`Self::retry_on`] to an encoded plan.
    pub fn append_retries(bytes: &mut Vec<u8>, attempts: Option<u8>, retry_on: Statuses) {
        attempts.inspect(|attempts| put(bytes, tag::ATTEMPTS, &[&[*attempts]]));
        if retry_on != Statuses::default() {
            put(bytes, tag::RETRY_ON, &[&[retry_on.0]]);
        }
    }

    /// Reads an encoded plan. Returns `None` if it is malformed or has another version.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes.strip_prefix(&[Self::VERSION])?;
        let mut plan = Self::default();
        while !rest.is_empty() {
            let (tag, value) = fields::take(&mut rest)?;
            let text = || str::from_utf8(value).ok();
            match tag {
                tag::APP => plan.app = text()?,
                tag::VERSION => plan.version = text()?,
                tag::INSTANCE => plan.instances.push(Instance::decode(value)?),
                tag::REWRITE_HOST => plan.rewrite_host = true,
                tag::ATTEMPTS => plan.attempts = Some(*value.first()?),
                tag::TIMEOUT => {
                    let millis = u32::from_le_bytes(*value.first_chunk()?);
                    plan.timeout = Some(Duration::from_millis(millis.into()));
                }
                tag::RETRY_ON => plan.retry_on = Statuses(*value.first()?),
                tag::HTTP2 => plan.http2 = true,
                tag::TLS_NAME => plan.tls_name = Some(text()?),
                tag::EXTRAS => plan.extras = Extras(value),
                _ => {}
            }
        }
        Some(plan)
    }

    /// Returns the value of one of the [separate properties](Self::SEPARATE_PROPERTIES).
    pub fn property(&self, path: &[u8]) -> Option<Cow<'a, [u8]>> {
        let list = |part: fn(&Instance<'a>) -> &'a str| {
            Vec::from_iter(self.instances.iter().map(part)).join(",").into_bytes().into()
        };
        Some(match path {
            property::APP => self.app.as_bytes().into(),
            property::VERSION => self.version.as_bytes().into(),
            property::ADDRESSES => list(|instance| instance.address),
            property::HOSTS => list(|instance| instance.host),
            property::REWRITE_HOST if self.rewrite_host => b"true".into(),
            _ => return None,
        })
    }

    /// Takes in a property that a filter has set, in either form. Other properties are ignored.
    ///
    /// A value that cannot be read counts as empty, so a bad plan sends the request nowhere.
    pub fn set_property(&mut self, path: &[u8], value: &'a [u8]) {
        let text = || str::from_utf8(value).unwrap_or_default();
        match path {
            property::PLAN => {
                let plan = Self::decode(value).unwrap_or_default();
                // A user's filter may have asked for the rewrite already, and the routing filter
                // never undoes that.
                *self = Self { rewrite_host: self.rewrite_host || plan.rewrite_host, ..plan };
            }
            property::APP => self.app = text(),
            property::VERSION => self.version = text(),
            property::ADDRESSES => {
                let hosts = self.instances.all.map(|instance| instance.host);
                let pairs = text().split(',').zip(hosts);
                self.instances = pairs.map_while(|(it, host)| Instance::parse(it, host)).collect();
            }
            property::HOSTS => {
                let hosts = text().split(',').chain(std::iter::repeat(""));
                self.instances.all.iter_mut().zip(hosts).for_each(|(it, host)| it.host = host);
            }
            property::REWRITE_HOST => self.rewrite_host = value == b"true",
            _ => {}
        }
    }
}

/// Describes one instance of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instance<'a> {
    /// The host connects to this address.
    pub socket: SocketAddr,
    /// This is the same address as text, for logs.
    pub address: &'a str,
    /// This is the instance's host name, or else its IP address as it is written in a URL.
    pub host: &'a str,
}

impl Default for Instance<'_> {
    fn default() -> Self {
        Self { socket: ([0; 4], 0).into(), address: "", host: "" }
    }
}

impl<'a> Instance<'a> {
    /// Returns `None` unless the address is an `ip:port`.
    pub fn parse(address: &'a str, host: &'a str) -> Option<Self> {
        let socket = address.parse().ok().filter(|_| address.len() <= u8::MAX.into())?;
        Some(Self { socket, address, host })
    }

    /// Adds the instance to an encoded plan. The value is the IP address in its IPv6 form, the port,
    /// one byte for the length of the address as text, that text, and the host.
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        let ip = match self.socket.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let (port, address) = (self.socket.port().to_le_bytes(), self.address.as_bytes());
        let parts =
            [&ip.octets()[..], &port, &[address.len() as u8], address, self.host.as_bytes()];
        put(bytes, tag::INSTANCE, &parts);
    }

    fn decode(value: &'a [u8]) -> Option<Self> {
        let (ip, rest) = value.split_first_chunk::<16>()?;
        let (&[low, high, length], texts) = rest.split_first_chunk()?;
        let (address, host) = str::from_utf8(texts).ok()?.split_at_checked(length.into())?;
        let socket = (IpAddr::from(*ip).to_canonical(), u16::from_le_bytes([low, high])).into();
        Some(Self { socket, address, host })
    }
}

/// Holds a plan's instances, and reads as a slice. Those beyond [`MAX_ATTEMPTS`] are dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instances<'a> {
    all: [Instance<'a>; MAX_ATTEMPTS],
    length: usize,
}

impl<'a> Instances<'a> {
    fn push(&mut self, instance: Instance<'a>) {
        if let Some(slot) = self.all.get_mut(self.length) {
            *slot = instance;
            self.length += 1;
        }
    }
}

impl<'a> Deref for Instances<'a> {
    type Target = [Instance<'a>];

    fn deref(&self) -> &Self::Target {
        &self.all[..self.length]
    }
}

impl<'a> FromIterator<Instance<'a>> for Instances<'a> {
    fn from_iter<I: IntoIterator<Item = Instance<'a>>>(instances: I) -> Self {
        let mut list = Self::default();
        instances.into_iter().for_each(|instance| list.push(instance));
        list
    }
}

/// A set of the statuses after which every proxy can retry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statuses(u8);

impl Statuses {
    /// A set can hold only these statuses. A status's bit is its position here.
    pub const POSSIBLE: [u16; 5] = [429, 500, 502, 503, 504];

    /// Returns whether the set has the status.
    pub fn contains(self, status: u16) -> bool {
        self.0 & Self::bit(status) != 0
    }

    /// Returns the statuses in rising order.
    pub fn iter(self) -> impl Iterator<Item = u16> {
        Self::POSSIBLE.into_iter().filter(move |status| self.contains(*status))
    }

    fn bit(status: u16) -> u8 {
        Self::POSSIBLE.iter().position(|known| *known == status).map_or(0, |at| 1 << at)
    }
}

impl FromIterator<u16> for Statuses {
    fn from_iter<I: IntoIterator<Item = u16>>(statuses: I) -> Self {
        Self(statuses.into_iter().fold(0, |bits, status| bits | Self::bit(status)))
    }
}
