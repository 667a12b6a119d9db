//! Reads and writes a request's lane, which is an entry of its W3C `baggage` header.

use std::net::IpAddr;

use percent_encoding::percent_decode;

use crate::Request;
use crate::router::{LiveApp, LiveVersion};

pub(crate) const BAGGAGE: &str = "baggage";

/// Says what a request's baggage means for one app.
#[derive(Clone, Copy)]
pub(crate) enum NamedLane<'r> {
    /// The request names no lane in which the app has a version that is up.
    None,
    Untrusted,
    Of(&'r LiveVersion),
}

impl<'r> NamedLane<'r> {
    pub(crate) fn version(self) -> Option<&'r LiveVersion> {
        if let Self::Of(version) = self { Some(version) } else { None }
    }
}

impl LiveApp {
    /// An app with no lane of its own must check too, since its instances pass the baggage on.
    pub(crate) fn named_lane(&self, request: &impl Request, map_has_lanes: bool) -> NamedLane<'_> {
        let has_sources = self.targeting().is_some_and(|it| !it.trusted_sources.is_empty());
        let mut first = None;
        if map_has_lanes || has_sources {
            request.each_header(BAGGAGE, &mut |header| {
                first = first.or_else(|| Some(self.in_lane(entries(header).find_map(lane_in)?)));
            });
        }
        let is_trusted = || if has_sources { self.trusts(request) } else { is_internal(request) };
        match first {
            Some(_) if !is_trusted() => NamedLane::Untrusted,
            Some(Some(version)) => NamedLane::Of(version),
            _ => NamedLane::None,
        }
    }

    fn in_lane(&self, name: &[u8]) -> Option<&LiveVersion> {
        let lanes = self.targeting()?.lanes.iter();
        let mut named = lanes.filter(|(_, lane)| lane.as_bytes().eq_ignore_ascii_case(name));
        named.find_map(|(id, _)| self.if_up(id))
    }
}

/// Appends the request's baggage to `bytes`. `own` is added as its lane, and the lane that it
/// names is left out unless `keeps_named`.
pub(crate) fn append_baggage(
    request: &impl Request,
    own: Option<&str>,
    keeps_named: bool,
    bytes: &mut Vec<u8>,
) {
    let start = bytes.len();
    // A library that limits the baggage's size drops the last entries, so the lane comes first.
    own.inspect(|lane| bytes.extend(b"serin-lane=".iter().chain(lane.as_bytes())));
    request.each_header(BAGGAGE, &mut |header| {
        for entry in entries(header).filter(|entry| keeps_named || lane_in(entry).is_none()) {
            bytes.extend((bytes.len() > start).then_some(b','));
            bytes.extend_from_slice(entry);
        }
    });
}

fn entries(header: &[u8]) -> impl Iterator<Item = &[u8]> {
    header.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|entry| !entry.is_empty())
}

/// Libraries decode and trim a key before they pass it on, so `serin%2Dlane+` names a lane too.
fn lane_in(entry: &[u8]) -> Option<&[u8]> {
    let (key, rest) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
    let letters = percent_decode(key).filter(u8::is_ascii_alphanumeric);
    let is_lane = letters.map(|letter| letter.to_ascii_lowercase()).eq(*b"serinlane");
    rest[1..].split(|&byte| byte == b';').next().map(<[u8]>::trim_ascii).filter(|_| is_lane)
}

/// Returns whether the client has a loopback or private address.
fn is_internal(request: &impl Request) -> bool {
    let address = request.client_ip().and_then(|ip| str::from_utf8(&ip).ok()?.parse().ok());
    address.is_some_and(|address: IpAddr| match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() || address.is_private(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
    })
}
