//! The difference between two states of an app.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AppChange, VersionChange};
use crate::{App, Endpoint, Version};

impl AppChange {
    /// What turns `old` into `new`, if they differ. `None` stands for an app that does not exist.
    pub fn between(name: &str, old: Option<&App>, new: Option<&App>) -> Option<Self> {
        let mut change = Self { name: name.to_owned(), ..Self::default() };
        let Some(new) = new else {
            return old.map(|_| Self { removed: true, ..change });
        };
        if old.is_none_or(|old| old.settings != new.settings) {
            change.settings = Some(new.settings.clone());
        }
        for id in old.iter().flat_map(|old| old.versions.keys()) {
            if !new.versions.contains_key(id) {
                let id = id.clone();
                change.versions.push(VersionChange { id, removed: true, ..Default::default() });
            }
        }
        for (id, version) in &new.versions {
            let before = old.and_then(|old| old.versions.get(id));
            if before != Some(version) {
                change.versions.push(version_change(id, before, version));
            }
        }
        (change.settings.is_some() || !change.versions.is_empty()).then_some(change)
    }
}

fn version_change(id: &str, old: Option<&Version>, new: &Version) -> VersionChange {
    let nothing = Version::default();
    let old = old.unwrap_or(&nothing);
    let mut change = VersionChange {
        id: id.to_owned(),
        share: (old.share != new.share).then_some(new.share),
        groups: (old.groups != new.groups).then(|| (*new.groups).clone()),
        ..VersionChange::default()
    };
    let mut before = old.endpoints.iter().peekable();
    for endpoint in new.endpoints.iter() {
        while let Some(gone) = before.next_if(|old| old.address < endpoint.address) {
            change.dropped.push(gone.address.clone());
        }
        if before.next_if(|old| old.address == endpoint.address) != Some(endpoint) {
            change.endpoints.push(endpoint.clone());
        }
    }
    change.dropped.extend(before.map(|gone| gone.address.clone()));
    change
}

/// Applies the endpoint part of a [`VersionChange`], sharing the endpoints that stay.
pub(crate) fn patch_endpoints(
    old: &[Arc<Endpoint>],
    dropped: Vec<String>,
    added: Vec<Endpoint>,
) -> Vec<Arc<Endpoint>> {
    let mut edits: BTreeMap<_, _> = dropped.into_iter().map(|address| (address, None)).collect();
    edits.extend(added.into_iter().map(|new| (new.address.clone(), Some(Arc::new(new)))));

    let mut patched = Vec::with_capacity(old.len() + edits.len());
    let mut rest = old;
    for (address, replacement) in edits {
        let (before, after) = rest.split_at(rest.partition_point(|old| old.address < address));
        patched.extend_from_slice(before);
        patched.extend(replacement);
        rest = match after {
            [first, after @ ..] if first.address == address => after,
            after => after,
        };
    }
    patched.extend_from_slice(rest);
    patched
}
