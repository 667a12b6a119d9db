//! The layers around a gossip message: encryption, checksum and compression.
//!
//! All three are removed from incoming messages. Outgoing messages are only encrypted, because no
//! peer needs the other two.

use aes_gcm::aead::consts::U12;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use aes_gcm::{Aes128Gcm, Aes256Gcm, AesGcm, aes};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Deserialize;

use super::keyring::{Key, Keyring};
use super::kind::{CHECKSUMMED, COMPRESSED, ENCRYPTED, ERROR, PUSH_PULL, USER};
use crate::msgpack::{self, Malformed, Scanner};

const CIPHER_VERSION: u8 = 1;
const NONCE_BYTES: usize = 12;
const TAG_BYTES: usize = 16;
const STREAM_HEADER_BYTES: usize = 5;

/// The most that a datagram may inflate to.
const MAX_PACKET_BYTES: usize = 64 << 10;

/// The most that a stream may hold or inflate to. memberlist has the same limit.
const MAX_STREAM_BYTES: usize = 20 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("it uses another gossip key; give serin the key that `consul keyring -list` shows")]
    WrongKey,
    #[error("it encrypts, and serin has no gossip key; give serin the cluster's `encrypt` value")]
    KeyNeeded,
    #[error("it does not encrypt, but serin was given a gossip key")]
    NotEncrypted,
    #[error("its message is over the limit of {} KiB", .0 >> 10)]
    TooLarge(usize),
    #[error("it answered {0:?}")]
    Refused(String),
    #[error("its message is not Consul's gossip ({0}); is that the Serf LAN port?")]
    Malformed(#[from] Malformed),
}

impl Unreadable {
    pub(super) fn is_about_the_key(&self) -> bool {
        matches!(self, Self::WrongKey | Self::KeyNeeded | Self::NotEncrypted)
    }
}

fn malformed(cause: &str) -> Unreadable {
    Malformed(cause.to_owned()).into()
}

/// Encrypts a datagram if there is a keyring. Returns `None` only if the system has no random
/// bytes.
pub(super) fn seal_packet(keyring: Option<&Keyring>, message: Vec<u8>) -> Option<Vec<u8>> {
    match keyring {
        Some(keyring) => seal(keyring, &[], message),
        None => Some(message),
    }
}

pub(super) fn seal_stream(keyring: Option<&Keyring>, message: Vec<u8>) -> Option<Vec<u8>> {
    let Some(keyring) = keyring else { return Some(message) };
    let length = u32::try_from(1 + NONCE_BYTES + message.len() + TAG_BYTES).ok()?;
    seal(keyring, &[&[ENCRYPTED][..], &length.to_be_bytes()].concat(), message)
}

pub(super) fn open_packet(keyring: Option<&Keyring>, packet: &[u8]) -> Result<Vec<u8>, Unreadable> {
    let mut message = match keyring {
        Some(keyring) => open(keyring, &[], packet)?,
        None => packet.to_vec(),
    };
    if let [CHECKSUMMED, a, b, c, d, rest @ ..] = &message[..] {
        if crc32fast::hash(rest) != u32::from_be_bytes([*a, *b, *c, *d]) {
            return Err(malformed("its checksum is wrong"));
        }
        message = rest.to_vec();
    }
    inflate(message, MAX_PACKET_BYTES)
}

/// Takes one message out of a TCP stream as its bytes arrive.
#[derive(Default)]
pub(super) struct StreamReader {
    bytes: Vec<u8>,
    /// For a plaintext message: a scanner for its msgpack values, and the number of raw bytes that
    /// follow them.
    extent: Option<(Scanner, usize)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StreamHeader {
    nodes: Option<u32>,
    #[serde(alias = "UserMsgLen")]
    user_state_len: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorReply {
    error: String,
}

impl StreamReader {
    /// Adds bytes, and returns the decrypted and decompressed message once it is complete.
    pub(super) fn push(
        &mut self,
        keyring: Option<&Keyring>,
        more: &[u8],
    ) -> Result<Option<Vec<u8>>, Unreadable> {
        self.bytes.extend_from_slice(more);
        if self.bytes.len() > MAX_STREAM_BYTES {
            return Err(Unreadable::TooLarge(MAX_STREAM_BYTES));
        }
        let message = match (self.bytes.first(), keyring) {
            (None, _) => None,
            (Some(&ENCRYPTED), Some(keyring)) => self.sealed(keyring)?,
            (Some(&ENCRYPTED), None) => return Err(Unreadable::KeyNeeded),
            (Some(0..=ERROR), Some(_)) => return Err(Unreadable::NotEncrypted),
            (Some(0..=ERROR), None) => self.plaintext()?,
            (Some(_), _) => return Err(malformed("its type is unknown")),
        };
        let message = message.map(|message| inflate(message, MAX_STREAM_BYTES)).transpose()?;
        if let Some([ERROR, body @ ..]) = message.as_deref() {
            return Err(Unreadable::Refused(msgpack::decode::<ErrorReply>(&mut &*body)?.error));
        }
        Ok(message)
    }

    fn sealed(&self, keyring: &Keyring) -> Result<Option<Vec<u8>>, Unreadable> {
        let Some((header @ [_, length @ ..], rest)) =
            self.bytes.split_first_chunk::<STREAM_HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*length) as usize;
        if length > MAX_STREAM_BYTES {
            return Err(Unreadable::TooLarge(MAX_STREAM_BYTES));
        }
        rest.get(..length).map(|sealed| open(keyring, header, sealed)).transpose()
    }

    fn plaintext(&mut self) -> Result<Option<Vec<u8>>, Unreadable> {
        let (kind, body) = (self.bytes[0], &self.bytes[1..]);
        let (scanner, bare) = match &mut self.extent {
            Some(extent) => extent,
            None if matches!(kind, PUSH_PULL | USER) => {
                // A real header is tiny, so scanning it again after each read is cheap.
                if Scanner::new(1).scan(&body[..body.len().min(256)])?.is_none() {
                    return if body.len() < 256 {
                        Ok(None)
                    } else {
                        Err(malformed("its header is too long"))
                    };
                }
                let header: StreamHeader = msgpack::decode(&mut &*body)?;
                let values = 1 + u64::from(header.nodes.unwrap_or(0));
                self.extent
                    .insert((Scanner::new(values), header.user_state_len.unwrap_or(0) as usize))
            }
            None => self.extent.insert((Scanner::new(1), 0)),
        };
        let length = scanner.scan(body)?.map(|values| values.saturating_add(*bare));
        if length.unwrap_or(*bare) > MAX_STREAM_BYTES {
            return Err(Unreadable::TooLarge(MAX_STREAM_BYTES));
        }
        Ok(length.and_then(|length| self.bytes.get(..=length)).map(<[u8]>::to_vec))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Compressed<'b> {
    #[serde(with = "serde_bytes")]
    buf: &'b [u8],
}

fn inflate(message: Vec<u8>, limit: usize) -> Result<Vec<u8>, Unreadable> {
    let [COMPRESSED, body @ ..] = &message[..] else { return Ok(message) };
    let mut input = msgpack::decode::<Compressed>(&mut &*body)?.buf;
    let mut decoder = weezl::decode::Decoder::new(weezl::BitOrder::Lsb, 8);
    let (mut plain, mut chunk) = (Vec::new(), [0; 4096]);
    while plain.len() <= limit {
        let step = decoder.decode_bytes(input, &mut chunk);
        input = &input[step.consumed_in..];
        plain.extend_from_slice(&chunk[..step.consumed_out]);
        match step.status {
            Ok(weezl::LzwStatus::Ok) => {}
            Ok(weezl::LzwStatus::Done) => return Ok(plain),
            Ok(weezl::LzwStatus::NoProgress) | Err(_) => {
                return Err(malformed("it does not decompress"));
            }
        }
    }
    Err(Unreadable::TooLarge(limit))
}

/// Returns `header` followed by the encrypted message, whose tag also authenticates `header`.
fn seal(keyring: &Keyring, header: &[u8], message: Vec<u8>) -> Option<Vec<u8>> {
    let mut nonce = [0; NONCE_BYTES];
    SystemRandom::new().fill(&mut nonce).ok()?;
    let sealed =
        crypt(keyring.primary(), Direction::Seal, nonce, Payload { msg: &message, aad: header })?;
    Some([header, &[CIPHER_VERSION], &nonce, &sealed].concat())
}

fn open(keyring: &Keyring, header: &[u8], sealed: &[u8]) -> Result<Vec<u8>, Unreadable> {
    let rest = sealed.strip_prefix(&[CIPHER_VERSION]).ok_or(Unreadable::NotEncrypted)?;
    let (nonce, sealed) = rest.split_first_chunk().ok_or_else(|| malformed("it is cut short"))?;
    let open = |key| crypt(key, Direction::Open, *nonce, Payload { msg: sealed, aad: header });
    keyring.keys().iter().find_map(open).ok_or(Unreadable::WrongKey)
}

enum Direction {
    Seal,
    Open,
}

/// Encrypts or decrypts with AES-GCM. ring is not used, because it lacks the 24-byte keys that
/// Consul allows.
fn crypt(
    key: &Key,
    direction: Direction,
    nonce: [u8; NONCE_BYTES],
    payload: Payload,
) -> Option<Vec<u8>> {
    fn with<C: KeyInit + Aead<NonceSize = U12>>(
        key: &[u8],
        direction: Direction,
        nonce: [u8; NONCE_BYTES],
        payload: Payload,
    ) -> Option<Vec<u8>> {
        let cipher = C::new_from_slice(key).ok()?;
        match direction {
            Direction::Seal => cipher.encrypt(&nonce.into(), payload).ok(),
            Direction::Open => cipher.decrypt(&nonce.into(), payload).ok(),
        }
    }
    let with = match key.bytes().len() {
        16 => with::<Aes128Gcm>,
        24 => with::<AesGcm<aes::Aes192, U12>>,
        _ => with::<Aes256Gcm>,
    };
    with(key.bytes(), direction, nonce, payload)
}

#[cfg(test)]
mod tests;
