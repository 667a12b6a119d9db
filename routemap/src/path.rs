//! Splits, normalises and compares request paths.

use std::borrow::Cow;

/// Splits a request target into its path and the rest, which starts with `?` or `#`.
pub(crate) fn split_target(target: &[u8]) -> (&[u8], &[u8]) {
    let end = target.iter().position(|byte| matches!(byte, b'?' | b'#'));
    target.split_at(end.unwrap_or(target.len()))
}

/// Returns the normal form of a path: escapes are as RFC 3986 prefers them, dot segments are
/// resolved, and slashes are merged. `%2F` stays escaped, because it is data and not a separator.
pub fn normalise_path(path: &[u8]) -> Cow<'_, [u8]> {
    let tidy = path.starts_with(b"/")
        && path.iter().all(|&byte| byte != b'%' && byte.is_ascii_graphic())
        && !path.windows(2).any(|pair| matches!(pair, b"//" | b"/."));
    if tidy {
        return Cow::Borrowed(path);
    }
    let mut normal = Vec::with_capacity(path.len() + 1);
    let mut ends_in_slash = true;
    for segment in normalise_escapes(path).split(|&byte| byte == b'/') {
        ends_in_slash = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            normal.truncate(normal.iter().rposition(|&byte| byte == b'/').unwrap_or(0));
        } else if !ends_in_slash {
            normal.push(b'/');
            normal.extend_from_slice(segment);
        }
    }
    if ends_in_slash {
        normal.push(b'/');
    }
    Cow::Owned(normal)
}

fn normalise_escapes(mut rest: &[u8]) -> Vec<u8> {
    const HEX: &[u8; 16] = b"0123456789ABCDEF";
    let mut normal = Vec::with_capacity(rest.len());
    while let [first, tail @ ..] = rest {
        let (byte, plain, tail) = match unescape(rest) {
            Some((byte, tail)) => {
                (byte, byte.is_ascii_alphanumeric() || b"-._~".contains(&byte), tail)
            }
            // A stray `%` is escaped, or it could form a new escape with what is decoded next.
            None => (*first, first.is_ascii_graphic() && *first != b'%', tail),
        };
        if plain {
            normal.push(byte);
        } else {
            normal.extend([b'%', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
        }
        rest = tail;
    }
    normal
}

fn unescape(text: &[u8]) -> Option<(u8, &[u8])> {
    let [b'%', high, low, rest @ ..] = text else {
        return None;
    };
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    Some(((digit(high)? * 16 + digit(low)?) as u8, rest))
}

/// Returns whether `path` starts with `prefix`. Unless the prefix has a final `*`, it must end where
/// a segment does.
pub(crate) fn is_under(path: &[u8], prefix: &str) -> bool {
    match prefix.as_bytes() {
        [start @ .., b'*'] => path.starts_with(start),
        whole => matches!(path.strip_prefix(whole), Some([] | [b'/', ..])),
    }
}

/// Returns the characters that a path must start with to be under the prefix.
pub(crate) fn start_of(prefix: &str) -> &str {
    prefix.strip_suffix('*').unwrap_or(prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_path_becomes_one() {
        for (path, normal) in [
            ("", "/"),
            ("/a/b/", "/a/b/"),
            ("//a///b", "/a/b"),
            ("/a/./b/../c", "/a/c"),
            ("/a/b/..", "/a/"),
            ("/../../a", "/a"),
            ("/a/%2e%2E/b", "/b"),
            ("/%61pi/.well-known", "/api/.well-known"),
            ("/a%2fb", "/a%2Fb"),
            ("/é x", "/%C3%A9%20x"),
            ("/%%32e%%32e/a", "/%252e%252e/a"),
        ] {
            assert_eq!(normalise_path(path.as_bytes()), normal.as_bytes(), "{path}");
            assert_eq!(normalise_path(normal.as_bytes()), normal.as_bytes());
        }
    }
}
