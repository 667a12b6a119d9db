//! The messages of memberlist and Serf: a type byte, then a msgpack map.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(super) use crate::gossip::kind;
use crate::msgpack::{self, Malformed};

/// A datagram's 1,400 bytes, less what encryption and a checksum add.
pub(super) const MAX_PACKET: usize = 1400 - 34;
/// This is far more than any pool lists. A limit is needed because even a skipped record takes
/// time.
pub(super) const MAX_RECORDS: usize = 1 << 16;
/// The limit on Serf's part of a push/pull, which takes several times its size in memory once it is
/// decoded.
pub(super) const MAX_SERF_STATE: usize = 4 << 20;
/// The protocol versions that Consul states. A narrower range would lock other joiners out.
pub(super) const VERSIONS: [u8; 6] = [1, 5, 2, 2, 5, 4];

/// Serf's type bytes, which follow [`kind::USER`].
pub(super) mod serf_kind {
    pub(crate) const LEAVE: u8 = 0;
    pub(crate) const JOIN: u8 = 1;
    pub(crate) const STATE: u8 = 2;
    pub(crate) const EVENT: u8 = 3;
    pub(crate) const QUERY: u8 = 4;
    pub(crate) const RESPONSE: u8 = 5;
    pub(crate) const KEY_REQUEST: u8 = 7;
    pub(crate) const KEY_RESPONSE: u8 = 8;
    pub(crate) const RELAY: u8 = 9;
}

/// A member's state in a push/pull.
pub(super) mod state {
    pub(crate) const ALIVE: u8 = 0;
    pub(crate) const SUSPECT: u8 = 1;
    pub(crate) const DEAD: u8 = 2;
    pub(crate) const LEFT: u8 = 3;
}

/// Go's `[]byte`, which comes as a string, as binary or as nil.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Raw<'a>(pub(super) &'a [u8]);

impl Raw<'_> {
    pub(super) fn ip(self) -> Option<IpAddr> {
        let v4 = <[u8; 4]>::try_from(self.0).map(IpAddr::from);
        v4.or_else(|_| <[u8; 16]>::try_from(self.0).map(IpAddr::from)).ok()
    }

    /// Returns `None` unless this is the address of a single host.
    pub(super) fn with_port(self, port: u16) -> Option<SocketAddr> {
        let ip = self.ip()?.to_canonical();
        (port != 0 && !ip.is_unspecified() && !ip.is_multicast()).then_some((ip, port).into())
    }
}

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Raw<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::<&[u8]>::deserialize(deserializer)?.unwrap_or_default()))
    }
}

/// Declares Go structs: maps by field name, in which a missing field is zero.
macro_rules! go_structs {
    ($($(#[$doc:meta])* $name:ident $(<$life:lifetime>)? {
        $($(#[$option:meta])* $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        pub(super) struct $name $(<$life>)? { $($(#[$option])* pub(super) $field: $type,)* }
    )*};
}

go_structs! {
    Ping<'a> { seq_no: u32, node: &'a str, source_addr: Raw<'a>, source_port: u16, source_node: &'a str, }
    IndirectPing<'a> {
        seq_no: u32, target: Raw<'a>, port: u16, node: &'a str, nack: bool,
        source_addr: Raw<'a>, source_port: u16, source_node: &'a str,
    }
    /// An ack or a nack.
    ProbeReply { seq_no: u32, }
    /// A claim that a member is suspect or dead.
    Claim<'a> { incarnation: u32, node: &'a str, from: &'a str, }
    Alive<'a> { incarnation: u32, node: &'a str, addr: Raw<'a>, port: u16, meta: Raw<'a>, vsn: Raw<'a>, }
    PushPullHeader { nodes: usize, user_state_len: usize, join: bool, }
    NodeState<'a> {
        name: &'a str, addr: Raw<'a>, port: u16, meta: Raw<'a>, incarnation: u32, state: u8, vsn: Raw<'a>,
    }
    UserHeader { user_msg_len: usize, }
    ErrorReply { error: String, }

    /// An announcement that a member joins or leaves.
    Intent<'a> { l_time: u64, node: &'a str, prune: bool, }
    SerfState<'a> {
        l_time: u64,
        #[serde(borrow)] status_l_times: Option<BTreeMap<&'a str, u64>>,
        left_members: Option<Vec<&'a str>>,
        event_l_time: u64,
        query_l_time: u64,
    }
    Event<'a> { l_time: u64, name: &'a str, payload: Raw<'a>, }
    Query<'a> {
        l_time: u64, #[serde(rename = "ID")] id: u32, addr: Raw<'a>, port: u16, source_node: &'a str,
        filters: Option<Vec<Raw<'a>>>, flags: u32, relay_factor: u8, name: &'a str, payload: Raw<'a>,
    }
    TagFilter<'a> { tag: &'a str, expr: &'a str, }
    Response<'a> { l_time: u64, #[serde(rename = "ID")] id: u32, from: &'a str, flags: u32, payload: Raw<'a>, }
    KeyRequest<'a> { #[serde(borrow)] key: Raw<'a>, }
    KeyResponse { result: bool, message: String, keys: Vec<String>, primary_key: String, }
    Relay<'a> { dest_addr: UdpAddr<'a>, dest_name: &'a str, }
    UdpAddr<'a> { #[serde(rename = "IP")] ip: Raw<'a>, port: u16, zone: &'a str, }
}

pub(super) fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

pub(super) fn encode(kinds: &[u8], body: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    bytes.extend_from_slice(kinds);
    msgpack::encode(body, &mut bytes);
    bytes
}

pub(super) fn decode<'a, T: Deserialize<'a>>(mut body: &'a [u8]) -> Result<T, Malformed> {
    msgpack::decode(&mut body)
}

/// Returns a message's type and body.
pub(super) fn split(message: &[u8]) -> Result<(u8, &[u8]), Malformed> {
    message.split_first().map(|(&kind, body)| (kind, body)).ok_or_else(cut_short)
}

pub(super) fn cut_short() -> Malformed {
    Malformed("it is cut short".into())
}

pub(super) fn within(amount: usize, limit: usize, unit: &str) -> Result<(), Malformed> {
    if amount > limit {
        return Err(Malformed(format!("it is over the limit of {limit} {unit}")));
    }
    Ok(())
}

pub(super) fn unexpected(kind: u8) -> Malformed {
    Malformed(format!("message type {kind} is not expected here"))
}

/// Joins messages that fit one packet.
pub(super) fn compound(mut parts: Vec<Vec<u8>>) -> Vec<u8> {
    if parts.len() == 1 {
        return parts.remove(0);
    }
    let mut bytes = vec![kind::COMPOUND, parts.len() as u8];
    for part in &parts {
        bytes.extend_from_slice(&(part.len() as u16).to_be_bytes());
    }
    for part in &parts {
        bytes.extend_from_slice(part);
    }
    bytes
}

/// Returns the messages in a compound's body.
pub(super) fn parts(body: &[u8]) -> Result<Vec<&[u8]>, Malformed> {
    let (count, rest) = split(body)?;
    let (lengths, mut rest) =
        rest.split_at_checked(2 * usize::from(count)).ok_or_else(cut_short)?;
    let parts = lengths.chunks_exact(2).map(|length| {
        let length = u16::from_be_bytes([length[0], length[1]]);
        rest.split_off(..usize::from(length)).ok_or_else(cut_short)
    });
    parts.collect()
}

/// One member's full state, as it is exchanged over TCP.
#[derive(Default)]
pub(super) struct PushPull<'a> {
    pub(super) nodes: Vec<NodeState<'a>>,
    pub(super) serf: Option<SerfState<'a>>,
    pub(super) join: bool,
}

impl<'a> PushPull<'a> {
    pub(super) fn encode(&self) -> Vec<u8> {
        let serf = self.serf.as_ref().map(|serf| encode(&[serf_kind::STATE], serf));
        let serf = serf.unwrap_or_default();
        let header =
            PushPullHeader { nodes: self.nodes.len(), user_state_len: serf.len(), join: self.join };
        let mut bytes = encode(&[kind::PUSH_PULL], &header);
        for node in &self.nodes {
            msgpack::encode(node, &mut bytes);
        }
        bytes.extend_from_slice(&serf);
        bytes
    }

    /// Reads at most `limit` members. One that is unreadable does not hide the others.
    pub(super) fn decode(message: &'a [u8], limit: usize) -> Result<Self, Malformed> {
        let mut rest = match split(message)? {
            (kind::PUSH_PULL, body) => body,
            (kind::ERROR, body) => {
                let ErrorReply { error } = decode(body)?;
                return Err(Malformed(format!("the member answered {error:?}")));
            }
            (other, _) => return Err(unexpected(other)),
        };
        let header: PushPullHeader = msgpack::decode(&mut rest)?;
        within(header.nodes, MAX_RECORDS, "members")?;
        within(header.user_state_len, MAX_SERF_STATE, "bytes of Serf state")?;
        let mut nodes = Vec::new();
        for _ in 0..header.nodes {
            let before = rest.len();
            match msgpack::decode(&mut rest) {
                Ok(node) if nodes.len() < limit => nodes.push(node),
                Err(error) if rest.len() == before => return Err(error),
                _ => {}
            }
        }
        let serf = match rest.get(..header.user_state_len).ok_or_else(cut_short)? {
            [serf_kind::STATE, body @ ..] => decode(body).ok(),
            _ => None,
        };
        Ok(Self { nodes, serf, join: header.join })
    }
}
