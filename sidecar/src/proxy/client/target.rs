//! Percent-encodes the bytes of an HTTP/1 request's target that hyper refuses and nginx serves.

use percent_encoding::percent_encode_byte;

/// Returns the replacement for `piece`, if it needs one. `piece` is the part of a request line that
/// follows `before`.
///
/// A UTF-8 character that arrives in two pieces is encoded too, which keeps its meaning.
pub(super) fn encode(before: &[u8], piece: &[u8]) -> Option<Vec<u8>> {
    if !piece.iter().any(|byte| matches!(byte, b'<' | b'>' | b'"' | b'`' | 0x80..)) {
        return None;
    }
    let (mut in_target, mut in_query) = (before.contains(&b' '), before.contains(&b'?'));
    let mut encoded = Vec::with_capacity(piece.len());
    for chunk in piece.utf8_chunks() {
        let valid = chunk.valid().bytes().map(|byte| (byte, true));
        for (byte, is_utf8) in valid.chain(chunk.invalid().iter().map(|&byte| (byte, false))) {
            in_target |= byte == b' ';
            in_query |= byte == b'?';
            let refused = match byte {
                b'<' | b'>' => true,
                b'"' => in_query,
                b'`' => !in_query,
                _ => !is_utf8,
            };
            if in_target && refused {
                encoded.extend(percent_encode_byte(byte).bytes());
            } else {
                encoded.push(byte);
            }
        }
    }
    (encoded != piece).then_some(encoded)
}

#[cfg(test)]
mod tests {
    use hyper::Uri;

    use super::*;

    #[test]
    fn a_byte_is_encoded_only_where_hyper_refuses_it() {
        for start in ["/", "/?"] {
            for byte in (b'!'..=b'~').chain(0x80..=0xff) {
                let is_valid = |end: &[u8]| Uri::try_from([start.as_bytes(), end].concat()).is_ok();
                let encoded = encode(format!("GET {start}").as_bytes(), &[byte]);
                assert_eq!(encoded.is_none(), is_valid(&[byte]), "{byte:#x} after {start}");
                assert!(encoded.is_none_or(|encoded| is_valid(&encoded)));
            }
        }
    }

    #[test]
    fn the_method_and_utf8_stay_as_they_are() {
        assert_eq!(encode(b"", "<GET /café?é".as_bytes()), None);
        assert_eq!(encode(b"GE", b"T /\"?\"\xe9").unwrap(), b"T /\"?%22%E9");
    }
}
