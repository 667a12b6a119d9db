//! Holding an app's last working routes when a change would leave nothing to serve it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serin_consul::{Health, Instance};

use super::Context;
use super::supply::Supply;
use super::table::Table;
use crate::routes::{Hold, HoldKind, Member, identity};
use crate::rules::{Rules, VersionRules};

/// Checks that share a cause of failure still fail one by one, each on its own interval.
const JUST_BEFORE: Duration = Duration::from_secs(30);

/// The address of a deregistered instance may pass to someone else.
const DEREGISTERED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Guard {
    /// The last table that could serve. During a hold its instances change, but not its rules.
    working: Option<Table>,
    /// The instances that stopped serving lately, with their versions, the oldest first.
    dropped: Vec<(String, Member)>,
    held: Option<Held>,
    /// The versions that were disabled during the hold. Deleting their keys does not undo that.
    disabled: BTreeMap<String, VersionRules>,
}

#[derive(Clone, Copy)]
struct Held {
    since: SystemTime,
    /// Since when it has relied on instances that should get no traffic.
    failing_since: Option<SystemTime>,
}

impl Guard {
    pub(super) fn restored(table: Table, held_since: Option<SystemTime>) -> Self {
        let held = held_since.map(|since| Held { since, failing_since: Some(since) });
        Self { working: Some(table), held, ..Self::default() }
    }

    /// The table to serve: `live`, unless that collapses.
    pub(super) fn review(&mut self, live: Table, supply: &Supply, context: &Context) -> Table {
        if context.options.hold_timeout.is_zero() {
            self.release();
        } else if live.serves() {
            self.held = None;
            self.disabled.clear();
            self.note_working(live.clone(), context.now);
        } else if let Some(held) = self.hold(&live.rules, supply, context) {
            return held;
        } else {
            self.release();
        }
        live
    }

    /// The restored table, for while nothing is known of the instances.
    pub(super) fn coast(&mut self, live: &Rules, now: SystemTime) -> Option<Table> {
        let working = self.working.as_mut()?;
        *working = working.keeping(|member| !is_expired(member, now));
        Some(working.disabled_as(live))
    }

    /// Forgets what worked, so that the next table is believed.
    pub(super) fn release(&mut self) {
        *self = Self::default();
    }

    pub(super) fn has_routes(&self) -> bool {
        self.working.is_some()
    }

    pub(super) fn current_hold(&self) -> Option<Hold> {
        let Held { since, failing_since } = self.held?;
        let cause = match failing_since {
            Some(_) => "its last instances have failed or vanished",
            None => "its new rules give the traffic to no version that is up",
        };
        Some(Hold { kind: HoldKind::Collapse, cause: cause.to_owned(), since })
    }

    /// When its verdict may next change with no news from Consul.
    pub(super) fn deadline(&self, context: &Context) -> Option<SystemTime> {
        let timer = context.hold_ends(self.held?.failing_since?);
        let members = self.working.iter().flat_map(Table::members);
        let expiries =
            members.filter_map(|(_, member)| Some(member.missed_since? + DEREGISTERED_FOR));
        expiries.chain(timer).filter(|time| *time > context.now).min()
    }

    fn hold(&mut self, live: &Rules, supply: &Supply, context: &Context) -> Option<Table> {
        let Context { network, options, now } = *context;
        let health = |instance: &Instance| supply.find(instance).map(|found| found.health);
        let in_service = |member: &Member| health(&member.instance) != Some(Health::Maintenance);

        let live = &self.with_disabled_versions(live);
        let working = self.working.as_ref()?;
        // If what an operator switched off explains the collapse, it is meant.
        if !working.keeping(in_service).disabled_as(live).serves() {
            return None;
        }
        let rules = working.rules.clone();
        let fresh = Table { membership: supply.assign(&rules, network, options)?, rules };
        let held = self.held.get_or_insert(Held { since: now, failing_since: None });
        if fresh.disabled_as(live).serves() {
            held.failing_since = None;
            self.note_working(fresh.clone(), now);
            return Some(fresh.disabled_as(live));
        }

        let failing_since = *held.failing_since.get_or_insert(now);
        let dropped = std::mem::take(&mut self.dropped);
        let lately = dropped.iter().rev().filter(|(_, member)| is_recent(member, now));
        let before = working.members().chain(lately.map(|(id, member)| (id, member)));
        let kept = before.filter(|(_, member)| in_service(member)).map(|(id, member)| {
            let registered = health(&member.instance).is_some();
            let missed_since = (!registered).then(|| member.missed_since.unwrap_or(now));
            (id, Member { missed_since, ..member.clone() })
        });
        let table = fresh.with(kept.filter(|(_, member)| !is_expired(member, now)));

        // A timer must never cause an outage, so it waits until Consul says that there is one.
        let healthy = |member: &Member| health(&member.instance) == Some(Health::Passing);
        let timed_out = context.hold_ends(failing_since).is_some_and(|end| end <= now)
            && !supply.is_unreadable()
            && !table.keeping(healthy).disabled_as(live).serves_at_all();
        let served = table.disabled_as(live);
        self.working = Some(table);
        (served.serves() && !timed_out).then_some(served)
    }

    fn with_disabled_versions(&mut self, live: &Rules) -> Rules {
        self.disabled.extend(live.versions.clone());
        let rules = Rules { versions: self.disabled.clone(), ..live.clone() };
        self.disabled.retain(|_, version| version.disabled);
        rules
    }

    fn note_working(&mut self, table: Table, now: SystemTime) {
        self.dropped.retain(|(_, member)| is_recent(member, now));
        for (id, old) in self.working.iter().flat_map(|old| &old.membership.versions) {
            let Some(new) = table.membership.versions.get(id) else { continue };
            if Arc::ptr_eq(old, new) {
                continue;
            }
            for member in old.serving.iter().filter(|member| !new.has(&member.instance)) {
                let missed_since = member.missed_since.or(Some(now));
                self.dropped.push((id.clone(), Member { missed_since, ..member.clone() }));
            }
        }
        if !self.dropped.is_empty() {
            // Noted now, as one that is drained is often deregistered next.
            let drained = BTreeSet::from_iter(table.in_maintenance().map(identity));
            self.dropped.retain(|(_, member)| !drained.contains(&identity(&member.instance)));
        }
        self.working = Some(table);
    }
}

fn missed_for(member: &Member, now: SystemTime) -> Duration {
    member.missed_since.and_then(|since| now.duration_since(since).ok()).unwrap_or_default()
}

fn is_recent(member: &Member, now: SystemTime) -> bool {
    missed_for(member, now) <= JUST_BEFORE
}

fn is_expired(member: &Member, now: SystemTime) -> bool {
    missed_for(member, now) >= DEREGISTERED_FOR
}
