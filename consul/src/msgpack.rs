//! Encodes and decodes msgpack as Go does. Gossip and RPC both use it.

use serde::{Deserialize, Serialize};

/// Consul's deepest record has about ten levels.
const MAX_DEPTH: usize = 32;

/// Bytes that are not the expected msgpack.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub(crate) String);

/// Appends a value. A struct is written as a map from field names to values.
pub(crate) fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) {
    // Writing plain records to memory cannot fail.
    let _ = rmp_serde::encode::write_named(bytes, value);
}

/// Decodes one value from the start of `bytes`, and advances `bytes` past it.
pub(crate) fn decode<'b, T: Deserialize<'b>>(bytes: &mut &'b [u8]) -> Result<T, Malformed> {
    // The value is measured first, so that no length field can claim more bytes than there are.
    let length = Scanner::new(1).scan(bytes)?.ok_or_else(|| Malformed("it is cut short".into()))?;
    let (value, rest) = bytes.split_at(length);
    *bytes = rest;
    let mut decoder = rmp_serde::Deserializer::from_read_ref(value);
    decoder.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut decoder).map_err(|error| Malformed(error.to_string()))
}

/// Finds where some values end, in a stream that has no length prefix. It reads each byte once.
pub(crate) struct Scanner {
    offset: usize,
    values_left: u64,
}

impl Scanner {
    pub(crate) fn new(values: u64) -> Self {
        Self { offset: 0, values_left: values }
    }

    /// Returns the total length of the values once `bytes` holds them all.
    ///
    /// Call it again whenever `bytes` has grown.
    pub(crate) fn scan(&mut self, bytes: &[u8]) -> Result<Option<usize>, Malformed> {
        while self.values_left > 0 {
            let Some((&marker, rest)) = bytes.get(self.offset..).and_then(<[u8]>::split_first)
            else {
                return Ok(None);
            };
            let (width, extent) = layout(marker)?;
            let Some(field) = rest.get(..width) else { return Ok(None) };
            let number = field.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
            let (payload, children) = match extent {
                Extent::Bytes(fixed) => (fixed + number, 0),
                Extent::Values(fixed, each) => (0, (fixed + number) * each),
            };
            self.offset = self
                .offset
                .saturating_add(1 + width)
                .saturating_add(payload.try_into().unwrap_or(usize::MAX));
            self.values_left = (self.values_left - 1).saturating_add(children);
        }
        Ok((self.offset <= bytes.len()).then_some(self.offset))
    }
}

/// The size of what follows a marker's length field, whose value is added to the first number here.
enum Extent {
    Bytes(u64),
    /// A number of entries, and the number of values in each entry.
    Values(u64, u64),
}

/// Returns the width of a marker's length field, and the size of what follows it.
fn layout(marker: u8) -> Result<(usize, Extent), Malformed> {
    use Extent::{Bytes, Values};
    Ok(match marker {
        0x00..=0x7f | 0xc0 | 0xc2 | 0xc3 | 0xe0..=0xff => (0, Bytes(0)),
        0x80..=0x8f => (0, Values((marker & 0x0f).into(), 2)),
        0x90..=0x9f => (0, Values((marker & 0x0f).into(), 1)),
        0xa0..=0xbf => (0, Bytes((marker & 0x1f).into())),
        0xc1 => return Err(Malformed("it is not msgpack".into())),
        0xc4..=0xc6 => (1 << (marker - 0xc4), Bytes(0)),
        0xc7..=0xc9 => (1 << (marker - 0xc7), Bytes(1)),
        0xca | 0xcb => (0, Bytes(4 << (marker - 0xca))),
        0xcc..=0xd3 => (0, Bytes(1 << (marker & 3))),
        0xd4..=0xd8 => (0, Bytes(1 + (1 << (marker - 0xd4)))),
        0xd9..=0xdb => (1 << (marker - 0xd9), Bytes(0)),
        0xdc | 0xdd => (2 << (marker - 0xdc), Values(0, 1)),
        0xde | 0xdf => (2 << (marker - 0xde), Values(0, 2)),
    })
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_end_is_found_however_the_bytes_arrive() {
        let mut bytes = Vec::new();
        let numbers = json!([1, -1, 200, -200, 70_000, u64::MAX, i64::MIN, 0.5, null, true]);
        encode(
            &json!({"numbers": numbers, "text": "x".repeat(300), "list": vec![""; 20]}),
            &mut bytes,
        );
        encode(&serde_bytes::Bytes::new(&[0xc1; 40]), &mut bytes);
        let mut scanner = Scanner::new(2);
        for end in 0..bytes.len() {
            assert_eq!(scanner.scan(&bytes[..end]), Ok(None));
        }
        assert_eq!(scanner.scan(&[&bytes[..], b"more"].concat()), Ok(Some(bytes.len())));
    }

    #[test]
    fn huge_claims_and_deep_nests_are_refused() {
        let deep = [vec![0x91; 100_000], vec![0]].concat();
        for bytes in [&b"\xdd\xff\xff\xff\xff"[..], b"\xdb\xff\xff\xff\xff", b"\xc1", &deep] {
            assert!(decode::<IgnoredAny>(&mut &*bytes).is_err());
        }
    }
}
