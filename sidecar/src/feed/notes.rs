//! Notes that filters store for the rules which a map omits, and the rebuilding of routes from a
//! map and its notes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost::Message;
use serde::{Deserialize, Serialize};
use serin_routemap::feed::{Addresses, AppChange, BalancingByApp, Notes, Update};
use serin_routing::routes::{AppRoutes, Backend, Backends, Hold, HoldKind, Origin, Routes};
use serin_routing::rules::{
    self, AppKey, Fallback, Releases, Rules, UpstreamHost, UpstreamPort, VersionKey,
};

use crate::util::clock;

/// The format version of notes. Raise it only for a change that an older reader would misread.
const FORMAT: u32 = 1;

/// The name of the note about the whole map. No app has this name.
pub(super) const WHOLE_MAP: &str = "";

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadMap {
    #[error("it does not decode: {0}")]
    Undecodable(#[from] prost::DecodeError),
    #[error("its notes cannot be read: {0}")]
    Notes(#[from] serde_json::Error),
    #[error("its notes are in format {0}, from a newer serin")]
    TooNew(u32),
    #[error("it is not a full map")]
    Partial,
}

#[derive(Serialize, Deserialize)]
struct MapNote {
    format: u32,
    prefix: Arc<str>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct AppNote {
    #[serde(skip_serializing_if = "is_default")]
    without_keys: bool,
    #[serde(skip_serializing_if = "is_default")]
    exposed: bool,
    /// Whether the app's removal is held.
    #[serde(skip_serializing_if = "is_default")]
    removed: bool,
    #[serde(skip_serializing_if = "is_default")]
    upstream_port: Option<UpstreamPort>,
    #[serde(skip_serializing_if = "is_default")]
    failover: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    disabled: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    min_healthy: BTreeMap<String, usize>,
    #[serde(skip_serializing_if = "is_default")]
    fallback: String,
    #[serde(skip_serializing_if = "is_default")]
    auto_releases: bool,
    /// The app's keys for targeting, and those of its versions.
    #[serde(skip_serializing_if = "is_default")]
    targeting: BTreeMap<String, String>,
    /// Whether a rewritten `Host` has the instance's port.
    #[serde(skip_serializing_if = "is_default")]
    host_has_port: bool,
    /// The app's keys for balancing.
    #[serde(skip_serializing_if = "is_default")]
    balancing: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    zone: Option<Arc<str>>,
    /// While the map has an override, this is each version's weight without it, and whether the
    /// version has the group `default`.
    #[serde(skip_serializing_if = "is_default")]
    split: Option<BTreeMap<String, (u64, bool)>>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) fn of_map(routes: &Routes) -> Vec<u8> {
    serde_json::to_vec(&MapNote { format: FORMAT, prefix: routes.prefix.clone() })
        .unwrap_or_default()
}

/// Encodes an app's note. The note is empty for most apps, and for an app that does not exist.
pub(super) fn of_app(app: Option<&AppRoutes>) -> Vec<u8> {
    let note = app.map(|app| {
        let (is_overridden, app) = (app.overridden.is_some(), app.without_override());
        let versions = || app.rules.versions.iter();
        let split =
            app.versions().map(|it| (it.id.to_owned(), (it.share.weight, it.share.default)));
        AppNote {
            split: is_overridden.then(|| split.collect()),
            fallback: app.rules.fallback.as_ref().map(Fallback::to_string).unwrap_or_default(),
            auto_releases: app.rules.releases == Releases::Auto,
            balancing: app.rules.balancing.to_keys().map(|(key, it)| (key.into(), it)).collect(),
            zone: app.zone.clone(),
            targeting: app.rules.targeting_keys().collect(),
            host_has_port: app.upstream_host == UpstreamHost::AddressAndPort,
            without_keys: app.origin == Origin::Tag,
            exposed: app.rules.exposed,
            removed: app.hold.as_ref().is_some_and(|hold| hold.kind == HoldKind::Removal),
            upstream_port: app.rules.upstream_port.clone(),
            failover: app.rules.failover.clone(),
            disabled: versions().filter(|(_, it)| it.disabled).map(|(id, _)| id.clone()).collect(),
            min_healthy: versions()
                .filter_map(|(id, it)| Some((id.clone(), it.min_healthy?)))
                .collect(),
        }
    });
    note.filter(|note| !is_default(note))
        .and_then(|note| serde_json::to_vec(&note).ok())
        .unwrap_or_default()
}

/// Rebuilds routes from a full update and its notes.
pub(crate) fn routes_of(body: &[u8]) -> Result<Routes, BadMap> {
    let (update, Notes { by_app: notes, .. }) = (Update::decode(body)?, Notes::decode(body)?);
    let map_note = notes.get(WHOLE_MAP).filter(|_| update.base.is_none()).ok_or(BadMap::Partial)?;
    let MapNote { format, prefix } = serde_json::from_slice(map_note)?;
    if format > FORMAT {
        return Err(BadMap::TooNew(format));
    }
    let mut routes =
        Routes { saved_as: Some(update.map), from_filter: true, prefix, ..Routes::default() };
    let mut balancing = BalancingByApp::decode(body)?.by_app;
    for app in update.changes {
        let preferred = balancing.remove(&app.name).unwrap_or_default().preferred;
        let note = notes.get(&app.name).map(|note| serde_json::from_slice(note)).transpose()?;
        routes.apps.insert(
            app.name.as_str().into(),
            Arc::new(restore(app, note.unwrap_or_default(), &preferred)),
        );
    }
    Ok(routes)
}

fn restore(app: AppChange, note: AppNote, preferred: &BTreeMap<String, Addresses>) -> AppRoutes {
    let (mut keys, mut backends) = (rules::Keys::new(), BTreeMap::new());
    for version in app.versions {
        let (id, mut share) = (version.id, version.share.unwrap_or_default());
        if let Some(split) = &note.split {
            (share.weight, share.default) = split.get(&id).copied().unwrap_or_default();
        }
        let minimum = note.min_healthy.get(&id);
        let groups = version.groups.unwrap_or_default();
        let value = |key| match key {
            VersionKey::Weight => (share.weight as f64 / 1e9).to_string(),
            VersionKey::Groups => rules::write_groups(&groups, share.default),
            // The note has these, and they are added below.
            VersionKey::Match | VersionKey::Lane | VersionKey::Mirror => String::new(),
            VersionKey::Candidate => share.candidate.to_string(),
            VersionKey::Disabled => note.disabled.contains(&id).to_string(),
            VersionKey::MinHealthy => minimum.map(usize::to_string).unwrap_or_default(),
            // The map's weights already say what became of each build.
            VersionKey::WeightFor | VersionKey::DisabledFor => String::new(),
        };
        keys.extend(VersionKey::ALL.iter().map(|&key| (key.of(&id), value(key).into_bytes())));
        let in_zone = |backend: Backend| {
            let is_among = |all: &Addresses| {
                backend.endpoints().any(|own| all.sorted.binary_search(&own.address).is_ok())
            };
            let zone = note.zone.as_deref().filter(|_| preferred.get(&id).is_some_and(is_among));
            backend.in_zone(zone.map(str::to_owned))
        };
        let serving = Vec::from_iter(Backend::behind(&version.endpoints).into_iter().map(in_zone));
        let minimum_waived = share.up && minimum.is_some_and(|minimum| serving.len() < *minimum);
        backends.insert(
            id,
            Arc::new(Backends { minimum_waived, ..Backends::new(serving, Vec::new()) }),
        );
    }
    let settings = app.settings.unwrap_or_default();
    let host = match (settings.rewrite_host, note.host_has_port) {
        (false, _) => UpstreamHost::Preserve,
        (true, false) => UpstreamHost::Address,
        (true, true) => UpstreamHost::AddressAndPort,
    };
    keys.insert(AppKey::Fallback.name().to_owned(), note.fallback.into());
    let noted = note.balancing.into_iter().chain(note.targeting);
    keys.extend(noted.map(|(key, value)| (key, value.into_bytes())));
    let Rules {
        versions,
        balancing,
        targeting,
        scale_mode,
        fallback,
        canary_tags,
        rollout_settings,
        ..
    } = rules::read("", &app.name, &keys, false).rules;
    let rules = Rules {
        key: settings.key,
        disabled: settings.disabled,
        hosts: settings.hosts,
        paths: settings.paths,
        strip_path: settings.strip_path,
        failover: note.failover,
        upstream_host: Some(host),
        upstream_port: note.upstream_port,
        salt: settings.salt,
        exposed: note.exposed,
        rollout: None,
        written_versions: None,
        releases: if note.auto_releases { Releases::Auto } else { Releases::Manual },
        fallback,
        canary_tags,
        rollout_settings,
        balancing,
        targeting,
        scale_mode,
        versions,
    };
    let backends =
        rules.versions.keys().map(|id| (id.clone(), backends.remove(id).unwrap_or_default()));
    let backends = backends.collect();
    let origin = if note.without_keys { Origin::Tag } else { Origin::Keys };
    let removal = || Hold { kind: HoldKind::Removal, cause: String::new(), since: clock::now() };
    let mut routes = AppRoutes::restored(rules, origin, backends, note.removed.then(removal));
    routes.zone = note.zone;
    routes
}
