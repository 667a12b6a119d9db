//! A copy of a tree's wanted keys, as they were at one index. This has no I/O and no clock.

use std::ops::Range;
use std::sync::Arc;

use crate::records::KvEntry;

/// Returns whether a whole key, or a folder that ends in a slash, is wanted.
pub(super) type Filter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

pub(super) struct Mirror {
    pub(super) prefix: String,
    pub(super) index: u64,
    filter: Option<Filter>,
    keys: Vec<KvEntry>,
    /// The names that Consul would list for `keys`, each with the prefix.
    names: Vec<String>,
}

impl Mirror {
    /// `keys` are sorted, and all wanted.
    pub(super) fn new(
        prefix: String,
        filter: Option<Filter>,
        keys: Vec<KvEntry>,
        index: u64,
    ) -> Self {
        let name = |key: &str| {
            let slash = key.get(prefix.len()..).and_then(|rest| rest.find('/'));
            key[..slash.map_or(key.len(), |at| prefix.len() + at + 1)].to_owned()
        };
        let mut names = Vec::from_iter(keys.iter().map(|entry| name(&entry.key)));
        names.dedup();
        names.shrink_to_fit();
        Self { prefix, index, filter, keys, names }
    }

    pub(super) fn keys(&self) -> &[KvEntry] {
        &self.keys
    }

    pub(super) fn wants_all(&self) -> bool {
        self.filter.is_none()
    }

    fn wants(&self, key: &str) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter(key))
    }

    /// Returns whether a sorted listing of the tree has exactly the mirror's wanted names.
    pub(super) fn has_names(&self, listed: &[String]) -> bool {
        listed.iter().filter(|name| self.wants(name)).eq(&self.names)
    }

    pub(super) fn keys_under(&self, prefix: &str) -> &[KvEntry] {
        &self.keys[under(&self.keys, |entry| &entry.key, prefix)]
    }

    /// Returns longer prefixes that together cover the folders under `prefix`. For example, `a` is
    /// split into `api/` and `auth-`, if it has `api/`, `auth-a/` and `auth-b/`.
    pub(super) fn split(&self, prefix: &str) -> Vec<String> {
        let is_folder = |name: &&str| name.len() > self.prefix.len() && name.ends_with('/');
        let names = self.names[under(&self.names, |name| name, prefix)].iter().map(String::as_str);
        let folders = Vec::from_iter(names.filter(is_folder));
        let shared = common_start(&folders).len();
        let next = |name: &&str| name[shared..].chars().next();
        let groups = folders.chunk_by(|one, other| next(one) == next(other));
        groups.map(|group| common_start(group).to_owned()).collect()
    }

    /// Replaces the keys under `prefix`, and returns whether a wanted one has changed.
    pub(super) fn replace(&mut self, prefix: &str, mut keys: Vec<KvEntry>) -> bool {
        keys.retain(|entry| self.wants(&entry.key));
        let range = under(&self.keys, |entry| &entry.key, prefix);
        let has_changed = self.keys[range.clone()] != keys;
        self.keys.splice(range, keys);
        has_changed
    }
}

/// Returns the positions of the sorted items whose names start with `prefix`.
fn under<T>(items: &[T], name: impl Fn(&T) -> &String, prefix: &str) -> Range<usize> {
    let start = items.partition_point(|item| name(item).as_str() < prefix);
    start..start + items[start..].partition_point(|item| name(item).starts_with(prefix))
}

fn common_start<'n>(sorted: &[&'n str]) -> &'n str {
    let (Some(first), Some(last)) = (sorted.first(), sorted.last()) else { return "" };
    let alike = first.chars().zip(last.chars()).take_while(|(one, other)| one == other);
    &first[..alike.map(|(one, _)| one.len_utf8()).sum()]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(keys: &[&str]) -> Vec<KvEntry> {
        keys.iter()
            .map(|&key| KvEntry { key: key.into(), value: Vec::new(), modify_index: 1 })
            .collect()
    }

    #[test]
    fn splitting_ends_at_single_folders_and_leaves_out_loose_keys() {
        let keys = [
            "p/",
            "p/api/x",
            "p/auth-a/x",
            "p/auth-a/y/z",
            "p/auth-b/x",
            "p/note",
            "p/è/x",
            "p/é/x",
        ];
        let mirror = Mirror::new("p/".into(), None, entries(&keys), 1);
        assert_eq!(mirror.split("p/"), ["p/a", "p/è/", "p/é/"]);
        assert_eq!(mirror.split("p/a"), ["p/api/", "p/auth-"]);
        assert_eq!(mirror.split("p/auth-"), ["p/auth-a/", "p/auth-b/"]);
        assert_eq!(mirror.split("p/api/"), ["p/api/"]);
        let names = ["p/", "p/api/", "p/auth-a/", "p/auth-b/", "p/note", "p/è/", "p/é/"];
        assert!(mirror.has_names(&names.map(str::to_owned)));
        assert!(!mirror.has_names(&names.map(str::to_owned)[1..]));
    }

    #[test]
    fn only_wanted_keys_are_kept_or_count_as_a_change() {
        let filter: Filter = Arc::new(|key| !key.starts_with("p/ab/"));
        let mut mirror = Mirror::new("p/".into(), Some(filter), entries(&["p/a/x", "p/b/x"]), 1);
        assert!(!mirror.replace("p/a", entries(&["p/a/x", "p/ab/x"])));
        assert!(mirror.replace("p/a", entries(&["p/a/y", "p/a/z", "p/ab/x"])));
        assert_eq!(mirror.keys(), entries(&["p/a/y", "p/a/z", "p/b/x"]));
    }
}
