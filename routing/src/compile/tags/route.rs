//! Makes an app of one of Fabio's routes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serin_consul::{Instance, Weights};

use super::Tagged;
use super::fabio::{Carrier, Forwarding, RouteOptions, Unhonoured};
use super::votes::{self, Votes};
use crate::compile::{Options, Registered};
use crate::routes::{Address, identity};
use crate::rules::{AppKey, BalancingKey, Finding, Keys, TargetingKey, UpstreamHost, VersionKey};

const MAX_FINDINGS: usize = 10;

/// Stands for an instance that gets the route's traffic.
struct Target<'a> {
    service: &'a str,
    carrier: &'a Carrier,
    options: &'a RouteOptions,
}

/// Returns the route's keys and instances, or `None` if no instance carries it.
pub(super) fn compile(
    by_service: &BTreeMap<String, Vec<Carrier>>,
    options: &Options,
) -> Option<(Tagged, Vec<Registered>)> {
    let all =
        || by_service.iter().flat_map(|(name, list)| list.iter().map(move |it| (&**name, it)));
    let mut votes = Votes::default();
    for (_, carrier) in all() {
        carrier.options.iter().for_each(|it| votes.add(&it.forwarding, &carrier.registered));
    }
    let (mut targets, mut left_out) = (Vec::new(), BTreeMap::new());
    for (service, carrier) in all() {
        let cause = match &carrier.options {
            Ok(options) if Some(&&options.forwarding) == votes.winner() => {
                targets.push(Target { service, carrier, options });
                continue;
            }
            Ok(_) => "most of the route's instances have other options".to_owned(),
            Err(why) => format!("{:.300}", why.to_string()),
        };
        let is_open = !matches!(carrier.options, Err(Unhonoured::Restriction(_)));
        left_out.insert((is_open, service, &carrier.tag), cause);
    }
    targets.dedup_by_key(|target| identity(&target.carrier.registered.instance));

    // A refused route stays as a disabled app, or a shorter route would take its requests.
    let is_refused = targets.is_empty() || left_out.keys().any(|(is_open, ..)| !is_open);
    let effect = if is_refused { "the route is refused" } else { "this instance is left out" };
    let findings = left_out.into_iter().take(MAX_FINDINGS).map(|((_, service, tag), cause)| {
        Finding { key: format!("tag {tag:?} of {service}"), cause: format!("{cause}, so {effect}") }
    });

    let (mut keys, mut warnings) = match options.route_tags.serin {
        true => votes::keys(targets.iter().map(|target| &target.carrier.registered)),
        false => Default::default(),
    };
    keys.retain(|key, _| may_come_from_tag(key));
    let mut set = |key: &str, value: &str| {
        keys.retain(|own, _| !own.eq_ignore_ascii_case(key));
        keys.insert(key.to_owned(), value.into());
    };
    if let Some([host, path]) = &all().next()?.1.mount {
        set(AppKey::Hosts.name(), host);
        set(AppKey::Paths.name(), path);
    }
    if is_refused {
        set(AppKey::Disabled.name(), "true");
    }
    votes.winner().inspect(|forwarding| forwarding.write(&mut set));
    if votes.winner().is_some_and(|it| it.tls) && !keys.keys().any(|it| is_server_name(it)) {
        keys.insert(BalancingKey::UpstreamServerName.name().into(), server_name(&targets).into());
    }
    let instances = split(&targets, options, &mut keys);

    let mut rejected = Vec::new();
    if is_refused { &mut rejected } else { &mut warnings }.extend(findings);
    Some((Tagged { keys: keys.into(), rejected, warnings }, instances))
}

impl Forwarding {
    fn write(&self, mut set: impl FnMut(&str, &str)) {
        let Self { strip, prepend, rewrites_host, tls } = self;
        if strip.is_some() || prepend.is_some() {
            set(TargetingKey::StripPrefix.name(), strip.as_deref().unwrap_or("/"));
        }
        prepend.as_ref().inspect(|path| set(TargetingKey::RewritePath.name(), path));
        if *rewrites_host {
            set(AppKey::UpstreamHost.name(), UpstreamHost::AddressAndPort.word());
        }
        if *tls {
            set(BalancingKey::UpstreamTls.name(), "true");
        }
    }
}

/// The route itself says where it is, what becomes of the path, and which versions it has.
fn may_come_from_tag(key: &str) -> bool {
    use {AppKey::*, TargetingKey::*};
    !key.contains('/')
        && !matches!(AppKey::named(key), Some(Hosts | Paths | StripPath | Failover | Releases))
        && !matches!(TargetingKey::named(key), Some(RewritePath | StripPrefix))
}

fn is_server_name(key: &str) -> bool {
    BalancingKey::named(key) == Some(BalancingKey::UpstreamServerName)
}

/// Fabio verifies each instance's own address, and an app has one name for all of them.
fn server_name(targets: &[Target]) -> String {
    let name_of = |it: &Target| Address::of(&it.carrier.registered.instance).into_name();
    let mut names = BTreeSet::from_iter(targets.iter().map(name_of));
    let shared = names.pop_first().flatten().filter(|_| names.is_empty());
    let service = targets.first().map_or("", |target| target.service);
    shared.unwrap_or_else(|| format!("{service}.service.consul"))
}

/// Writes a version for each service and weight, and returns the instances with their versions.
///
/// As in Fabio, each healthy instance gets its own weight, and those with none share the rest.
fn split(targets: &[Target], options: &Options, keys: &mut Keys) -> Vec<Registered> {
    let is_healthy = |it: &Target| options.admits(it.carrier.registered.instance.health);
    // Weights that all fell to 0 would look like an operator's wish, and would prevent a hold.
    let counts_all = !targets.iter().any(is_healthy);
    let counted = || targets.iter().filter(|it| counts_all || is_healthy(it));
    let fixed: f64 = counted().map(|it| it.options.weight).sum();
    let others = counted().filter(|it| it.options.weight == 0.0).count();
    let total = if others == 0 { fixed } else { fixed.max(1.0) };
    let part_of = |target: &Target| match target.options.weight {
        0.0 => (1.0 - fixed).max(0.0) / others as f64,
        weight => weight / total,
    };

    let weighted = targets.iter().filter(|it| it.options.weight > 0.0);
    let weights = BTreeSet::from_iter(weighted.map(|it| (it.service, it.options.weight.to_bits())));
    // A version's id places users, so a canary keeps its id while its weight rises.
    let version_of = |&Target { service, options, .. }: &Target| match options.weight {
        0.0 => format!("{service}:rest"),
        _ if weights.range((service, 0)..=(service, u64::MAX)).nth(1).is_none() => {
            format!("{service}:weighted")
        }
        weight => format!("{service}:{weight}"),
    };
    let mut parts = BTreeMap::from_iter(targets.iter().map(|target| (version_of(target), 0.0)));
    counted().for_each(|target| *parts.entry(version_of(target)).or_default() += part_of(target));
    for (id, part) in parts {
        keys.insert(VersionKey::Weight.of(&id), format!("{:.6}", part * 100.0).into());
    }

    let in_version = |target: &Target| {
        let Registered { instance, create_index } = &target.carrier.registered;
        let mut own =
            Instance { tags: Vec::new(), weights: Weights::default(), ..Instance::clone(instance) };
        own.meta.insert("version".to_owned(), version_of(target));
        Registered { instance: Arc::new(own), create_index: *create_index }
    };
    targets.iter().map(in_version).collect()
}
