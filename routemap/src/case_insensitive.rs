//! This hash map ignores the ASCII case of its keys, and copies nothing for a look-up.

use hashbrown::HashTable;

pub(crate) struct CaseInsensitiveMap<V>(HashTable<(Box<[u8]>, V)>);

impl<V> Default for CaseInsensitiveMap<V> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

impl<V> CaseInsensitiveMap<V> {
    pub(crate) fn get(&self, key: &[u8]) -> Option<&V> {
        if self.0.is_empty() {
            return None;
        }
        self.0.find(hash(key), |(known, _)| known.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    pub(crate) fn get_or_insert(&mut self, key: &[u8], value: V) -> &mut V {
        let entry = self.0.entry(
            hash(key),
            |(known, _)| known.eq_ignore_ascii_case(key),
            |(known, _)| hash(known),
        );
        &mut entry.or_insert_with(|| (key.into(), value)).into_mut().1
    }
}

/// Clients choose what is looked up but not what is stored, so a secret seed would add nothing.
fn hash(key: &[u8]) -> u64 {
    key.chunks(8).fold(key.len() as u64, |state, chunk| {
        let word = chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        // The two cases of a letter differ only in bit 5.
        crate::hash::mix(state ^ (word | 0x2020_2020_2020_2020))
    })
}
