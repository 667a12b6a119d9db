//! Keeps one Envoy's clusters in step with the published maps. It does no I/O, and the caller
//! supplies the time.
//!
//! The session takes a map, sends what differs, and takes the next map only once Envoy has
//! acknowledged all of that. So it always knows a map whose clusters are ready.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serin_routemap::feed::{CLUSTER_PREFIX, GRPC_SUFFIX, MapId, cluster_name};
use serin_routing::routes::{AppRoutes, Routes};
use serin_routing::rules::UpstreamHost;

use super::cluster::{Settings, owner_of};
use super::members::Members;
use super::messages::{ASSIGNMENT_TYPE, CLUSTER_TYPE, DeltaRequest, DeltaResponse};
use crate::feed::Published;

/// The cluster of a removed version stays at least this long.
const KEEP_REMOVED: Duration = Duration::from_secs(2);

/// A cluster from an earlier stream stays longer, since its users may not have polled this run yet.
const KEEP_INHERITED: Duration = Duration::from_secs(10);

/// The addresses that filters find stalled, by the name of their cluster.
pub(in crate::feed) type Stalled = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
pub(super) struct Session {
    /// The map that is being sent, or was sent last.
    map: Option<Arc<Published>>,
    stalled: Stalled,
    /// A version that is down keeps its last cluster, for the requests that are in flight.
    clusters: BTreeMap<String, Cluster>,
    /// The clusters that no version needs, each with the first map that lacks it and the earliest
    /// time for its removal.
    unneeded: BTreeMap<String, (MapId, Instant)>,
    discovery: Discovery,
    /// The versions of the resources that Envoy had when the stream began.
    inherited: BTreeMap<String, String>,
    subscribed: BTreeSet<String>,
    unsent_clusters: BTreeSet<String>,
    unsent_assignments: BTreeSet<String>,
    unacknowledged: BTreeSet<u64>,
    last_nonce: u64,
    /// Why Envoy refused each cluster that it has refused.
    refused: BTreeMap<String, (Arc<str>, String)>,
}

/// How far Envoy's first request for clusters has come.
#[derive(Clone, Copy, Default, PartialEq)]
enum Discovery {
    #[default]
    NotAsked,
    Asked,
    Answered,
}

struct Cluster {
    app: Arc<str>,
    settings: Settings,
    assignment: String,
    members: Members,
}

impl Session {
    pub(super) fn receive(&mut self, request: DeltaRequest) {
        if let Ok(nonce) = request.response_nonce.parse() {
            self.unacknowledged.remove(&nonce);
        }
        let is_ours = |name: &String| name.starts_with(CLUSTER_PREFIX);
        self.inherited.extend(request.initial_versions.into_iter().filter(|(it, _)| is_ours(it)));
        if request.type_url == CLUSTER_TYPE {
            if self.discovery == Discovery::NotAsked {
                self.discovery = Discovery::Asked;
            }
            request.error_detail.inspect(|status| self.drop_refused(&status.message));
        } else if request.type_url == ASSIGNMENT_TYPE {
            for name in &request.unsubscribe {
                self.subscribed.remove(name);
                if self.clusters.get(owner_of(name)).is_none_or(|it| it.assignment != *name) {
                    self.unsent_assignments.remove(name);
                }
            }
            for name in request.subscribe.into_iter().filter(is_ours) {
                self.unsent_assignments.insert(name.clone());
                self.subscribed.insert(name);
            }
        }
    }

    /// Returns whether Envoy has said that it has no clusters, so that any map is better than none.
    pub(super) fn starts_empty(&self) -> bool {
        self.map.is_none() && self.discovery != Discovery::NotAsked && self.inherited.is_empty()
    }

    /// Returns the number of names that Envoy has made this session remember.
    pub(super) fn names(&self) -> usize {
        self.inherited.len() + self.subscribed.len()
    }

    /// Returns the last map, if Envoy has acknowledged everything that it needs.
    pub(super) fn settled(&self) -> Option<&Arc<Published>> {
        let is_sent = self.unsent_clusters.is_empty() && self.unsent_assignments.is_empty();
        let is_settled =
            self.discovery == Discovery::Answered && is_sent && self.unacknowledged.is_empty();
        self.map.as_ref().filter(|_| is_settled)
    }

    pub(super) fn has_begun(&self) -> bool {
        self.map.is_some()
    }

    /// Returns each app that Envoy has refused a cluster of, with Envoy's reason.
    pub(super) fn refusals(&self) -> impl Iterator<Item = &(Arc<str>, String)> {
        self.refused.values()
    }

    /// Takes the next map. Call this only before the first map, or while the session is settled.
    pub(super) fn follow(&mut self, map: &Arc<Published>, stalled: Stalled, now: Instant) {
        let (old, no_routes) = (self.map.replace(map.clone()), Routes::default());
        let was_stalled = std::mem::replace(&mut self.stalled, stalled);
        if old.as_ref().is_none_or(|old| !Arc::ptr_eq(old, map)) {
            for (name, _, app) in map.routes.since(old.as_ref().map_or(&no_routes, |it| &it.routes))
            {
                self.follow_app(name, app, (map.id, now + KEEP_REMOVED));
            }
        }
        let names = BTreeSet::from_iter(was_stalled.keys().chain(self.stalled.keys()));
        for name in names.into_iter().filter(|it| was_stalled.get(*it) != self.stalled.get(*it)) {
            for own in [name.clone(), format!("{name}{GRPC_SUFFIX}")] {
                let Some(cluster) = self.clusters.get_mut(&own) else { continue };
                cluster.members.stalled = self.stalled.get(name).cloned().unwrap_or_default();
                if !self.refused.contains_key(&own) {
                    self.unsent_assignments.insert(cluster.assignment.clone());
                }
            }
        }
    }

    /// Removes the clusters that no version needs, once `is_unused` says so for a name and the
    /// first map that lacks it.
    pub(super) fn tidy(&mut self, now: Instant, is_unused: impl Fn(&str, MapId) -> bool) {
        let is_due = |name: &String, (map, at): &mut (_, _)| now >= *at && is_unused(name, *map);
        for (name, _) in self.unneeded.extract_if(.., is_due) {
            self.clusters.remove(&name);
            self.refused.remove(&name);
            self.inherited.remove(&name);
            self.unsent_clusters.insert(name);
        }
    }

    /// Returns the next response that Envoy is to get. Clusters come before their assignments.
    pub(super) fn respond(&mut self, now: Instant) -> Option<DeltaResponse> {
        let map = self.map.clone()?;
        let mut response = self.next_clusters(&map, now).or_else(|| self.next_assignments())?;
        self.last_nonce += 1;
        self.unacknowledged.insert(self.last_nonce);
        response.nonce = self.last_nonce.to_string();
        Some(response)
    }

    fn follow_app(&mut self, name: &str, app: Option<&AppRoutes>, removal: (MapId, Instant)) {
        let prefix = cluster_name(name, "");
        let mut unneeded = BTreeSet::new();
        for known in [names_under(&self.clusters, &prefix), names_under(&self.inherited, &prefix)] {
            unneeded.extend(known.into_iter().filter(|name| owner_of(name) == name));
        }
        if let Some(app) = app {
            let balancing = app.balancing(name);
            for version in app.versions() {
                let main = cluster_name(name, version.id);
                let members = Members {
                    endpoints: app.endpoints_of(version.backends),
                    preferred: balancing.preferred.get(version.id).cloned(),
                    rewrites_host: app.upstream_host != UpstreamHost::Preserve,
                    stalled: self.stalled.get(&main).cloned().unwrap_or_default(),
                };
                let grpc = balancing.needs_grpc_cluster().then(|| format!("{main}{GRPC_SUFFIX}"));
                for (is_grpc, own) in [(false, main)].into_iter().chain(grpc.map(|it| (true, it))) {
                    unneeded.remove(&own);
                    self.unneeded.remove(&own);
                    if version.share.up {
                        let mut settings = Settings::of(&balancing);
                        settings.http2 |= is_grpc;
                        self.set_cluster(name, own, settings, &members);
                    }
                }
            }
        }
        for name in unneeded {
            self.unneeded.entry(name).or_insert(removal);
        }
    }

    fn set_cluster(&mut self, app: &str, name: String, settings: Settings, members: &Members) {
        match self.clusters.get_mut(&name).filter(|old| old.settings == settings) {
            Some(old) if old.members == *members => {}
            Some(old) => {
                old.members = members.clone();
                if !self.refused.contains_key(&name) {
                    self.unsent_assignments.insert(old.assignment.clone());
                }
            }
            None => {
                let (_, assignment) = settings.resource(&name);
                self.refused.remove(&name);
                self.unsent_clusters.insert(name.clone());
                self.unsent_assignments.insert(assignment.clone());
                let members = members.clone();
                self.clusters
                    .insert(name, Cluster { app: app.into(), settings, assignment, members });
            }
        }
    }

    /// Envoy takes the good clusters of a response that it refuses, and asks for their assignments.
    /// The others are removed, because an older cluster of that name may lack TLS.
    fn drop_refused(&mut self, cause: &str) {
        for assignment in self.unsent_assignments.extract_if(.., |it| !self.subscribed.contains(it))
        {
            let name = owner_of(&assignment);
            let Some(cluster) = self.clusters.get(name) else { continue };
            self.refused.insert(name.to_owned(), (cluster.app.clone(), format!("{cause:.300}")));
            self.unsent_clusters.insert(name.to_owned());
        }
    }

    fn next_clusters(&mut self, map: &Published, now: Instant) -> Option<DeltaResponse> {
        match self.discovery {
            Discovery::Asked => self.find_unneeded_inherited(map, now),
            Discovery::Answered if !self.unsent_clusters.is_empty() => {}
            _ => return None,
        }
        self.discovery = Discovery::Answered;
        let mut response = DeltaResponse { type_url: CLUSTER_TYPE.into(), ..Default::default() };
        for name in std::mem::take(&mut self.unsent_clusters) {
            let wanted = self.clusters.get(&name).filter(|_| !self.refused.contains_key(&name));
            let Some((resource, assignment)) = wanted.map(|it| it.settings.resource(&name)) else {
                response.removed.push(name);
                continue;
            };
            if self.inherited.remove(&name).as_ref() != Some(&resource.version) {
                // A new cluster waits for its assignment, even if Envoy has one of that name.
                self.inherited.remove(&assignment);
                self.unsent_assignments.insert(assignment);
                response.resources.push(resource);
            }
        }
        Some(response)
    }

    fn find_unneeded_inherited(&mut self, map: &Published, now: Instant) {
        let apps = map.routes.apps.iter();
        let versions = apps.flat_map(|(name, app)| app.backends.keys().map(move |id| (name, id)));
        let needed = BTreeSet::from_iter(versions.map(|(app, id)| cluster_name(app, id)));
        for name in self.inherited.keys().filter(|name| owner_of(name) == *name) {
            if !needed.contains(name) && !self.clusters.contains_key(name) {
                self.unneeded.insert(name.clone(), (map.id, now + KEEP_INHERITED));
            }
        }
    }

    fn next_assignments(&mut self) -> Option<DeltaResponse> {
        let mut response = DeltaResponse { type_url: ASSIGNMENT_TYPE.into(), ..Default::default() };
        for name in self.unsent_assignments.extract_if(.., |name| self.subscribed.contains(name)) {
            let had = self.inherited.remove(&name);
            let resource = match self.clusters.get(owner_of(&name)) {
                Some(cluster) => cluster.members.resource(&name),
                None if had.is_some() => continue,
                // Envoy takes no other cluster while this one waits for its assignment.
                None => Members::default().resource(&name),
            };
            response
                .resources
                .extend((had.as_ref() != Some(&resource.version)).then_some(resource));
        }
        (!response.resources.is_empty()).then_some(response)
    }
}

fn names_under<T>(map: &BTreeMap<String, T>, prefix: &str) -> Vec<String> {
    let names = map.range(prefix.to_owned()..).map(|(name, _)| name);
    names.take_while(|name| name.starts_with(prefix)).cloned().collect()
}

#[cfg(test)]
mod tests;
