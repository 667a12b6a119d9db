//! What defines one app: its keys in KV, the expose tag, and the keys in its tags.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Options;
use super::tags::Tagged;
use crate::routes::Origin;
use crate::rules::{self, Finding, Keys, Reading, folded};

#[derive(Clone, Default, PartialEq)]
pub(super) struct Definition {
    /// The app's keys in KV.
    pub(super) keys: Arc<Keys>,
    /// Whether the service has the expose tag.
    pub(super) exposed: bool,
    pub(super) tagged: Option<Arc<Tagged>>,
}

impl Definition {
    pub(super) fn origin(&self) -> Origin {
        if self.keys.is_empty() { Origin::Tag } else { Origin::Keys }
    }

    /// Reads the app's keys, and those from its tags that KV does not have.
    pub(super) fn read(&self, name: &str, options: &Options, earlier: &mut Reading) -> Reading {
        let Some(tagged) = &self.tagged else {
            return rules::read_again(&options.prefix, name, &self.keys, self.exposed, earlier);
        };
        // An empty value is no value, and hides no tag.
        let has_value = |(_, value): &(&String, &Vec<u8>)| !value.trim_ascii().is_empty();
        let in_kv =
            BTreeSet::from_iter(self.keys.iter().filter(has_value).map(|(key, _)| folded(key)));
        let mut from_tags = Keys::clone(&tagged.keys);
        from_tags.retain(|key, _| !in_kv.contains(&folded(key)));
        let keys = Keys::clone(&self.keys).into_iter().chain(from_tags.clone()).collect();
        let needs_catch_all = !options.route_tags.is_route(name);
        let mut reading = rules::read_again(&options.prefix, name, &keys, needs_catch_all, earlier);
        reading.rules.exposed = self.exposed;
        let folder = format!("{}{name}/", options.prefix);
        for finding in reading.rejected.iter_mut().chain(&mut reading.warnings) {
            if let Some(key) =
                finding.key.strip_prefix(&folder).filter(|it| from_tags.contains_key(*it))
            {
                *finding = Finding::of_tag(key, std::mem::take(&mut finding.cause));
            }
        }
        reading.rejected.extend_from_slice(&tagged.rejected);
        reading.warnings.extend_from_slice(&tagged.warnings);
        reading
    }
}
