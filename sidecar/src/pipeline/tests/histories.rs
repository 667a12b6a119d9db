//! Random histories of one app, seen from a filter that follows the real feed.

mod cluster;
mod rig;

use std::collections::BTreeSet;

use fastrand::Rng;
use serin_consul::Health;

use cluster::{Cluster, Disk, Step, VERSIONS};
use rig::{Rig, Served};

const HISTORIES: u64 = 2000;
const STEPS: usize = 14;

#[test]
fn no_history_refuses_or_misdirects_a_request_and_no_restart_changes_a_route() {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = setting("SERIN_TEST_SEED").unwrap_or(0);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _timers = runtime.enter();
    let mut seen = Seen::default();
    for seed in first..first + setting("SERIN_TEST_HISTORIES").unwrap_or(HISTORIES) {
        let mut journal = Vec::new();
        if let Err(broken) = run(seed, &mut journal, &mut seen) {
            panic!("SERIN_TEST_SEED={seed}: {broken}, after\n{}", journal.join("\n"));
        }
    }
    let Seen { rescues, rollbacks_beside_a_typo, restarts_in_trouble, reuses } = seen;
    assert!(
        rescues.min(rollbacks_beside_a_typo).min(restarts_in_trouble).min(reuses) > 20,
        "{seen:?}"
    );
}

/// How often the histories reached the cases that matter.
#[derive(Clone, Copy, Debug, Default)]
struct Seen {
    rescues: usize,
    rollbacks_beside_a_typo: usize,
    restarts_in_trouble: usize,
    reuses: usize,
}

fn run(seed: u64, journal: &mut Vec<String>, seen: &mut Seen) -> Result<(), String> {
    let mut rng = Rng::with_seed(seed);
    let mut cluster = Cluster::new(&mut rng);
    journal.push(format!("{cluster:?}"));
    let mut rig = Rig::start(&cluster);
    // A version stays disabled while a bad key or a hold keeps it from being enabled.
    let mut off = BTreeSet::new();
    for _ in 0..STEPS {
        let (step, before) = (cluster.draw(&mut rng), rig.served());
        journal.push(format!("{step:?}, with {before:?}"));
        cluster.take(&step);
        off.extend(cluster.disabled());
        if let Step::Restart { disk, consul_is_late } = step {
            seen.restarts_in_trouble +=
                usize::from(disk != Disk::Fresh && cluster.expected().is_none());
            rig.restart(disk);
            if consul_is_late {
                rig.give_up_on_consul();
                require(
                    rig.served() == before,
                    "a restart without Consul changed the routes",
                    &rig,
                )?;
                rig.restart_proxy();
                require(rig.served() == before, "a new proxy got other routes", &rig)?;
            }
            rig.follow(&cluster);
            require(rig.served() == before, "a restart changed the routes", &rig)?;
        } else {
            rig.follow(&cluster);
        }
        check(&cluster, &step, &before, &rig, &off, seen)?;
        if rig.follows_the_keys() {
            off = cluster.disabled();
        }
    }
    Ok(())
}

fn check(
    cluster: &Cluster,
    step: &Step,
    before: &Served,
    rig: &Rig,
    off: &BTreeSet<&str>,
    seen: &mut Seen,
) -> Result<(), String> {
    let served = rig.served();
    if let Some(expected) = cluster.expected() {
        require(served == expected, &format!("good keys ask for {expected:?}"), rig)?;
    }

    let is_on = |version: &str| !off.contains(version) && !cluster.is_disabled();
    let still_able = before.iter().any(|(version, address)| {
        cluster
            .at(address)
            .is_some_and(|it| it.health == Health::Passing && is_on(it.label) && is_on(version))
    });
    require(
        !still_able || !served.is_empty(),
        "requests are refused beside a healthy instance",
        rig,
    )?;
    seen.rescues += usize::from(still_able && cluster.expected().is_none());

    if matches!(step, Step::RollBack) && is_on(VERSIONS[0]) && cluster.can_serve_alone(VERSIONS[0])
    {
        seen.rollbacks_beside_a_typo += usize::from(cluster.has_typo());
        require(!served.is_empty(), "the rollback left nothing to serve", rig)?;
    }

    let disabled = cluster.disabled();
    seen.reuses += usize::from(before.iter().any(|(_, address)| cluster.is_given_away(address)));
    for (version, address) in &served {
        let is_off = cluster
            .at(address)
            .is_some_and(|it| it.health == Health::Maintenance || disabled.contains(it.label));
        let is_off = is_off || cluster.is_disabled() || disabled.contains(version.as_str());
        require(!is_off, "something that is switched off gets requests", rig)?;
        require(!cluster.is_given_away(address), "another service gets requests", rig)?;
        require(!cluster.is_long_gone(address), "an address is held for over a minute", rig)?;
    }
    Ok(())
}

fn require(holds: bool, otherwise: &str, rig: &Rig) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("{otherwise}: the filter has {:?}", rig.served())) }
}
