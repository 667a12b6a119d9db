//! Applies a change of a few instances' health, without assigning all of an app's instances again.

use std::sync::Arc;

use serin_consul::Instance;

use super::assignment::{self, Assignment};
use super::{Context, Registered};
use crate::routes::Exclusion;
use crate::rules::Rules;

/// Each change copies its version's lists, so more than this are quicker to assign afresh.
const MAX_CHANGES: usize = 4;

/// Returns the instances of `new` that differ from `old`, if they are few and differ only in health.
/// A client sorts its instances as `old` is sorted, so they are compared by position.
pub(super) fn changes(old: &[Arc<Instance>], new: &[Registered]) -> Option<Vec<Arc<Instance>>> {
    let pairs = old.iter().zip(new.iter().map(|it| &it.instance));
    let changed = Vec::from_iter(pairs.filter(|(old, new)| old != new).take(MAX_CHANGES + 1));
    let are_of_health = changed.iter().all(|(old, new)| old.differs_only_in_health(new));
    (old.len() == new.len() && changed.len() <= MAX_CHANGES && are_of_health)
        .then(|| changed.into_iter().map(|(_, new)| new.clone()).collect())
}

/// Returns `None` if an instance belongs to no version. No instance may have a host name.
pub(super) fn apply(
    mut assignment: Assignment,
    changed: &[Arc<Instance>],
    rules: &Rules,
    Context { network, options, .. }: &Context,
) -> Option<Assignment> {
    let port = assignment::forced_port(rules, options);
    for instance in changed {
        let id = assignment::version_of(instance, rules)?;
        let admitted = match assignment::lacks_tag(instance, id, rules, options) {
            true => Err(Exclusion::Untagged),
            false => {
                assignment::admit(instance, port.as_ref(), network, &network.lost_nodes, options)
            }
        };
        Arc::make_mut(assignment.versions.get_mut(id)?).replace(instance, admitted)?;
    }
    Some(assignment)
}
