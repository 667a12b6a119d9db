//! One app's state, and the routes that follow from it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use super::assignment::{self, Assignment};
use super::claims::{Claim, Mounts};
use super::definition::Definition;
use super::instances::InstanceSet;
use super::serving::{Serving, Wanted};
use super::table::Table;
use super::{Context, Options, stranded};
use crate::routes::{AppRoutes, Hold, HoldKind, Origin, Unapplied, has_tag};
use crate::rules::{AppKey, Finding, Reading, Rules};

pub(super) struct AppState {
    /// The app's definition. A restored app has none until Consul defines it.
    definition: Option<Definition>,
    /// Whether the app's definition has changed during this run.
    pub(super) edited: bool,
    pub(super) origin: Origin,
    /// When Consul stopped defining the app, if the app is still kept.
    pub(super) removed_at: Option<SystemTime>,
    /// The result of reading the app's keys.
    reading: Reading,
    /// The hosts and paths that the app has been granted.
    pub(super) granted: Option<Mounts>,
    /// Why the granted hosts and paths differ from the requested ones.
    clash: Option<Finding>,
    pub(super) instance_set: InstanceSet,
    /// Whether the app's instances cannot be read, for a reason that waiting will not fix.
    pub(super) refused: bool,
    /// The other datacenters whose instances the app needs.
    pub(super) datacenters: BTreeSet<String>,
    /// The app's serving state, which is `None` until it first has routes.
    pub(super) serving: Option<Serving>,
    /// This is false in a preview, which shows what the weights themselves would do.
    pub(super) uses_fallback: bool,
    pub(super) dirty: bool,
}

impl AppState {
    pub(super) fn new(name: &str, definition: Definition, options: &Options) -> Self {
        let reading = definition.read(name, options, &mut Rules::default().into());
        let origin = definition.origin();
        Self { definition: Some(definition), ..Self::with(reading, origin) }
    }

    /// Creates an app that only an earlier run knows. Call [`Self::restore`] next.
    pub(super) fn undefined(earlier: &AppRoutes) -> Self {
        Self::with(Rules::clone(&earlier.rules).into(), earlier.origin)
    }

    fn with(reading: Reading, origin: Origin) -> Self {
        Self {
            definition: None,
            edited: false,
            origin,
            removed_at: None,
            reading,
            granted: None,
            clash: None,
            instance_set: InstanceSet::default(),
            refused: false,
            datacenters: BTreeSet::new(),
            serving: None,
            uses_fallback: true,
            dirty: true,
        }
    }

    /// Adopts an earlier run's routes as the last ones that the app served.
    pub(super) fn restore(&mut self, earlier: &AppRoutes) {
        let hold = |kind| earlier.hold.clone().filter(|hold| hold.kind == kind);
        if self.definition.is_none() {
            (self.reading, self.origin) = (Rules::clone(&earlier.rules).into(), earlier.origin);
            self.removed_at = self.removed_at.or(hold(HoldKind::Removal).map(|hold| hold.since));
        }
        let assignment = Assignment { versions: earlier.backends.clone(), ..Assignment::default() };
        let table = Table { rules: earlier.rules.clone(), assignment };
        self.granted = Some(Mounts::of(&table.rules));
        self.serving = Some(Serving::restored(table, hold(HoldKind::Collapse)));
    }

    pub(super) fn is_defined(&self) -> bool {
        self.definition.is_some()
    }

    pub(super) fn has_nothing_to_serve(&self) -> bool {
        self.serving
            .as_ref()
            .is_some_and(|it| it.is_unserved() && it.table.rules.versions.is_empty())
    }

    pub(super) fn redefine(&mut self, name: &str, definition: Definition, options: &Options) {
        self.dirty |= self.removed_at.take().is_some();
        if self.definition.as_ref() != Some(&definition) {
            self.reading = definition.read(name, options, &mut self.reading);
            self.origin = definition.origin();
            self.edited |= self.definition.replace(definition).is_some();
            self.dirty = true;
        }
    }

    pub(super) fn reassign(&mut self) {
        self.instance_set.forget_sorting();
        self.dirty = true;
    }

    /// Returns the rules from the app's keys, or its last good rules if a change is rejected.
    fn rules(&self, is_rejected: bool) -> &Rules {
        self.last_good_rules().filter(|_| is_rejected).unwrap_or(&self.reading.rules)
    }

    fn last_good_rules(&self) -> Option<&Rules> {
        self.serving.as_ref()?.last_good_rules()
    }

    /// Whether the app's new rules could change which app owns a host.
    pub(super) fn disturbs_hosts(&self) -> bool {
        let rules = self.rules(!self.reading.rejected.is_empty());
        self.clash.is_some() || self.granted.as_ref().is_none_or(|it| !it.are_those_of(rules))
    }

    pub(super) fn claim<'a>(&'a self, app: &'a str) -> Claim<'a> {
        let mounts = Mounts::of(self.rules(!self.reading.rejected.is_empty()));
        let (granted, last_good) = (self.granted.as_ref(), self.last_good_rules());
        Claim { app, mounts, granted, last_good, lost: None }
    }

    /// Records the outcome of the app's claim to hosts and paths.
    pub(super) fn grant(
        &mut self,
        name: &str,
        mounts: Mounts,
        lost: Option<String>,
        options: &Options,
    ) {
        let clash = lost.map(|cause| Finding {
            key: format!("{}{name}/{}", options.prefix, AppKey::Hosts.name()),
            cause,
        });
        self.dirty |= self.granted.as_ref() != Some(&mounts) || self.clash != clash;
        (self.granted, self.clash) = (Some(mounts), clash);
    }

    /// Returns the failover datacenters that the app's keys name.
    pub(super) fn failover(&self) -> &[String] {
        &self.reading.rules.failover
    }

    /// Compiles the app's routes. Returns `None` until its instances are known, unless `use_saved`
    /// allows restored instances to be used.
    pub(super) fn routes(
        &mut self,
        name: &str,
        context: &Context,
        use_saved: bool,
    ) -> Option<AppRoutes> {
        let rejected = Vec::from_iter(self.reading.rejected.iter().chain(&self.clash).cloned());
        let Mounts { hosts, paths } = self.granted.clone()?;
        let written = self.rules(!rejected.is_empty()).as_written().into_owned();
        let mut wanted = Rules { hosts, paths, ..written };
        wanted.disable_as(&self.reading.rules);
        let wanted = Arc::new(wanted);

        let has_routes = self.advance(&wanted, !rejected.is_empty(), context, use_saved);
        let in_use = self.serving.iter().flat_map(|serving| &serving.table.rules.failover);
        self.datacenters = wanted.failover.iter().chain(in_use).cloned().collect();
        self.instance_set.keep_only(&self.datacenters);

        let Serving { table, fallback_since, .. } = self.serving.as_ref().filter(|_| has_routes)?;
        let hold = self.hold();
        let is_defined = self.removed_at.is_none() || self.origin == Origin::Tag;
        let unapplied = match hold {
            _ if !rejected.is_empty() => Some(Unapplied::Rejected),
            _ if *table.rules.as_written() == *wanted && is_defined => None,
            Some(_) => Some(Unapplied::Held),
            None => Some(Unapplied::Pending),
        };
        let folder = format!("{}{name}/", context.options.prefix);
        Some(AppRoutes {
            upstream_host: table.rules.upstream_host.unwrap_or(context.options.upstream_host),
            zone: context.options.zone.clone().filter(|_| table.rules.balancing.prefer_zone),
            rules: table.rules.clone(),
            origin: self.origin,
            backends: table.assignment.versions.clone(),
            keyless: table.assignment.keyless.clone(),
            keys: self.definition.as_ref().map(|definition| definition.keys.clone()),
            fallback_since: *fallback_since,
            overridden: None,
            unassigned: table.assignment.unassigned.clone(),
            rejected,
            unapplied,
            warnings: self.reading.warnings.clone(),
            // A hold or a fallback may be sending traffic to the instances that look stranded.
            stranded: if hold.is_some() || fallback_since.is_some() {
                Vec::new()
            } else {
                stranded::find(table, &folder)
            },
            hold,
        })
    }

    /// Updates the serving state, and returns whether there is a table to serve.
    fn advance(
        &mut self,
        rules: &Arc<Rules>,
        is_rejected: bool,
        context: &Context,
        use_saved: bool,
    ) -> bool {
        let wanted = Wanted {
            rules: rules.clone(),
            reading: &self.reading,
            is_rejected,
            uses_fallback: self.uses_fallback,
        };
        let restored = self.serving.as_mut().filter(|serving| serving.is_restored());
        let table = match (self.instance_set.settle(rules.clone(), context), restored) {
            (Some(table), _) => table,
            (None, Some(restored)) => {
                restored.stand_in(&wanted, context.now);
                return use_saved;
            }
            (None, None) if self.refused => {
                let Context { network, options, .. } = context;
                let assignment = assignment::assign(&[], rules, network, &BTreeSet::new(), options);
                Table { rules: rules.clone(), assignment }
            }
            (None, None) => return false,
        };
        self.serving =
            Some(Serving::after(self.serving.take(), table, &wanted, &self.instance_set, context));
        true
    }

    pub(super) fn hold(&self) -> Option<Hold> {
        let removal = |cause: &str| {
            let since = self.removed_at?;
            Some(Hold { kind: HoldKind::Removal, cause: cause.to_owned(), since })
        };
        let collapse = self.serving.as_ref().and_then(Serving::hold);
        match self.origin {
            Origin::Keys => removal("one change removed its keys and most apps'").or(collapse),
            Origin::Tag => collapse.or_else(|| removal("its service is gone from the catalog")),
        }
    }

    /// Whether only instances that cannot be exposed, such as a mesh's sidecar proxies, give the
    /// service the expose tag in the catalog.
    pub(super) fn exposes_nothing(&self, options: &Options) -> bool {
        let Some(tag) = options.expose_tag.as_ref().filter(|_| self.origin == Origin::Tag) else {
            return false;
        };
        let listing = self.instance_set.listing(None);
        self.hold().is_none()
            && self.definition.as_ref().is_none_or(|it| it.tagged.is_none())
            && listing.instances().next().is_some()
            && !listing.instances().any(|instance| has_tag(instance, tag))
    }

    /// Whether the app can be dropped: its removal hold has run out, and no version is up.
    pub(super) fn has_lapsed(&self, routes: &AppRoutes, context: &Context) -> bool {
        self.removal_ends(context).is_some_and(|end| end <= context.now)
            && self.instance_set.is_known()
            && !self.instance_set.is_unreadable()
            && !routes.versions().any(|version| version.share.up)
    }

    /// Returns when the app's routes may next change without an update from Consul.
    pub(super) fn deadline(&self, context: &Context) -> Option<SystemTime> {
        let removal = self.removal_ends(context).filter(|end| *end > context.now);
        removal.into_iter().chain(self.serving.as_ref()?.deadline(context)).min()
    }

    fn removal_ends(&self, context: &Context) -> Option<SystemTime> {
        match self.origin {
            Origin::Keys => context.hold_ends(self.removed_at?),
            // A service with no instances leaves the catalog, so only held instances keep the app.
            Origin::Tag => self.removed_at,
        }
    }
}
