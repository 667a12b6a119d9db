//! Warnings about healthy instances that no key gives traffic to.

use super::table::Table;
use crate::routes::{Backend, meta_version};
use crate::rules::{Finding, VersionKey, Weight};

const INSTANCES_NAMED: usize = 3;
const VERSIONS_LISTED: usize = 10;

/// Returns the warnings for one app. `folder` is the folder of the app's keys.
pub(super) fn find(Table { rules, assignment }: &Table, folder: &str) -> Vec<Finding> {
    let finding = |key: &str, why: &str, backends: &[Backend]| {
        let cause = format!("healthy instances get no traffic, as {why}: {}", names(backends));
        (!backends.is_empty()).then(|| Finding { key: format!("{folder}{key}"), cause })
    };
    let unassigned = &assignment.healthy_unassigned.serving;
    let unassigned = finding("versions/", "they belong to no version that has a key", unassigned);

    // If a version has the group `default`, the others need no weight of 0 to mark them as idle.
    let has_default = rules.versions.values().any(|version| version.default);
    let versions = rules.versions.iter().zip(assignment.versions.values());
    let weightless = versions.filter(|((_, version), _)| {
        !(has_default || version.disabled || version.takes_chosen_requests())
            && version.weight.is_none()
            && rules.weight_of(version) == Weight::ZERO
    });
    let why = "their version has no weight; write 0 if that is meant";
    let weightless = weightless.filter_map(|((id, _), backends)| {
        finding(&VersionKey::Weight.of(id), why, &backends.serving)
    });
    unassigned.into_iter().chain(weightless.take(VERSIONS_LISTED)).collect()
}

/// Names the backends, as in `"web-1" on node "a" (version "v1") and 2 more`.
fn names(backends: &[Backend]) -> String {
    let name = |Backend { instance, .. }: &Backend| {
        let version = meta_version(instance).map(|id| format!(" (version {id:?})"));
        format!("{:?} on node {:?}{}", instance.id, instance.node, version.unwrap_or_default())
    };
    let named = Vec::from_iter(backends.iter().take(INSTANCES_NAMED).map(name)).join(", ");
    match backends.len().saturating_sub(INSTANCES_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
