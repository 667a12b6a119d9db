//! Holds the map in the form that decides requests, and applies updates to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::feed::{
    AppChange, MapId, PROTOCOL, Targeting, TargetingByApp, Update, VersionChange, patch_endpoints,
};
use crate::groups::Matcher;
use crate::host_table::HostTable;
use crate::pool::Pool;
use crate::{Endpoint, Evaluator, KeyKind, PatternError, Settings, Share, hash};

/// Decides requests by the last map that it could apply.
#[derive(Default)]
pub struct Router {
    map: Option<MapId>,
    /// The apps are sorted by name.
    pub(crate) apps: Vec<Arc<LiveApp>>,
    pub(crate) host_table: HostTable,
    pub(crate) domains: Vec<String>,
    /// While any app has a lane, every app removes the lane that an untrusted client names.
    pub(crate) has_lanes: bool,
}

#[derive(Clone, Default)]
pub(crate) struct LiveApp {
    pub(crate) name: String,
    pub(crate) settings: Settings,
    pub(crate) seed: u64,
    /// The versions are sorted by id.
    pub(crate) versions: Vec<LiveVersion>,
    pub(crate) targeting: Option<Arc<LiveTargeting>>,
}

pub(crate) struct LiveTargeting {
    pub(crate) settings: Targeting,
    /// These are sorted by the version's id.
    pub(crate) rules: Vec<(String, Evaluator)>,
}

#[derive(Clone, Default)]
pub(crate) struct LiveVersion {
    pub(crate) id: String,
    pub(crate) seed: u64,
    pub(crate) share: Share,
    pub(crate) matcher: Arc<Matcher>,
    pub(crate) pool: Arc<Pool>,
}

/// Says why an update was refused. The router is unchanged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ApplyError {
    /// The sidecar is too new, or the message is not an update.
    #[error("it is in feed protocol {0}, and this filter reads protocol {PROTOCOL}")]
    Protocol(u32),
    /// The changes follow another map than the applied one.
    #[error("it follows a map that this filter does not have")]
    Gap,
    /// The named app uses a [`KeyKind`] from a later release.
    #[error("app {0:?} has a grouping strategy that this filter does not know")]
    KeyKind(String),
    /// The named app has a pattern that does not compile.
    #[error("app {0:?} has a pattern that this filter cannot use: {1}")]
    Pattern(String, PatternError),
}

impl Router {
    /// Returns the id of the applied map, if there is one.
    pub fn map(&self) -> Option<MapId> {
        self.map
    }

    /// Applies all of an update, or none of it.
    pub fn apply(&mut self, update: Update) -> Result<(), ApplyError> {
        if update.protocol != PROTOCOL {
            return Err(ApplyError::Protocol(update.protocol));
        }
        match update.base {
            None => {
                let mut fresh = Self::default();
                fresh.commit(fresh.stage(update.changes)?);
                *self = fresh;
            }
            base if base == self.map => self.commit(self.stage(update.changes)?),
            Some(_) => return Err(ApplyError::Gap),
        }
        self.map = Some(update.map);
        Ok(())
    }

    /// Applies the targeting that followed the last update. A rule that cannot be used matches
    /// nothing.
    pub fn apply_targeting(&mut self, TargetingByApp { by_app, domains }: TargetingByApp) {
        if !domains.is_empty() {
            self.domains = domains;
        }
        let may_change_lanes = self.has_lanes || !by_app.is_empty();
        for (name, settings) in by_app {
            let Ok(at) = self.position(&name) else { continue };
            let rules = settings.rules.iter();
            let rules =
                rules.filter_map(|(id, it)| Some((id.clone(), Evaluator::new(it)?))).collect();
            Arc::make_mut(&mut self.apps[at]).targeting = (settings != Targeting::default())
                .then(|| Arc::new(LiveTargeting { settings, rules }));
        }
        let has_lanes = |app: &Arc<LiveApp>| app.targeting().is_some_and(|it| !it.lanes.is_empty());
        self.has_lanes = may_change_lanes && self.apps.iter().any(has_lanes);
    }

    /// Returns the targeting that is to follow [`Self::to_update`].
    pub fn to_targeting(&self) -> TargetingByApp {
        let of_app =
            |app: &Arc<LiveApp>| Some((app.name.clone(), app.targeting.as_ref()?.settings.clone()));
        TargetingByApp {
            by_app: self.apps.iter().filter_map(of_app).collect(),
            domains: self.domains.clone(),
        }
    }

    /// Returns the applied map as a full update, from which another router can start.
    pub fn to_update(&self) -> Option<Update> {
        Some(Update::new(None, self.map?, self.apps.iter().map(|app| app.to_change()).collect()))
    }

    /// Returns whether the applied map has this app.
    pub fn has_app(&self, app: &str) -> bool {
        self.app(app).is_some()
    }

    /// Returns whether the applied map has this version of this app.
    pub fn has_version(&self, app: &str, version: &str) -> bool {
        self.app(app).is_some_and(|app| app.position(version).is_ok())
    }

    /// Returns the id, the [fingerprint](crate::Decision::fingerprint) and the endpoints of each of an
    /// app's versions.
    pub fn versions(&self, app: &str) -> impl Iterator<Item = (&str, u64, &[Arc<Endpoint>])> {
        let versions = self.app(app).into_iter().flat_map(|app| &app.versions);
        versions.map(|version| (version.id.as_str(), version.seed, &version.pool.endpoints[..]))
    }

    pub(crate) fn app(&self, name: &str) -> Option<&LiveApp> {
        self.position(name).ok().map(|at| &*self.apps[at])
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.apps.binary_search_by(|app| app.name.as_str().cmp(name))
    }

    /// Applies the changes to copies of the apps, so that a failure leaves the router unchanged.
    fn stage(
        &self,
        changes: Vec<AppChange>,
    ) -> Result<BTreeMap<String, Option<LiveApp>>, ApplyError> {
        let mut staged = BTreeMap::new();
        for change in changes {
            let name = change.name.clone();
            let app = staged.remove(&name).unwrap_or_else(|| self.app(&name).cloned());
            let app = (!change.removed).then(|| app.unwrap_or_default().changed(change));
            staged.insert(name, app.transpose()?);
        }
        Ok(staged)
    }

    fn commit(&mut self, staged: BTreeMap<String, Option<LiveApp>>) {
        let mut rebuild_table = false;
        for (name, app) in staged {
            match (self.position(&name), app) {
                (Ok(at), Some(app)) => {
                    rebuild_table |= self.apps[at].settings != app.settings;
                    self.apps[at] = Arc::new(app);
                }
                (Ok(at), None) => {
                    rebuild_table = true;
                    self.apps.remove(at);
                }
                (Err(at), Some(app)) => {
                    rebuild_table = true;
                    self.apps.insert(at, Arc::new(app));
                }
                (Err(_), None) => {}
            }
        }
        if rebuild_table {
            self.host_table = HostTable::new(&self.apps);
        }
    }
}

impl LiveApp {
    pub(crate) fn targeting(&self) -> Option<&Targeting> {
        self.targeting.as_ref().map(|targeting| &targeting.settings)
    }

    pub(crate) fn position(&self, id: &str) -> Result<usize, usize> {
        self.versions.binary_search_by(|version| version.id.as_str().cmp(id))
    }

    fn changed(mut self, change: AppChange) -> Result<Self, ApplyError> {
        self.name = change.name;
        if let Some(settings) = change.settings {
            if KeyKind::try_from(settings.key.kind).is_err() {
                return Err(ApplyError::KeyKind(self.name));
            }
            self.seed = hash::app_seed(&self.name, &settings.salt);
            self.settings = settings;
        }
        for change in change.versions {
            let at = self.position(&change.id).unwrap_or_else(|at| {
                let seed = hash::version_seed(&self.name, &change.id);
                let id = change.id.clone();
                self.versions.insert(at, LiveVersion { id, seed, ..LiveVersion::default() });
                at
            });
            if change.removed {
                self.versions.remove(at);
            } else if let Err(error) = self.versions[at].change(change) {
                return Err(ApplyError::Pattern(self.name, error));
            }
        }
        Ok(self)
    }

    fn to_change(&self) -> AppChange {
        AppChange {
            name: self.name.clone(),
            removed: false,
            settings: Some(self.settings.clone()),
            versions: self.versions.iter().map(LiveVersion::to_change).collect(),
        }
    }
}

impl LiveVersion {
    fn change(&mut self, change: VersionChange) -> Result<(), PatternError> {
        if let Some(share) = change.share {
            self.share = share;
        }
        if let Some(groups) = change.groups {
            self.matcher = Arc::new(Matcher::new(groups)?);
        }
        if !change.dropped.is_empty() || !change.endpoints.is_empty() {
            let endpoints = patch_endpoints(&self.pool.endpoints, change.dropped, change.endpoints);
            self.pool = Arc::new(Pool::new(endpoints));
        }
        Ok(())
    }

    fn to_change(&self) -> VersionChange {
        VersionChange {
            id: self.id.clone(),
            share: Some(self.share),
            groups: Some(self.matcher.groups.clone()),
            endpoints: self.pool.endpoints.iter().map(|endpoint| (**endpoint).clone()).collect(),
            ..VersionChange::default()
        }
    }
}
