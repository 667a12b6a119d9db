//! Chooses the table that serves an app after each change.
//!
//! An app has one table, which holds the only rules that it remembers. After each change, the app
//! uses the first of these that can serve the requests which no group claims:
//!
//! 1. The wanted rules. They come from the keys, or from the table while a key is bad.
//! 2. While a key is bad, the table's rules with the keys' weights and `disabled` values.
//! 3. The wanted rules, with the traffic on their fallback versions.
//! 4. The table's rules with the instances that [`hold`] finds.
//!
//! If none can, the app is unserved, and there is nothing to hold until it has been live again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use super::Context;
use super::hold::{self, Cause, Former};
use super::instances::InstanceSet;
use super::table::Table;
use crate::routes::{Backend, Hold, HoldKind, identity};
use crate::rules::{Reading, Rules};

pub(super) struct Serving {
    pub(super) table: Table,
    phase: Phase,
    /// Whether the table's rules derive from keys that were all valid.
    has_good_rules: bool,
    /// The instances that recently stopped serving, oldest first.
    dropped: Vec<Former>,
    /// Since when the table has been one of fallback versions.
    pub(super) fallback_since: Option<SystemTime>,
}

enum Phase {
    /// The table and any hold come from an earlier run, and Consul has yet to list the instances.
    Restored(Option<Hold>),
    Live,
    Held {
        since: SystemTime,
        cause: Cause,
    },
    Unserved,
}

/// What an app's keys ask for.
pub(super) struct Wanted<'a> {
    pub(super) rules: Arc<Rules>,
    pub(super) reading: &'a Reading,
    /// Whether a key is bad, or another app owns one of the requested hosts.
    pub(super) is_rejected: bool,
    pub(super) uses_fallback: bool,
}

impl Serving {
    pub(super) fn restored(table: Table, hold: Option<Hold>) -> Self {
        Self {
            table,
            phase: Phase::Restored(hold),
            has_good_rules: true,
            dropped: Vec::new(),
            fallback_since: None,
        }
    }

    /// Returns the state after a change. `wanted` is the table for the wanted rules.
    pub(super) fn after(
        before: Option<Self>,
        wanted: Table,
        keys: &Wanted,
        instance_set: &InstanceSet,
        context: &Context,
    ) -> Self {
        let has_good_rules =
            !keys.is_rejected || before.as_ref().is_some_and(|it| it.has_good_rules);
        let live = keys.serving_table(wanted.clone(), |rules| instance_set.table(rules, context));
        match (live, before) {
            (Some(table), before) => {
                let since = before.as_ref().and_then(|it| it.fallback_since).unwrap_or(context.now);
                let dropped = before.map(|it| it.dropped_for(&table, context.now));
                Self {
                    fallback_since: table.is_by_fallback().then_some(since),
                    table,
                    phase: Phase::Live,
                    has_good_rules,
                    dropped: dropped.unwrap_or_default(),
                }
            }
            (None, before) => {
                before.and_then(|it| it.held(keys, instance_set, context)).unwrap_or(Self {
                    table: wanted,
                    phase: Phase::Unserved,
                    has_good_rules,
                    dropped: Vec::new(),
                    fallback_since: None,
                })
            }
        }
    }

    /// Keeps serving an earlier run's instances. That run's rules stay too, unless only the newer
    /// rules can serve.
    pub(super) fn stand_in(&mut self, keys: &Wanted, now: SystemTime) {
        let left = self.table.keeping(|backend| !hold::is_expired(backend, now));
        let kept = left.under(self.kept_rules(keys)).with_minimum_waived(&self.table);
        let same_port = keys.rules.upstream_port == kept.rules.upstream_port;
        let newer =
            || keys.serving_table(left.under(keys.rules.clone()), |it| Some(left.under(it)));
        self.table = (!kept.serves() && same_port).then(newer).flatten().unwrap_or(kept);
        self.fallback_since =
            self.table.is_by_fallback().then(|| self.fallback_since.unwrap_or(now));
    }

    fn held(self, keys: &Wanted, instance_set: &InstanceSet, context: &Context) -> Option<Self> {
        let (since, earlier_cause) = match &self.phase {
            _ if context.options.hold_timeout.is_zero() => return None,
            Phase::Unserved => return None,
            Phase::Held { since, cause } => (*since, Some(*cause)),
            Phase::Restored(Some(hold)) => (hold.since, None),
            Phase::Restored(None) | Phase::Live => (context.now, None),
        };
        let past = hold::Past { table: &self.table, dropped: &self.dropped, cause: earlier_cause };
        let (table, cause) = past.hold(self.kept_rules(keys), instance_set, context)?;
        let Self { has_good_rules, fallback_since, .. } = self;
        let dropped = match cause {
            Cause::Rules | Cause::Relabelled => self.dropped_for(&table, context.now),
            // The table already includes every dropped instance that may return.
            Cause::TooFew | Cause::Failing { .. } => Vec::new(),
        };
        Some(Self {
            table,
            phase: Phase::Held { since, cause },
            has_good_rules,
            dropped,
            fallback_since,
        })
    }

    /// Returns the table's rules with the `disabled` values of the current keys.
    fn kept_rules(&self, keys: &Wanted) -> Arc<Rules> {
        let mut rules = Rules::clone(&self.table.rules);
        if !keys.is_rejected {
            rules.enable_as(keys.reading);
        }
        rules.disable_as(&keys.reading.rules);
        Arc::new(rules)
    }

    /// Returns the list of recently dropped instances for when `next` replaces the table.
    fn dropped_for(self, next: &Table, now: SystemTime) -> Vec<Former> {
        // An earlier run's instances may have gone long ago.
        if self.is_restored() {
            return Vec::new();
        }
        let mut dropped = self.dropped;
        dropped.retain(|former| former.is_recent(now));
        for (id, old) in &self.table.assignment.versions {
            let new = next.assignment.versions.get(id).filter(|new| !Arc::ptr_eq(old, new));
            let Some(new) = new else { continue };
            for backend in old.missing_from(new) {
                let backend =
                    Backend { missed_since: backend.missed_since.or(Some(now)), ..backend.clone() };
                dropped.push(Former { version: id.clone(), backend });
            }
        }
        if !dropped.is_empty() {
            // A drained instance is often deregistered next, which would hide that it was drained.
            let drained = BTreeSet::from_iter(next.withdrawn().map(identity));
            dropped.retain(|former| !drained.contains(&identity(&former.backend.instance)));
        }
        dropped
    }

    /// Ends any hold, so that the next table applies even if it cannot serve.
    pub(super) fn release(&mut self) {
        (self.phase, self.dropped) = (Phase::Unserved, Vec::new());
    }

    pub(super) fn is_unserved(&self) -> bool {
        matches!(self.phase, Phase::Unserved)
    }

    pub(super) fn is_restored(&self) -> bool {
        matches!(self.phase, Phase::Restored(_))
    }

    /// Returns the rules to keep while a key is bad.
    pub(super) fn last_good_rules(&self) -> Option<&Rules> {
        self.has_good_rules.then_some(&self.table.rules)
    }

    pub(super) fn hold(&self) -> Option<Hold> {
        match &self.phase {
            Phase::Restored(hold) => hold.clone(),
            Phase::Held { since, cause } => {
                Some(Hold { kind: HoldKind::Collapse, cause: cause.to_string(), since: *since })
            }
            Phase::Live | Phase::Unserved => None,
        }
    }

    /// Returns the backends that get traffic though they are failing or deregistered.
    pub(super) fn doubtful_backends(&self, context: &Context) -> impl Iterator<Item = &Backend> {
        let is_failing = matches!(self.phase, Phase::Held { cause: Cause::Failing { .. }, .. });
        let backends = is_failing.then(|| self.table.backends()).into_iter().flatten();
        backends.map(|(_, backend)| backend).filter(|backend| !hold::is_healthy(backend, context))
    }

    /// Returns when the state may next change without an update from Consul.
    pub(super) fn deadline(&self, context: &Context) -> Option<SystemTime> {
        let timer = match self.phase {
            Phase::Held { cause: Cause::Failing { since }, .. } => context.hold_ends(since),
            Phase::Restored(_) => None,
            Phase::Held { .. } | Phase::Live | Phase::Unserved => return None,
        };
        let expiries = self.table.backends().filter_map(|(_, backend)| hold::expiry(backend));
        expiries.chain(timer).filter(|time| *time > context.now).min()
    }
}

impl Wanted<'_> {
    /// Returns `wanted` if it serves. Otherwise, if a key is rejected, this tries the keys' valid
    /// weights, because a rollback must work even while another key is bad. The fallback comes last.
    fn serving_table(
        &self,
        wanted: Table,
        assign: impl FnOnce(Arc<Rules>) -> Option<Table>,
    ) -> Option<Table> {
        if wanted.serves() {
            return Some(wanted);
        }
        let split = self.is_rejected.then(|| Arc::new(self.rules.with_split_of(self.reading)));
        let fallback = || self.uses_fallback.then(|| wanted.by_fallback()).flatten();
        split.and_then(assign).filter(Table::serves).or_else(fallback)
    }
}
