//! All that is known of one app, and the routes that follow from it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use super::claims::Claim;
use super::definitions::Definition;
use super::guard::Guard;
use super::members::{self, Membership};
use super::supply::Supply;
use super::table::Table;
use super::{Context, Options};
use crate::routes::{AppRoutes, Hold, HoldKind, Origin, Unapplied};
use crate::rules::{self, Finding, HOSTS_KEY, Reading, Rules};

pub(super) struct AppState {
    /// `None` for a restored app, until Consul defines it.
    definition: Option<Definition>,
    pub(super) origin: Origin,
    /// Since when it is kept though Consul no longer defines it.
    pub(super) removed_at: Option<SystemTime>,
    reading: Reading,
    last_good: Option<Arc<Rules>>,
    pub(super) served: Option<Arc<Rules>>,
    /// Why it has not got the hosts that it asks for.
    clash: Option<Finding>,
    pub(super) supply: Supply,
    /// Whether its instances cannot be read, for a reason that waiting will not mend.
    pub(super) refused: bool,
    /// The other datacenters whose instances it needs.
    pub(super) datacenters: BTreeSet<String>,
    /// Kept, so that a change of weights costs nothing per instance.
    membership: Option<Membership>,
    pub(super) guard: Guard,
    pub(super) dirty: bool,
}

impl AppState {
    pub(super) fn new(name: &str, definition: Definition, options: &Options) -> Self {
        let reading = read(name, &definition, options);
        let origin = definition.origin();
        Self { definition: Some(definition), ..Self::with(reading, origin) }
    }

    pub(super) fn restored(saved: &AppRoutes) -> Self {
        let held_since = |kind| Some(saved.hold.as_ref().filter(|hold| hold.kind == kind)?.since);
        let rules = saved.rules.clone();
        let reading =
            Reading { rules: Rules::clone(&rules), rejected: Vec::new(), warnings: Vec::new() };
        let membership = Membership { versions: saved.members.clone(), ..Membership::default() };
        Self {
            removed_at: held_since(HoldKind::Removal),
            last_good: Some(rules.clone()),
            served: Some(rules.clone()),
            guard: Guard::restored(Table { rules, membership }, held_since(HoldKind::Collapse)),
            ..Self::with(reading, saved.origin)
        }
    }

    fn with(reading: Reading, origin: Origin) -> Self {
        Self {
            definition: None,
            origin,
            removed_at: None,
            reading,
            last_good: None,
            served: None,
            clash: None,
            supply: Supply::default(),
            refused: false,
            datacenters: BTreeSet::new(),
            membership: None,
            guard: Guard::default(),
            dirty: true,
        }
    }

    pub(super) fn redefine(&mut self, name: &str, definition: Definition, options: &Options) {
        self.dirty |= self.removed_at.take().is_some();
        if self.definition.as_ref() != Some(&definition) {
            self.reading = read(name, &definition, options);
            self.origin = definition.origin();
            self.definition = Some(definition);
            self.dirty = true;
        }
    }

    pub(super) fn reassign(&mut self) {
        self.membership = None;
        self.dirty = true;
    }

    /// The rules to serve, unless another app has their hosts.
    fn wanted(&self) -> &Rules {
        match &self.last_good {
            Some(last_good) if !self.reading.rejected.is_empty() => last_good,
            _ => &self.reading.rules,
        }
    }

    /// Whether its new rules could change who has which host.
    pub(super) fn disturbs_hosts(&self) -> bool {
        self.clash.is_some()
            || self.served.as_ref().is_none_or(|served| !served.has_mounts_of(self.wanted()))
    }

    pub(super) fn claim<'a>(&'a self, app: &'a str) -> Claim<'a> {
        let (served, last_good) = (self.served.as_deref(), self.last_good.as_deref());
        Claim { app, rules: self.wanted().clone(), served, last_good, lost: None }
    }

    /// Serves what its claim came to.
    pub(super) fn serve(
        &mut self,
        name: &str,
        mut rules: Rules,
        lost: Option<String>,
        options: &Options,
    ) {
        rules.disable_as(&self.reading.rules);
        let clash = lost
            .map(|cause| Finding { key: format!("{}{name}/{HOSTS_KEY}", options.prefix), cause });
        self.dirty |= self.served.as_deref() != Some(&rules) || self.clash != clash;
        let same_members = |served: &Arc<Rules>| {
            served.upstream_port == rules.upstream_port
                && served.versions.keys().eq(rules.versions.keys())
                && served.failover.is_empty()
                && rules.failover.is_empty()
        };
        if !self.served.as_ref().is_some_and(same_members) {
            self.reassign();
        }
        self.served = Some(Arc::new(rules));
        self.clash = clash;
        if self.clash.is_none() && self.reading.rejected.is_empty() {
            self.last_good = self.served.clone();
        }
    }

    /// `None` until its instances are known, unless `use_saved` lets restored ones stand in.
    pub(super) fn routes(&mut self, context: &Context, use_saved: bool) -> Option<AppRoutes> {
        let rules = self.served.clone()?;
        let table = self.table(&rules, context, use_saved);
        let in_use = table.iter().flat_map(|table| &table.rules.failover);
        self.datacenters = rules.failover.iter().chain(in_use).cloned().collect();
        self.supply.keep_only(&self.datacenters);

        let (live, Table { rules, membership }) = (rules, table?);
        let rejected = Vec::from_iter(self.reading.rejected.iter().chain(&self.clash).cloned());
        let unapplied = match self.hold() {
            _ if !rejected.is_empty() => Some(Unapplied::Rejected),
            _ if rules == live && (self.removed_at.is_none() || self.origin == Origin::Tag) => None,
            Some(_) => Some(Unapplied::Held),
            None => Some(Unapplied::Pending),
        };
        Some(AppRoutes {
            upstream_host: rules.upstream_host.unwrap_or(context.options.upstream_host),
            rules,
            origin: self.origin,
            members: membership.versions,
            unassigned: membership.unassigned,
            rejected,
            unapplied,
            warnings: self.reading.warnings.clone(),
            hold: self.hold(),
        })
    }

    fn table(&mut self, rules: &Arc<Rules>, context: &Context, use_saved: bool) -> Option<Table> {
        let Context { network, options, now } = *context;
        if self.membership.is_none() {
            self.membership = self.supply.settle(rules, network, options);
        }
        let table = |membership| Table { rules: rules.clone(), membership };
        if let Some(membership) = self.membership.clone() {
            return Some(self.guard.review(table(membership), &self.supply, context));
        }
        let saved = use_saved.then(|| self.guard.coast(rules, now)).flatten();
        let nobody = || table(members::assign(&[], rules, network, &BTreeSet::new(), options));
        saved.or_else(|| self.refused.then(nobody))
    }

    pub(super) fn hold(&self) -> Option<Hold> {
        let removal = |cause: &str| {
            let since = self.removed_at?;
            Some(Hold { kind: HoldKind::Removal, cause: cause.to_owned(), since })
        };
        let collapse = self.guard.current_hold();
        match self.origin {
            Origin::Keys => removal("one change removed its keys and most apps'").or(collapse),
            Origin::Tag => collapse.or_else(|| removal("its service is gone from the catalog")),
        }
    }

    /// Whether it is kept for nothing: Consul has removed it, and it can serve nobody.
    pub(super) fn has_lapsed(&self, routes: &AppRoutes, context: &Context) -> bool {
        self.removal_ends(context).is_some_and(|end| end <= context.now)
            && self.supply.is_known()
            && !self.supply.is_unreadable()
            && !routes.versions().any(|version| version.share.up)
    }

    /// When its routes may next change with no news from Consul.
    pub(super) fn deadline(&self, context: &Context) -> Option<SystemTime> {
        let removal = self.removal_ends(context).filter(|end| *end > context.now);
        removal.into_iter().chain(self.guard.deadline(context)).min()
    }

    fn removal_ends(&self, context: &Context) -> Option<SystemTime> {
        match self.origin {
            Origin::Keys => context.hold_ends(self.removed_at?),
            // A service with no instances is not in the catalog, so only their hold keeps it.
            Origin::Tag => self.removed_at,
        }
    }
}

fn read(name: &str, definition: &Definition, options: &Options) -> Reading {
    rules::read(&options.prefix, name, &definition.keys, definition.exposed)
}
