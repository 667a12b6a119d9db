//! The checks that span several of an app's keys. Each removes what it rejects from the rules.

use std::collections::{BTreeMap, BTreeSet};

use serin_routemap::KeyKind;

use super::findings::Findings;
use super::{
    AppKey, CATCH_ALL, Rules, TargetingKey, VersionKey, Weight, client_ip, default_hosts, limits,
};

/// Rejects `hosts` if there are too many combinations of host and path. Rejecting `paths` instead
/// would make the app match more requests.
pub(super) fn check_mounts(rules: &mut Rules, app: &str, rejected: &mut Findings) {
    if let Err(limit) = limits::MOUNTS.check(rules.hosts.len() * rules.paths.len()) {
        rejected.add(AppKey::Hosts.name(), || limit.to_string());
        rules.hosts = default_hosts(app);
    }
}

/// Rejects percentages that are mixed with plain weights or do not total 100. `percentages` lists
/// the versions whose weight is written with `%`.
pub(super) fn check_percentages(
    rules: &mut Rules,
    percentages: BTreeSet<String>,
    rejected: &mut Findings,
) {
    if percentages.is_empty() {
        return;
    }
    let total: u128 = weights(rules).map(|(_, weight)| u128::from(weight.billionths())).sum();
    let one = u128::from(Weight::ONE.billionths());
    let cause = if weights(rules).any(|(id, _)| !percentages.contains(id)) {
        "if one weight is a percentage, all above 0 must be".to_owned()
    } else if total != 100 * one {
        format!("the percentages total {}, not 100", total as f64 / one as f64)
    } else {
        return;
    };
    for (id, version) in &mut rules.versions {
        if percentages.contains(id) || version.weight > Some(Weight::ZERO) {
            version.weight = None;
            rejected.add(&VersionKey::Weight.of(id), || cause.clone());
        }
    }
}

/// Rejects a version's groups if a version with an earlier id has one of them. Returns whether
/// there was no such conflict.
pub(super) fn check_groups(rules: &mut Rules, rejected: &mut Findings) -> bool {
    let mut is_clean = true;
    let mut owners = BTreeMap::<Option<String>, &String>::new();
    for (id, version) in &mut rules.versions {
        let exact = version.groups.exact.iter().map(|key| Some(key.to_ascii_lowercase()));
        let claims: Vec<_> = exact.chain(version.default.then_some(None)).collect();
        if let Some((group, owner)) = claims.iter().find_map(|claim| owners.get_key_value(claim)) {
            let group = group.as_deref().unwrap_or("default");
            let cause = || format!("version {owner:?} has the group {group:?} too");
            rejected.add(&VersionKey::Groups.of(id), cause);
            (version.groups, version.written_groups, version.default) = Default::default();
            is_clean = false;
        } else {
            owners.extend(claims.into_iter().map(|claim| (claim, id)));
        }
    }
    is_clean
}

pub(super) fn check_void_weights(rules: &Rules, warnings: &mut Findings) {
    let default = rules.versions.iter().find(|(_, version)| version.default && !version.disabled);
    let Some((default, _)) = default else { return };
    for (id, _) in weights(rules).filter(|(id, _)| *id != default) {
        warnings.add(&VersionKey::Weight.of(id), || {
            format!("the weight has no effect while version {default:?} has the group default")
        });
    }
}

pub(super) fn check_client_ips(rules: &Rules, warnings: &mut Findings) {
    for (id, version) in rules.versions.iter().filter(|_| rules.key.kind() == KeyKind::ClientIp) {
        if let Some(cause) = version.groups.exact.iter().find_map(|it| client_ip::mismatch(it)) {
            warnings.add(&VersionKey::Groups.of(id), || cause);
        }
    }
}

pub(super) fn check_cookie(rules: &Rules, warnings: &mut Findings) {
    if rules.targeting.cookie_lifetime.is_some() && rules.key.kind() != KeyKind::Cookie {
        let cause = "it has no effect until groupingStrategy names a cookie, as in cookie:visitor";
        warnings.add(TargetingKey::SetCookie.name(), || cause.to_owned());
    }
}

/// Adds the version `all`, in which an exposed app's tagged instances serve until its keys split
/// the traffic. Keys that only set a version apart, such as `feature_candidate` or a weight of 0,
/// do not count as a split.
pub(super) fn add_catch_all(rules: &mut Rules) {
    let versions = || rules.versions.values();
    let takes_all = versions().any(|it| {
        let is_set_apart =
            it.weight.is_none() && (it.candidate || it.lane.is_some() || it.disabled);
        it.default || (rules.weight_of(it) > Weight::ZERO && !is_set_apart)
    });
    if !takes_all && versions().filter(|version| version.weight.is_some()).count() <= 1 {
        let has_others = rules.versions.keys().any(|id| id != CATCH_ALL);
        let all = rules.versions.entry(CATCH_ALL.to_owned()).or_default();
        all.weight = all.weight.or(has_others.then_some(Weight::ONE));
    }
}

/// Returns the weights above 0, with their version ids.
fn weights(rules: &Rules) -> impl Iterator<Item = (&String, Weight)> {
    let weights = rules.versions.iter().filter_map(|(id, version)| Some((id, version.weight?)));
    weights.filter(|(_, weight)| *weight > Weight::ZERO)
}
