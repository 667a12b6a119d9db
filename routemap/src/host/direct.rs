//! Defines the direct call, by which serin's own hosts route a request with one entry into the
//! filter. The proxy-wasm ABI takes four entries and about ten host calls for the same work.
//!
//! The host writes its input at the address that [`RESERVE`] returned, and calls [`ROUTE`]. The input
//! is the number of [`Event`]s, those events, and then at most one [`Request`]. So the filter hears
//! how earlier requests ended just before it routes the next. Numbers are little-endian.

use std::borrow::Cow;
use std::time::Duration;

use crate::{ProxyChoice, find_cookie};

/// This export takes a size, and returns the address of that much memory for the input.
pub const RESERVE: &str = "serin_reserve_1";

/// This export takes the input's size. It returns the address of a [`Reply`] in its upper 32 bits
/// and the reply's size in the lower ones, or 0 if the host must use the proxy-wasm ABI instead.
pub const ROUTE: &str = "serin_route_1";

/// Describes a request to route.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Request<'a> {
    /// The request is routed at this time, on the clock of the host's events.
    pub at: Duration,
    /// The request belongs to this app. If it is empty, the host and path decide.
    pub app: &'a [u8],
    /// This is the value of `:authority`.
    pub authority: &'a [u8],
    /// This is the value of `:path`.
    pub target: &'a [u8],
    /// This is the value of `:method`.
    pub method: &'a [u8],
    /// This is the client's IP address, as text.
    pub client_ip: &'a [u8],
    /// The proxy's own configuration says this of the request.
    pub choice: ProxyChoice<'a>,
    /// These are the other headers, as [`Self::append_header`] writes them.
    pub headers: &'a [u8],
}

impl<'a> Request<'a> {
    /// Appends the request to the input. More headers may be appended after it.
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.extend((self.at.as_micros() as u64).to_le_bytes());
        let Self { app, authority, target, method, client_ip, choice, .. } = *self;
        for text in [app, authority, target, method, client_ip, choice.key, choice.version] {
            put_text(bytes, text);
        }
        bytes.extend_from_slice(self.headers);
    }

    /// Appends one header, whose name may be in any case.
    pub fn append_header(bytes: &mut Vec<u8>, name: &[u8], value: &[u8]) {
        put_text(bytes, name);
        put_text(bytes, value);
    }

    /// Returns `None` if the bytes are no request.
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let rest = &mut bytes;
        Some(Self {
            at: Duration::from_micros(u64::from_le_bytes(take(rest)?)),
            app: take_text(rest)?,
            authority: take_text(rest)?,
            target: take_text(rest)?,
            method: take_text(rest)?,
            client_ip: take_text(rest)?,
            choice: ProxyChoice { key: take_text(rest)?, version: take_text(rest)? },
            headers: rest,
        })
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.headers;
        std::iter::from_fn(move || Some((take_text(&mut rest)?, take_text(&mut rest)?)))
            .filter(|(own, _)| own.eq_ignore_ascii_case(name.as_bytes()))
            .map(|(_, value)| value)
    }
}

impl crate::Request for Request<'_> {
    fn header(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        Some(Cow::Borrowed(match name {
            ":authority" => self.authority,
            ":path" => self.target,
            ":method" => self.method,
            _ => self.values(name).next()?,
        }))
    }

    fn cookie(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.values("cookie").find_map(|header| find_cookie(header, name)).map(Cow::Borrowed)
    }

    fn client_ip(&self) -> Option<Cow<'_, [u8]>> {
        Some(Cow::Borrowed(unmapped(self.client_ip)))
    }

    fn each_header(&self, name: &str, visit: &mut dyn FnMut(&[u8])) {
        self.values(name).for_each(visit);
    }

    fn proxy_choice(&self) -> ProxyChoice<'_> {
        self.choice
    }
}

/// Returns an IPv4 address in its own form if it is written as IPv6. A client must get the same
/// version through a dual-stack listener as through an IPv4 one.
pub fn unmapped(ip: &[u8]) -> &[u8] {
    ip.strip_prefix(b"::ffff:").filter(|ip| ip.contains(&b'.')).unwrap_or(ip)
}

/// Holds the filter's answer to a [`Request`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reply<'a> {
    /// The request's events carry this number. The host must send one that is [`Moment::End`].
    pub ticket: u32,
    /// If true, the host delivers the request's last event at once, because other workers wait for it.
    pub is_urgent: bool,
    /// This is 0 if the request is routed, and otherwise the status with which it is refused.
    pub status: u16,
    /// This replaces the request's path and query, unless it is empty.
    pub target: &'a [u8],
    /// This is an encoded [`Plan`](super::Plan), or the reason for a refusal.
    pub body: &'a [u8],
}

impl<'a> Reply<'a> {
    /// Appends the reply to `bytes`.
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.ticket.to_le_bytes());
        bytes.push(self.is_urgent.into());
        bytes.extend(self.status.to_le_bytes());
        put_text(bytes, self.target);
        bytes.extend_from_slice(self.body);
    }

    /// Returns `None` if the bytes are no reply.
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let rest = &mut bytes;
        Some(Self {
            ticket: u32::from_le_bytes(take(rest)?),
            is_urgent: take(rest)? != [0],
            status: u16::from_le_bytes(take(rest)?),
            target: take_text(rest)?,
            body: rest,
        })
    }
}

/// Says what has become of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Event {
    /// This is the number from the request's [`Reply`].
    pub ticket: u32,
    /// The event happened at this time.
    pub at: Duration,
    /// This says how far the request has come.
    pub moment: Moment,
    /// This is the response's status.
    pub status: u16,
    /// This is the `grpc-status` of the response's headers, or at the end that of its trailers.
    pub grpc_status: Option<u8>,
    /// The host has tried this many instances.
    pub attempts: u8,
    /// This is the value of [`RESPONSE_FLAGS`](super::property::RESPONSE_FLAGS).
    pub flags: u32,
    /// If true, the response has no body.
    pub has_ended: bool,
    /// If the response declares its length, this says whether that length is 0.
    pub is_empty: Option<bool>,
    /// If true, the response's content type is gRPC's.
    pub is_grpc: bool,
    /// If true, the host only logged the decision, and did not follow it.
    pub only_logged: bool,
}

/// Says how far a request has come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Moment {
    /// The response has begun.
    Response,
    /// The host has finished with the request.
    #[default]
    End,
}

impl Event {
    /// An encoded event takes this many bytes.
    pub const BYTES: usize = 21;

    /// Returns the event's bytes.
    pub fn encode(&self) -> [u8; Self::BYTES] {
        let bits = [
            self.moment == Moment::End,
            self.has_ended,
            self.is_empty.is_some(),
            self.is_empty == Some(true),
            self.is_grpc,
            self.only_logged,
            self.grpc_status.is_some(),
        ];
        let bits = bits.into_iter().rfold(0, |byte, bit| byte << 1 | u8::from(bit));
        let mut bytes = [0; Self::BYTES];
        bytes[..4].copy_from_slice(&self.ticket.to_le_bytes());
        bytes[4..12].copy_from_slice(&(self.at.as_micros() as u64).to_le_bytes());
        bytes[12..14].copy_from_slice(&self.status.to_le_bytes());
        bytes[14..18].copy_from_slice(&self.flags.to_le_bytes());
        bytes[18..].copy_from_slice(&[self.grpc_status.unwrap_or(0), self.attempts, bits]);
        bytes
    }

    /// Reads an event from the start of `rest`, and leaves what follows it.
    pub fn take(rest: &mut &[u8]) -> Option<Self> {
        let (ticket, at, status, flags) = (take(rest)?, take(rest)?, take(rest)?, take(rest)?);
        let [grpc_status, attempts, bits] = take(rest)?;
        let bit = |at: u8| bits >> at & 1 == 1;
        Some(Self {
            ticket: u32::from_le_bytes(ticket),
            at: Duration::from_micros(u64::from_le_bytes(at)),
            moment: if bit(0) { Moment::End } else { Moment::Response },
            status: u16::from_le_bytes(status),
            grpc_status: bit(6).then_some(grpc_status),
            attempts,
            flags: u32::from_le_bytes(flags),
            has_ended: bit(1),
            is_empty: bit(2).then_some(bit(3)),
            is_grpc: bit(4),
            only_logged: bit(5),
        })
    }
}

/// Returns whether a content type is gRPC's. That of gRPC-Web is not, as its status is in the body.
pub fn is_grpc(content_type: &[u8]) -> bool {
    matches!(content_type.strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
}

/// Reads the value of `grpc-status`. A number that gRPC does not define is read as the largest.
pub fn grpc_status(value: &[u8]) -> Option<u8> {
    let status: u16 = str::from_utf8(value).ok()?.parse().ok()?;
    Some(status.try_into().unwrap_or(u8::MAX))
}

fn put_text(bytes: &mut Vec<u8>, text: &[u8]) {
    bytes.extend((text.len() as u32).to_le_bytes());
    bytes.extend_from_slice(text);
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    let (first, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(*first)
}

fn take_text<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(take(rest)?);
    rest.split_off(..length as usize)
}
