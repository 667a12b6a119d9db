//! Defines the plan for one request, and the two forms in which it reaches a host.
//!
//! The encoded form is one byte for the version, and then any number of fields. A field is one
//! byte for its tag, four for its length (little-endian), and its value. A reader skips a tag that
//! it does not know, so a new field needs a new tag but no new version. The form is not protobuf,
//! because prost would allocate for each text of each request.
//!
//! The other form is one property for each field. Release 0.1.0 knows only that form.

use std::borrow::Cow;
use std::ops::Deref;

use super::property;
use crate::MAX_TRIES;

mod tag {
    pub(super) const APP: u8 = 1;
    pub(super) const VERSION: u8 = 2;
    pub(super) const ADDRESS: u8 = 3;
    pub(super) const HOST: u8 = 4;
    pub(super) const REWRITE_HOST: u8 = 5;
}

/// A plan says where the filter wants a request sent. It borrows its texts, so it never allocates.
///
/// ```
/// use serin_routemap::host::{Plan, property};
///
/// let mut plan = Plan::default();
/// plan.addresses = ["10.0.0.1:80", "10.0.0.2:80"].into_iter().collect();
/// let mut encoded = Vec::new();
/// plan.encode(&mut encoded);
///
/// let mut in_host = Plan::default();
/// in_host.set_property(property::PLAN, &encoded);
/// assert_eq!(in_host.addresses[1], "10.0.0.2:80");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan<'a> {
    /// The request belongs to this app. The name is empty until the filter has routed it.
    pub app: &'a str,
    /// The request goes to the version with this id.
    pub version: &'a str,
    /// The host tries these `ip:port` addresses in order.
    pub addresses: PerTry<'a>,
    /// These are the host names of the same instances, in the same order.
    pub hosts: PerTry<'a>,
    /// If true, `Host` is replaced by the name of the instance that is being tried.
    pub rewrite_host: bool,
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

    /// Appends the value of [`property::PLAN`] to `bytes`.
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        // Every field is named, so that a new one cannot be forgotten here.
        let Self { app, version, addresses, hosts, rewrite_host } = self;
        bytes.push(Self::VERSION);
        let mut put = |tag, value: &str| {
            bytes.push(tag);
            bytes.extend_from_slice(&(value.len() as u32).to_le_bytes());
            bytes.extend_from_slice(value.as_bytes());
        };
        put(tag::APP, app);
        put(tag::VERSION, version);
        addresses.iter().for_each(|address| put(tag::ADDRESS, address));
        hosts.iter().for_each(|host| put(tag::HOST, host));
        if *rewrite_host {
            put(tag::REWRITE_HOST, "");
        }
    }

    /// Reads an encoded plan. Returns `None` if it is malformed or has another version.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes.strip_prefix(&[Self::VERSION])?;
        let mut plan = Self::default();
        while let Some((&tag, after_tag)) = rest.split_first() {
            let (length, after_length) = after_tag.split_first_chunk()?;
            let value;
            (value, rest) = after_length.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            let text = || str::from_utf8(value).ok();
            match tag {
                tag::APP => plan.app = text()?,
                tag::VERSION => plan.version = text()?,
                tag::ADDRESS => plan.addresses.push(text()?),
                tag::HOST => plan.hosts.push(text()?),
                tag::REWRITE_HOST => plan.rewrite_host = true,
                _ => {}
            }
        }
        Some(plan)
    }

    /// Returns the value of one of the [separate properties](Self::SEPARATE_PROPERTIES).
    pub fn property(&self, path: &[u8]) -> Option<Cow<'a, [u8]>> {
        Some(match path {
            property::APP => self.app.as_bytes().into(),
            property::VERSION => self.version.as_bytes().into(),
            property::ADDRESSES => self.addresses.join(",").into_bytes().into(),
            property::HOSTS => self.hosts.join(",").into_bytes().into(),
            property::REWRITE_HOST if self.rewrite_host => b"true".into(),
            _ => return None,
        })
    }

    /// Takes in a property that a filter has set, in either form. Other properties are ignored.
    ///
    /// A value that cannot be read counts as empty, so a bad plan sends the request nowhere.
    pub fn set_property(&mut self, path: &[u8], value: &'a [u8]) {
        let text = || str::from_utf8(value).unwrap_or_default();
        let list = || text().split(',').take_while(|item| !item.is_empty()).collect();
        match path {
            property::PLAN => {
                let plan = Self::decode(value).unwrap_or_default();
                // A user's filter may have asked for the rewrite already, and the routing filter
                // never undoes that.
                *self = Self { rewrite_host: self.rewrite_host || plan.rewrite_host, ..plan };
            }
            property::APP => self.app = text(),
            property::VERSION => self.version = text(),
            property::ADDRESSES => self.addresses = list(),
            property::HOSTS => self.hosts = list(),
            property::REWRITE_HOST => self.rewrite_host = value == b"true",
            _ => {}
        }
    }
}

/// Holds one text for each try, and reads as a slice. Texts beyond [`MAX_TRIES`] are dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerTry<'a> {
    texts: [&'a str; MAX_TRIES],
    length: usize,
}

impl<'a> PerTry<'a> {
    fn push(&mut self, text: &'a str) {
        if let Some(slot) = self.texts.get_mut(self.length) {
            *slot = text;
            self.length += 1;
        }
    }
}

impl<'a> Deref for PerTry<'a> {
    type Target = [&'a str];

    fn deref(&self) -> &Self::Target {
        &self.texts[..self.length]
    }
}

impl<'a> FromIterator<&'a str> for PerTry<'a> {
    fn from_iter<I: IntoIterator<Item = &'a str>>(texts: I) -> Self {
        let mut list = Self::default();
        texts.into_iter().for_each(|text| list.push(text));
        list
    }
}
