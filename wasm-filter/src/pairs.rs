//! Reads an encoded header map without copying it.

/// Returns the names and values of a map. The map holds the number of pairs, the two sizes of each
/// pair, and then each text followed by NUL. A truncated map yields only its whole pairs.
pub(crate) fn pairs(map: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let number = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes) as usize;
    let parts = map
        .split_first_chunk()
        .and_then(|(count, rest)| rest.split_at_checked(number(count).checked_mul(8)?));
    let (sizes, mut texts) = parts.unwrap_or_default();
    let mut take = move |size| {
        let (text, rest) = texts.split_at_checked(number(size))?;
        texts = rest.get(1..)?;
        Some(text)
    };
    let sizes = sizes.as_chunks().0.as_chunks().0.iter();
    sizes.map_while(move |[name, value]| Some((take(name)?, take(value)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_gives_its_whole_pairs_wherever_it_is_cut() {
        let map = b"\x02\0\0\0\x01\0\0\0\x01\0\0\0\x02\0\0\0\0\0\0\0a\0\xff\0:b\0\0";
        let all: [(&[u8], &[u8]); 2] = [(b"a", b"\xff"), (b":b", b"")];
        for end in 0..=map.len() {
            let whole = [24, 28].iter().filter(|needed| end >= **needed).count();
            assert_eq!(Vec::from_iter(pairs(&map[..end])), all[..whole], "{end}");
        }
        assert_eq!(pairs(&[0xff; 64]).count(), 0);
    }
}
