//! Implements the host calls for header maps, and the encoding of a whole map.

use std::borrow::Cow;

use super::call::{Call, KEPT_BYTE_COST, Outcome, Status};
use crate::state::State;
use crate::{Direction, HeaderList, Headers, Stream};

/// A header takes about this much memory besides its text.
const HEADER_BYTES: usize = 512;

pub(super) const INVALID_HEADER: &str = "the filter wrote a header that HTTP does not allow";

/// Returns `None` if the map does not exist at the moment, such as the headers of a response that
/// has not arrived.
fn map<S: Stream>(state: &mut State<S>, kind: u32) -> Outcome<Option<&mut dyn Headers>> {
    let stream = state.persistent.stream(state.effective);
    Ok(match kind {
        0 => stream.and_then(|stream| stream.headers(Direction::Request)),
        1 => stream.and_then(|stream| stream.trailers(Direction::Request)),
        2 => stream.and_then(|stream| stream.headers(Direction::Response)),
        3 => stream.and_then(|stream| stream.trailers(Direction::Response)),
        // These are the metadata of a gRPC call, which this host does not offer.
        4 | 5 => None,
        6 => Some(&mut state.call_response.headers),
        7 => Some(&mut state.call_response.trailers),
        _ => return Err(Status::BadArgument),
    })
}

/// As in Envoy, writing to the trailers at the end of a body creates them.
fn map_to_write<S: Stream>(state: &mut State<S>, kind: u32) -> Outcome<&mut dyn Headers> {
    let direction = match kind {
        1 => Direction::Request,
        3 => Direction::Response,
        _ => return map(state, kind)?.ok_or(Status::BadArgument),
    };
    let stream = state.persistent.stream(state.effective);
    stream.and_then(|stream| stream.trailers_to_write(direction)).ok_or(Status::BadArgument)
}

impl<S: Stream> Call<'_, S> {
    pub(super) fn proxy_get_header_map_size(&mut self, kind: u32, size_out: u32) -> Outcome {
        let mut size = 0;
        if let Some(map) = map(self.state(), kind)? {
            map.for_each(&mut |name, value| size += name.len() + value.len());
        }
        self.state().spend(size);
        self.write_u32(size_out, size as u32)
    }

    pub(super) fn proxy_get_header_map_pairs(
        &mut self,
        kind: u32,
        pairs_out: u32,
        size_out: u32,
    ) -> Outcome {
        self.return_bytes(pairs_out, size_out, |_, state, bytes| {
            if let Some(map) = map(state, kind)? {
                encode(map, bytes);
            }
            Ok(())
        })
    }

    pub(super) fn proxy_set_header_map_pairs(
        &mut self,
        kind: u32,
        pairs: u32,
        size: u32,
    ) -> Outcome {
        let (memory, state) = self.parts();
        let new = decode(memory.read(pairs, size)?)?;
        state.spend((size as usize + new.0.len() * HEADER_BYTES) * KEPT_BYTE_COST);
        let map = map_to_write(state, kind)?;
        if !are_valid(&new) {
            return self.fail_request(INVALID_HEADER);
        }
        let mut old = Vec::new();
        map.for_each(&mut |name, _| old.push(name.to_vec()));
        old.iter().for_each(|name| map.remove(name));
        new.for_each(&mut |name, value| map.add(name, value));
        Ok(())
    }

    pub(super) fn proxy_get_header_map_value(
        &mut self,
        kind: u32,
        name: u32,
        name_size: u32,
        value_out: u32,
        size_out: u32,
    ) -> Outcome {
        self.return_bytes(value_out, size_out, |memory, state, bytes| {
            let name = lower_case(memory.read(name, name_size)?);
            let value = map(state, kind)?.and_then(|map| map.get(&name));
            bytes.extend_from_slice(value.ok_or(Status::NotFound)?);
            Ok(())
        })
    }

    pub(super) fn proxy_add_header_map_value(
        &mut self,
        kind: u32,
        name: u32,
        name_size: u32,
        value: u32,
        size: u32,
    ) -> Outcome {
        self.put_header(kind, (name, name_size), (value, size), |map, name, value| {
            map.add(name, value)
        })
    }

    pub(super) fn proxy_replace_header_map_value(
        &mut self,
        kind: u32,
        name: u32,
        name_size: u32,
        value: u32,
        size: u32,
    ) -> Outcome {
        self.put_header(kind, (name, name_size), (value, size), |map, name, value| {
            map.replace(name, value)
        })
    }

    pub(super) fn proxy_remove_header_map_value(
        &mut self,
        kind: u32,
        name: u32,
        name_size: u32,
    ) -> Outcome {
        let (memory, state) = self.parts();
        map_to_write(state, kind)?.remove(&lower_case(memory.read(name, name_size)?));
        Ok(())
    }

    fn put_header(
        &mut self,
        kind: u32,
        name: (u32, u32),
        value: (u32, u32),
        put: fn(&mut dyn Headers, &[u8], &[u8]),
    ) -> Outcome {
        let (memory, state) = self.parts();
        let (name, value) = (memory.read(name.0, name.1)?, memory.read(value.0, value.1)?);
        let map = map_to_write(state, kind)?;
        if !is_valid(name, value) {
            return self.fail_request(INVALID_HEADER);
        }
        put(map, &lower_case(name), value);
        state.spend((HEADER_BYTES + name.len() + value.len()) * KEPT_BYTE_COST);
        Ok(())
    }
}

fn lower_case(name: &[u8]) -> Cow<'_, [u8]> {
    if name.iter().any(u8::is_ascii_uppercase) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}

pub(super) fn are_valid(headers: &HeaderList) -> bool {
    headers.0.iter().all(|(name, value)| is_valid(name, value))
}

/// Returns whether the header is safe to send: it cannot be read as two headers, or as the end of
/// the headers.
fn is_valid(name: &[u8], value: &[u8]) -> bool {
    let token = name.strip_prefix(b":").unwrap_or(name);
    !token.is_empty()
        && token
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte))
        && !value.iter().any(|byte| matches!(byte, b'\r' | b'\n' | 0))
}

/// Writes the number of pairs, the two sizes of each pair, and then each name and value followed by
/// NUL.
///
/// As in Envoy, an empty map has no bytes at all.
fn encode(map: &dyn Headers, bytes: &mut Vec<u8>) {
    let mut count = 0u32;
    bytes.extend([0; 4]);
    map.for_each(&mut |name, value| {
        count += 1;
        bytes.extend([name, value].map(|text| (text.len() as u32).to_le_bytes()).as_flattened());
    });
    if count == 0 {
        return bytes.clear();
    }
    bytes[..4].copy_from_slice(&count.to_le_bytes());
    map.for_each(&mut |name, value| {
        [name, b"\0", value, b"\0"].iter().for_each(|part| bytes.extend_from_slice(part))
    });
}

/// Decodes a map, with its names in lower case. The caller must check it with [`are_valid`].
pub(super) fn decode(bytes: &[u8]) -> Outcome<HeaderList> {
    const MAX_PAIRS: usize = 1024;

    // SDKs write an empty map in several ways.
    let Some((count, rest)) = bytes.split_first_chunk() else {
        return if matches!(bytes, [] | [0]) {
            Ok(HeaderList::default())
        } else {
            Err(Status::BadArgument)
        };
    };
    let count = Some(u32::from_le_bytes(*count) as usize).filter(|&count| count <= MAX_PAIRS);
    let (sizes, mut texts) =
        count.and_then(|count| rest.split_at_checked(count * 8)).ok_or(Status::BadArgument)?;
    let mut take = |size: [u8; 4]| {
        let (text, rest) =
            texts.split_at_checked(u32::from_le_bytes(size) as usize).ok_or(Status::BadArgument)?;
        texts = rest.strip_prefix(b"\0").ok_or(Status::BadArgument)?;
        Outcome::Ok(text)
    };
    let pair = |[name, value]: &[[u8; 4]; 2]| {
        let (name, value) = (take(*name)?, take(*value)?);
        Ok((name.to_ascii_lowercase(), value.to_vec()))
    };
    sizes.as_chunks().0.as_chunks().0.iter().map(pair).collect::<Outcome<_>>().map(HeaderList)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(pairs: &[(&str, &str)]) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(
            &HeaderList(pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()),
            &mut bytes,
        );
        bytes
    }

    #[test]
    fn a_map_has_the_form_that_the_abi_gives() {
        let bytes = encoded(&[("a", "1"), (":b", "")]);
        assert_eq!(bytes, b"\x02\0\0\0\x01\0\0\0\x01\0\0\0\x02\0\0\0\0\0\0\0a\x001\0:b\0\0");
        assert_eq!(decode(&encoded(&[("A", "1"), (":b", "")])), decode(&bytes));
        assert_eq!(decode(&bytes).unwrap().get(b"a"), Some(&b"1"[..]));
    }

    #[test]
    fn a_cut_map_or_a_header_that_would_split_is_refused() {
        let whole = encoded(&[("name", "value")]);
        let cut = (1..whole.len()).map(|end| whole[..end].to_vec());
        for bytes in cut.chain([vec![0xff; 12]]) {
            assert_eq!(decode(&bytes), Err(Status::BadArgument), "{bytes:?}");
        }
        for pair in [("a", "1\r\nb: 2"), ("a: 1\nb", "2"), ("", "1")] {
            assert!(!are_valid(&decode(&encoded(&[("a", "1"), pair])).unwrap()), "{pair:?}");
        }
    }
}
