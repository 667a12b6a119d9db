//! Reads and writes the fields of an encoded plan. A field is one byte for its tag, four for its
//! length (little-endian), and its value.

/// Appends a field, whose value `write` appends.
pub(super) fn put_with(bytes: &mut Vec<u8>, tag: u8, write: impl FnOnce(&mut Vec<u8>)) {
    bytes.extend([tag, 0, 0, 0, 0]);
    let start = bytes.len();
    write(bytes);
    let length = (bytes.len() - start) as u32;
    bytes[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

pub(super) fn put(bytes: &mut Vec<u8>, tag: u8, parts: &[&[u8]]) {
    put_with(bytes, tag, |bytes| parts.iter().for_each(|part| bytes.extend_from_slice(part)));
}

/// Reads a whole field from the start of `rest`, and leaves what follows it.
pub(super) fn take<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let (&[tag, a, b, c, d], after_length) = rest.split_first_chunk()?;
    let (value, after) = after_length.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)?;
    *rest = after;
    Some((tag, value))
}

pub(super) fn all(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> + Clone {
    std::iter::from_fn(move || take(&mut bytes))
}
