//! Finds instances for an app's last working rules when its wanted rules cannot serve.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Context;
use super::assignment;
use super::instances::InstanceSet;
use super::table::Table;
use crate::routes::{Backend, identity, meta_version};
use crate::rules::Rules;

/// How long after it stops serving an instance may still be held. Checks that fail for the same
/// cause fail at different times, because each has its own interval.
const JUST_BEFORE: Duration = Duration::from_secs(30);

/// How long a deregistered instance may be held. The limit exists because its address may be
/// reused.
const DEREGISTERED_FOR: Duration = Duration::from_secs(60);

/// What a hold relies on, ordered from the safest to the riskiest.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    /// The hold uses earlier rules, with the instances that Consul lists for them.
    Rules,
    /// The hold also uses healthy instances that have moved to another version.
    Relabelled,
    /// The hold uses healthy instances, but fewer than `minHealthy`.
    TooFew,
    /// The hold also uses instances that are failing or deregistered.
    Failing { since: SystemTime },
}

/// An instance that was serving, with the version that it served as.
pub(super) struct Former {
    pub(super) version: String,
    pub(super) backend: Backend,
}

/// The state that served an app before the change.
pub(super) struct Past<'a> {
    pub(super) table: &'a Table,
    pub(super) dropped: &'a [Former],
    /// The cause of the current hold, if the app was already held.
    pub(super) cause: Option<Cause>,
}

impl Past<'_> {
    /// Returns the table to hold and the cause. Returns `None` if nothing is left to hold, or if an
    /// operator disabled or withdrew what was serving.
    pub(super) fn hold(
        &self,
        rules: Arc<Rules>,
        instance_set: &InstanceSet,
        context: &Context,
    ) -> Option<(Table, Cause)> {
        if !self.table.serves_at_all() {
            return None;
        }
        let fresh = instance_set.table(rules, context)?;
        if fresh.serves() {
            return Some((fresh, Cause::Rules));
        }
        let formers = self.formers(&fresh.rules, instance_set, context)?;
        let healthy = fresh.with(successors(&formers, &fresh).into_iter());
        if healthy.serves() {
            return Some((healthy, Cause::Relabelled));
        }

        let since = match self.cause {
            Some(Cause::Failing { since }) => since,
            _ => context.now,
        };
        // The timeout must not cause an outage, so it applies only while Consul is readable.
        let timed_out = context.hold_ends(since).is_some_and(|end| end <= context.now)
            && !instance_set.is_unreadable();
        let admitted =
            BTreeSet::from_iter(healthy.backends().map(|(_, it)| identity(&it.instance)));
        let failing = Vec::from_iter(formers.iter().filter(|Former { backend, .. }| {
            !admitted.contains(&identity(&backend.instance))
                && !is_expired(backend, context.now)
                && (!timed_out || is_healthy(backend, context))
        }));
        let cause = if failing.is_empty() { Cause::TooFew } else { Cause::Failing { since } };
        let table = healthy.with(failing.into_iter().map(|it| (&it.version, &it.backend)));
        Some((table.with_minimum_waived(self.table), cause)).filter(|(table, _)| table.serves())
    }

    /// Returns the current and recent backends as Consul now lists them, without the disabled and
    /// withdrawn ones. Returns `None` if all that were serving are disabled or withdrawn.
    fn formers(
        &self,
        rules: &Rules,
        instance_set: &InstanceSet,
        context: &Context,
    ) -> Option<Vec<Former>> {
        let listing = instance_set.listing(assignment::forced_port(rules, context.options));
        let update = |(version, backend): (&String, &Backend)| {
            let backend = match listing.find(backend) {
                Some(listed) if assignment::is_withdrawn(listed, rules, context.options) => {
                    return None;
                }
                Some(listed) => {
                    Backend { instance: listed.clone(), missed_since: None, ..backend.clone() }
                }
                None => Backend {
                    missed_since: backend.missed_since.or(Some(context.now)),
                    ..backend.clone()
                },
            };
            (!assignment::evades_disabled(&backend.instance, version, rules))
                .then(|| Former { version: version.clone(), backend })
        };
        let mut formers = Vec::from_iter(self.table.backends().filter_map(update));
        let was_serving =
            |it: &Former| takes_traffic(&it.version, rules) && self.table.has_enough(&it.version);
        if !formers.iter().any(was_serving) {
            return None;
        }
        let lately = self.dropped.iter().rev().filter(|former| former.is_recent(context.now));
        formers.extend(lately.filter_map(|it| update((&it.version, &it.backend))));
        Some(formers)
    }
}

/// Pairs each version whose healthy instances have moved to another version with all the healthy
/// instances of that other version.
fn successors<'a>(formers: &'a [Former], fresh: &'a Table) -> Vec<(&'a String, &'a Backend)> {
    let unassigned = &fresh.assignment.healthy_unassigned;
    let (mut successors, mut by_version, mut by_meta) =
        (Vec::new(), BTreeMap::new(), BTreeSet::new());
    for Former { version, backend } in
        formers.iter().filter(|it| takes_traffic(&it.version, &fresh.rules))
    {
        let instance = &*backend.instance;
        match assignment::version_of(instance, &fresh.rules) {
            Some(id) if id != version => {
                let backends = &fresh.assignment.versions[id];
                if backends.has(instance) {
                    by_version.insert((version, id), &backends.serving);
                }
            }
            Some(_) => {}
            // A version with no keys is known only by the meta that its instances share.
            None => match (unassigned.get(instance), meta_version(instance)) {
                (Some(_), Some(label)) => _ = by_meta.insert((version, label)),
                (Some(alone), None) => successors.push((version, alone)),
                (None, _) => {}
            },
        }
    }
    for ((version, _), backends) in by_version {
        successors.extend(backends.iter().map(|backend| (version, backend)));
    }
    for (version, label) in by_meta {
        let alike =
            unassigned.serving.iter().filter(|it| meta_version(&it.instance) == Some(label));
        successors.extend(alike.map(|backend| (version, backend)));
    }
    successors
}

fn takes_traffic(version: &str, rules: &Rules) -> bool {
    rules.versions.get(version).is_some_and(|version| rules.gives_traffic_to(version))
}

impl Former {
    pub(super) fn is_recent(&self, now: SystemTime) -> bool {
        self.backend.missed_since.is_none_or(|since| now <= since + JUST_BEFORE)
    }
}

/// Whether Consul lists the instance with checks that let it serve.
pub(super) fn is_healthy(backend: &Backend, context: &Context) -> bool {
    backend.missed_since.is_none() && context.options.admits(backend.instance.health)
}

/// Returns when a deregistered instance must stop getting traffic.
pub(super) fn expiry(backend: &Backend) -> Option<SystemTime> {
    Some(backend.missed_since? + DEREGISTERED_FOR)
}

pub(super) fn is_expired(backend: &Backend, now: SystemTime) -> bool {
    expiry(backend).is_some_and(|expiry| expiry <= now)
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rules => "its new rules give the traffic to no version that is up",
            Self::Relabelled => "its instances now belong to a version that has no traffic",
            Self::TooFew => "it has fewer healthy instances than minHealthy",
            Self::Failing { .. } => "its last instances have failed or vanished",
        })
    }
}
