//! Keeps a rollout's weights and verdict with the build that earned them.
//!
//! Nomad gives the tag `canary` to each new build in turn. A rollout of that tag therefore records
//! the index by which its instances were registered. The result depends only on what Consul says
//! now, so every sidecar agrees on it, with or without a controller.

use std::sync::Arc;

use serin_consul::Instance;

use super::table::Table;
use crate::routes::{Backends, Exclusion};
use crate::rules::{Build, Rules, Weight};

/// `create_index` gives `None` for an instance of another datacenter, whose indexes are unrelated.
pub(super) fn follow(mut table: Table, create_index: impl Fn(&Instance) -> Option<u64>) -> Table {
    let written = table.rules.clone();
    let marked = written.versions.iter();
    for (id, version) in
        marked.filter(|(_, it)| it.weight_for.is_some() || it.disabled_for.is_some())
    {
        let backends = table.assignment.versions[id].clone();
        let remains = |build: &Build| {
            backends.instances().filter_map(&create_index).any(|at| at <= build.registered_until)
        };
        let mut rules = table.rules.to_adjust();
        if version.disabled_for.as_ref().is_some_and(|build| !remains(build)) {
            rules.versions.entry(id.clone()).and_modify(|version| {
                (version.disabled, version.build_has_left) = (false, true);
            });
        }
        match &version.weight_for {
            // While the rollout runs, the scheduler may still be starting the build's instances.
            Some(build) if remains(build) && rules.rollout.as_ref() == Some(&build.round) => {}
            Some(build) if remains(build) => {
                let is_new = |it: &Instance| create_index(it) > Some(build.registered_until);
                table.assignment.versions.insert(id.clone(), Arc::new(without(&backends, is_new)));
            }
            // If every instance has vanished, the weight stays, so that a hold can keep them.
            Some(build)
                if backends.instances().next().is_some()
                    || build.heirs.iter().any(|heir| table.has_enough(heir)) =>
            {
                pass_on(&mut rules, id, build);
            }
            _ => {}
        }
        table.rules = Arc::new(rules);
    }
    table
}

fn without(backends: &Backends, is_new: impl Fn(&Instance) -> bool) -> Backends {
    let (new, serving): (Vec<_>, _) =
        backends.serving.iter().cloned().partition(|backend| is_new(&backend.instance));
    let new = new.into_iter().map(|backend| (backend.instance, Exclusion::NewBuild));
    Backends::new(serving, backends.excluded.iter().cloned().chain(new).collect())
}

/// Takes the traffic from the version. The heirs get it, unless other versions have weight.
fn pass_on(rules: &mut Rules, id: &str, build: &Build) {
    let Some(version) = rules.versions.get_mut(id) else { return };
    let (weight, mut has_default) = (version.weight.replace(Weight::ZERO), version.default);
    version.set_default(false);
    version.build_has_left = true;
    let is_split = rules.versions.values().any(|version| version.weight > Some(Weight::ZERO));
    for (_, heir) in rules.versions.iter_mut().filter(|(id, _)| build.heirs.contains(id)) {
        heir.weight = if is_split { heir.weight } else { weight };
        heir.set_default(heir.default || std::mem::take(&mut has_default));
    }
}
