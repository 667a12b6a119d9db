//! One instance of a very large app fails.

use std::net::SocketAddr;
use std::time::Duration;

use serin_tests::{Meter, Process};

use crate::contender::{Change, Contender, Observer};
use crate::figures::{interleave, number, table};
use crate::proxies::Host;
use crate::rig::{self, Rig, Source, set};

const INSTANCES: usize = 6369;
const ROUNDS: usize = 5;

/// The rig gives each app this many instances, half of them of each version.
const OWN_INSTANCES: usize = 6;

pub(crate) fn run() -> String {
    let world = rig::world();
    let rig = Rig::new(&world);
    let addresses = Vec::from_iter((OWN_INSTANCES..INSTANCES).map(|_| world.address()));
    let [(small, _), (large, _backends)] =
        [app(&rig, "small", &[]), app(&rig, "large", &addresses)];
    let mut apps = [small, large];
    let cpu = |it: &Contender| it.sidecar.as_ref().unwrap().process.cpu_time();
    let before = apps.each_ref().map(cpu);
    let times = interleave(2, ROUNDS, |at| apps[at].round(&rig));
    let changes = ROUNDS * (apps[0].turns + 1);
    let cpu = [0, 1].map(|at| (cpu(&apps[at]) - before[at]).as_secs_f64() * 1e3 / changes as f64);

    let bytes = [(0, "small"), (1, "large")].map(|(at, prefix)| {
        let meter = Meter::start(&world, rig.cluster.rpc_address());
        let _sidecar = super::sidecar(&rig, "--server", meter.address, &["--prefix", prefix]);
        // The first round lets the stream begin, with its copy of the whole service.
        apps[at].round(&rig);
        meter.take();
        let changes = apps[at].round(&rig).len() + 1;
        (meter.take() / changes).to_string()
    });
    let row = |label: &str, [small, large]: [String; 2]| [label.to_owned(), small, large];
    table(
        [&super::heading(&rig, "One instance fails or recovers"), "Of 6", "Of 6,369"],
        [
            row("Bytes read", bytes),
            row("Until nginx reroutes, median, ms", [0, 1].map(|at| number(times[at].median()))),
            row("Times that of 6", [String::new(), times[1].ratio_to(&times[0]).to_string()]),
            row("The sidecar's CPU, ms", cpu.map(number)),
        ],
    )
}

/// Version `v1` has all traffic only while all its instances pass, so one check reroutes the app.
fn app(rig: &Rig, prefix: &str, more: &[SocketAddr]) -> (Contender, Vec<Process>) {
    let mut serin =
        Contender::serin_under(rig, Change::Weights, Host::Nginx, Source::Gossip, prefix);
    let Observer::Proxy(_, app) = &serin.observer else { unreachable!() };
    let backends = rig.add_instances(app, "v1", more);
    let key = |name| format!("{prefix}/{app}/versions/v1/{name}");
    let all = (more.len() + OWN_INSTANCES / 2).to_string();
    rig.write(&[set(&key("minHealthy"), &all), set(&key("groups"), "default")]);
    rig.write(&rig::weights(prefix, app, [0, 1]));
    serin.writes = [0, 1].map(|healthy| rig.only_healthy(app, healthy)[..1].to_vec());
    (serin.turns, serin.rest) = (19, Duration::from_millis(200));
    (serin.ready(), backends)
}
