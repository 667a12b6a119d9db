//! The JSON form of routes, as `plan --json` and `/v1/routes` give it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Serialize, Serializer};
use serin_consul::{Health, Instance};

use super::{AppRoutes, Backend, Exclusion, Hold, Override, Routes, VersionRoutes, meta_version};
use crate::rules::{Fallback, Finding, Releases, Rules, ScaleMode, UpstreamHost, VersionRules};

#[derive(Serialize)]
struct Document<'a> {
    apps: BTreeMap<&'a str, AppDocument<'a>>,
}

#[derive(Serialize)]
struct AppDocument<'a> {
    disabled: bool,
    hosts: &'a [String],
    paths: Vec<&'a str>,
    strip_path: bool,
    grouping_key: String,
    hash_salt: &'a str,
    scale_mode: ScaleMode,
    upstream_host: UpstreamHost,
    failover_datacenters: &'a [String],
    fallback: Option<String>,
    releases: Releases,
    /// The keys of targeting that are set.
    targeting: BTreeMap<&'static str, String>,
    /// The keys of balancing that differ from their defaults.
    balancing: BTreeMap<&'static str, String>,
    /// The versions that are serving by fallback.
    by_fallback: Vec<&'a str>,
    r#override: Option<&'a Override>,
    versions: BTreeMap<&'a str, VersionDocument<'a>>,
    unassigned: Vec<Excluded<'a>>,
    rejected: &'a [Finding],
    warnings: Vec<&'a Finding>,
    held: Option<&'a Hold>,
    /// Why the app's requests get 503, if they do.
    unserved: Option<String>,
}

#[derive(Serialize)]
struct VersionDocument<'a> {
    up: bool,
    /// Whether the version is known only by its instances' meta.
    keyless: bool,
    disabled: bool,
    weight: f64,
    share: f64,
    groups: &'a [String],
    r#match: &'a str,
    lane: Option<&'a str>,
    /// The fraction of the app's requests that is copied to the version.
    mirror: f64,
    feature_candidate: bool,
    min_healthy: usize,
    instances: Vec<Serving<'a>>,
    excluded: Vec<Excluded<'a>>,
}

#[derive(Serialize)]
struct Identity<'a> {
    datacenter: &'a str,
    node: &'a str,
    id: &'a str,
    address: &'a str,
    /// The check that fails or warns.
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<&'a str>,
}

#[derive(Serialize)]
struct Serving<'a> {
    #[serde(flatten)]
    identity: Identity<'a>,
    port: u16,
    weight: u32,
    resolved: &'a [IpAddr],
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<&'a str>,
    /// What is wrong with an instance that serves only because of a hold or `--allow-warning`.
    #[serde(skip_serializing_if = "Option::is_none")]
    despite: Option<String>,
}

#[derive(Serialize)]
struct Excluded<'a> {
    #[serde(flatten)]
    identity: Identity<'a>,
    /// The port that the instance is registered with.
    port: u16,
    cause: String,
}

impl Serialize for Routes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let apps = self.apps.iter().map(|(name, routes)| (&**name, app(routes))).collect();
        Document { apps }.serialize(serializer)
    }
}

fn app(routes: &AppRoutes) -> AppDocument<'_> {
    let Rules {
        disabled,
        hosts,
        paths,
        strip_path,
        salt,
        scale_mode,
        failover,
        key: _,
        upstream_host: _,
        upstream_port: _,
        rollout: _,
        exposed: _,
        fallback,
        releases,
        canary_tags: _,
        rollout_settings: _,
        balancing,
        targeting,
        written_versions: _,
        versions: _,
    } = &*routes.rules;
    AppDocument {
        disabled: *disabled,
        hosts,
        paths: paths.iter().map(|path| if path.is_empty() { "/" } else { path }).collect(),
        strip_path: *strip_path,
        grouping_key: routes.rules.grouping_key(),
        hash_salt: salt,
        scale_mode: *scale_mode,
        upstream_host: routes.upstream_host,
        failover_datacenters: failover,
        fallback: fallback.as_ref().map(Fallback::to_string),
        releases: *releases,
        targeting: targeting.to_keys().collect(),
        balancing: balancing.to_keys().collect(),
        by_fallback: routes.fallback_versions(),
        r#override: routes.overridden.as_ref().map(|(it, _)| &**it),
        versions: routes.all_versions().map(|each| (each.id, version(routes, &each))).collect(),
        unassigned: routes
            .unassigned
            .iter()
            .filter(|it| meta_version(it).is_none_or(|id| !routes.keyless.contains_key(id)))
            .map(|instance| excluded(instance, &Exclusion::NoVersion))
            .collect(),
        rejected: &routes.rejected,
        warnings: routes.warnings.iter().chain(&routes.stranded).collect(),
        held: routes.hold.as_ref(),
        unserved: routes.unserved().map(|unserved| unserved.cause),
    }
}

fn version<'a>(app: &AppRoutes, version: &VersionRoutes<'a>) -> VersionDocument<'a> {
    let VersionRoutes { id, rules, backends, share, part } = *version;
    let VersionRules {
        disabled,
        written_groups,
        candidate,
        rule,
        lane,
        mirror,
        min_healthy,
        weight: _,
        groups: _,
        default: _,
        weight_for: _,
        disabled_for: _,
        build_has_left: _,
        by_fallback: _,
    } = rules;
    let (serving, idle) =
        backends.serving.split_at(if share.up { backends.serving.len() } else { 0 });
    let idle = idle.iter().map(|backend| excluded(&backend.instance, &Exclusion::VersionDown));
    VersionDocument {
        up: share.up,
        keyless: !app.backends.contains_key(id),
        disabled: *disabled,
        weight: version.weight(),
        share: part,
        groups: written_groups,
        r#match: rule.as_ref().map_or("", |rule| &rule.text),
        lane: lane.as_deref(),
        mirror: mirror.map_or(0.0, |part| part.fraction()),
        feature_candidate: *candidate,
        min_healthy: min_healthy.unwrap_or(1),
        instances: serving.iter().map(self::serving).collect(),
        excluded: idle
            .chain(backends.excluded.iter().map(|(instance, why)| excluded(instance, why)))
            .collect(),
    }
}

fn serving(backend: &Backend) -> Serving<'_> {
    let Backend { instance, port, weight, resolved, missed_since } = backend;
    let despite = match instance.health {
        _ if missed_since.is_some() => Some("it is no longer registered".to_owned()),
        Health::Passing => None,
        Health::Warning => Some(Exclusion::Warning.to_string()),
        Health::Critical => Some(Exclusion::Critical.to_string()),
        Health::Maintenance => Some(Exclusion::Maintenance.to_string()),
    };
    Serving {
        identity: identity(instance),
        port: *port,
        weight: *weight,
        resolved,
        zone: instance.zone(),
        despite,
    }
}

fn excluded<'a>(instance: &'a Instance, why: &Exclusion) -> Excluded<'a> {
    Excluded { identity: identity(instance), port: instance.port, cause: why.to_string() }
}

fn identity(instance: &Instance) -> Identity<'_> {
    let Instance { datacenter, node, id, address, .. } = instance;
    Identity { datacenter, node, id, address, check: instance.failing_check() }
}
