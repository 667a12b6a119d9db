//! Reads `serin.KEY=VALUE` tags, and settles which value holds where instances disagree.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::compile::Registered;
use crate::rules::{self, Finding, Keys};

const PREFIX: &str = "serin.";
const MAX_WARNINGS: usize = 20;

/// Returns the key and the value of a tag.
pub(super) fn key_in(tag: &str) -> Option<(&str, &str)> {
    let (start, rest) = tag.trim_start().split_at_checked(PREFIX.len())?;
    let (key, value) = rest.split_once('=').filter(|_| start.eq_ignore_ascii_case(PREFIX))?;
    Some((key.trim(), value.trim())).filter(|(key, _)| !key.is_empty() && !rules::is_internal(key))
}

/// Counts the instances that say each thing.
pub(super) struct Votes<T>(BTreeMap<T, (usize, Reverse<u64>)>);

impl<T> Default for Votes<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord> Votes<T> {
    pub(super) fn add(&mut self, value: T, by: &Registered) {
        let (count, oldest) = self.0.entry(value).or_insert((0, Reverse(u64::MAX)));
        (*count, *oldest) = (*count + 1, Reverse(by.create_index).max(*oldest));
    }

    /// Returns what most instances say. The oldest instance decides a tie, so that a lone canary
    /// changes nothing for everybody.
    pub(super) fn winner(&self) -> Option<&T> {
        self.0.iter().max_by_key(|(_, votes)| **votes).map(|(value, _)| value)
    }
}

/// Returns the keys, and a warning for each on which instances disagree. An instance without a key
/// has no say in it.
pub(super) fn keys<'a>(instances: impl Iterator<Item = &'a Registered>) -> (Keys, Vec<Finding>) {
    let mut all = BTreeMap::<_, (&str, Votes<&str>)>::new();
    for registered in instances {
        for (key, value) in registered.instance.tags.iter().filter_map(|tag| key_in(tag)) {
            let (_, votes) = all.entry(rules::folded(key)).or_insert((key, Votes::default()));
            votes.add(value, registered);
        }
    }
    let (mut keys, mut warnings) = (Keys::new(), Vec::new());
    for (key, votes) in all.into_values() {
        let Some(&winner) = votes.winner() else { continue };
        keys.insert(key.to_owned(), winner.into());
        if let Some(other) =
            votes.0.keys().find(|it| **it != winner && warnings.len() < MAX_WARNINGS)
        {
            let [winner, other] = [winner, other].map(|it| rules::shown_value(key, it.as_bytes()));
            let cause = format!("instances disagree: {winner:?} is used, and not {other:?}");
            warnings.push(Finding::of_tag(key, cause));
        }
    }
    (keys, warnings)
}

impl Finding {
    pub(in crate::compile) fn of_tag(key: &str, cause: String) -> Self {
        Self { key: format!("tag {PREFIX}{key:.200}"), cause }
    }
}
