//! What a fleet of controllers writes to Raft, and how fast it still acts.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serin_tests::{Backend, Instance, Load, Ran, wait_until};

use crate::figures::{Spread, number, table};
use crate::proxies::Host;
use crate::rig::{self, Rig};

const APPS: [&str; 5] = ["a", "b", "c", "d", "e"];

/// Every sidecar has counted the fleet by then.
const SETTLE: Duration = Duration::from_secs(20);
const QUIET: Duration = Duration::from_secs(30);
const PEAK_SECONDS: usize = 5;
const TRIES: usize = 5;

const LABELS: [&str; 10] = [
    "Raft writes in 30 s before any sidecar starts",
    "Raft writes in 30 s, idle",
    "Raft writes in 30 s, five rollouts paused",
    "Raft writes a second during five rollouts, mean",
    "The same, in the busiest 5 s",
    "The server's CPU while idle, % of a core",
    "The same during the rollouts",
    "Five rollouts of three 10 s steps, s",
    "`serin set --wait`, ms",
    "From a failing canary's first request to its rollback, ms",
];

pub(crate) fn run() -> String {
    let [(heading, many), (_, few)] = [100, 5].map(measure);
    let rows = LABELS.into_iter().zip(few).zip(many);
    table([&heading, "5", "100"], rows.map(|((label, few), many)| [label.to_owned(), few, many]))
}

fn measure(size: usize) -> (String, [String; LABELS.len()]) {
    let world = rig::world();
    let rig = Rig::new(&world);
    let consul = rig.consul();
    APPS.iter().for_each(|app| consul.deploy(&world, app, &[("v1", 1), ("v2", 0)]));
    let quiet_writes = || {
        let before = consul.raft_writes();
        sleep(QUIET);
        (consul.raft_writes() - before).to_string()
    };
    let cpu_since = |(cpu, at): (Duration, Instant)| {
        number((consul.process.cpu_time() - cpu).div_duration_f64(at.elapsed()) * 100.0)
    };
    let now = || (consul.process.cpu_time(), Instant::now());
    let alone = quiet_writes();
    let start = |_| super::sidecar(&rig, "--server", rig.cluster.rpc_address(), &["--controller"]);
    let sidecars = Vec::from_iter((0..size).map(start));
    let proxy = Host::Nginx.start(&world, &sidecars[0]);
    sleep(SETTLE);
    let since = now();
    let (idle, idle_cpu) = (quiet_writes(), cpu_since(since));

    let waits = [(); TRIES].map(|()| {
        sleep(Duration::from_secs(1));
        let (weight, started) = (format!("v1={}", fastrand::u32(2..1_000_000)), Instant::now());
        serin(&rig, &["set", "a", &weight, "--wait"]);
        started.elapsed().as_secs_f64() * 1e3
    });

    for app in APPS {
        start_rollout(&rig, app);
        serin(&rig, &["rollout", "pause", app]);
    }
    sleep(SETTLE);
    let paused = quiet_writes();
    let loads = APPS.map(|app| Load::light(proxy.address, app));
    let (since, mut writes) = (now(), vec![consul.raft_writes()]);
    APPS.iter().for_each(|app| drop(serin(&rig, &["rollout", "resume", app, "--detach"])));
    while APPS.iter().any(|app| phase(&rig, app) != "promoted") {
        assert!(writes.len() < 600, "the rollouts did not end");
        sleep((since.1 + Duration::from_secs(writes.len() as u64)) - Instant::now());
        writes.push(consul.raft_writes());
    }
    let (took, busy_cpu) = (since.1.elapsed().as_secs_f64(), cpu_since(since));
    let mean = (consul.raft_writes() - writes[0]) as f64 / took;
    let peak = writes.windows(PEAK_SECONDS + 1).map(|it| it[PEAK_SECONDS] - it[0]).max().unwrap();
    drop(loads);

    let rollbacks = ["f", "g", "h", "i", "j"].map(|app| {
        let bad = Backend::failing("v2", world.address());
        consul.register(&Instance::new(app, "v1", world.backend("v1")));
        consul.register(&Instance::new(app, "v2", bad.address()));
        consul.set_weights(app, &[("v1", 1), ("v2", 0)]);
        start_rollout(&rig, app);
        sleep(Duration::from_secs(3));
        let (_load, started) = (Load::careless(proxy.address, app), Instant::now());
        wait_until("the rollback", || phase(&rig, app) == "rolled_back");
        started.elapsed().as_secs_f64() * 1e3
    });
    let figures = [
        alone,
        idle,
        paused,
        number(mean),
        number(peak as f64 / PEAK_SECONDS as f64),
        idle_cpu,
        busy_cpu,
        number(took),
        Spread::of(&waits).to_string(),
        Spread::of(&rollbacks).to_string(),
    ];
    (super::heading(&rig, "Sidecars, all controllers"), figures)
}

fn serin(rig: &Rig, args: &[&str]) -> Ran {
    let ran = Ran::of(&mut rig.consul().serin(rig.world, args));
    ran.says(0, &[]);
    ran
}

/// The sidecars share two cores with the proxy, so latency is not judged.
fn start_rollout(rig: &Rig, app: &str) {
    let plan = ["--to", "v2", "--detach", "--steps", "25,50,100", "--step-time", "10s"];
    serin(rig, &[&["rollout", "start", app, "--latency-tolerance", "10000"], &plan[..]].concat());
}

fn phase(rig: &Rig, app: &str) -> String {
    let state = rig.consul().get(&format!("/v1/kv/serin/rollouts/{app}/state?raw"));
    state["current"]["phase"].as_str().unwrap().to_owned()
}
