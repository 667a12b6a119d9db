//! What one sidecar reads when Consul has a thousand apps.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use serin_tests::{Instance, Meter};

use crate::figures::{number, table};
use crate::growth::{self, PREFIX};
use crate::rig::{self, Rig};

const APPS: usize = 1000;

/// Every watch has begun by then.
const SETTLE: Duration = Duration::from_secs(10);

/// This is twice the longest wait of a blocking query.
const IDLE: Duration = Duration::from_secs(120);

const CHANGES: usize = 20;
const BETWEEN_CHANGES: Duration = Duration::from_secs(1);

pub(crate) fn run() -> String {
    let world = rig::world();
    let rig = Rig::new(&world);
    growth::fill(&rig, 0..APPS);
    // Every connection here comes from one address.
    let agent = rig.cluster.agent("agent", json!({"limits": {"http_max_conns_per_client": 0}}));
    let alone = registration_cost(&rig);
    let all = ["--prefix", PREFIX];
    let sidecar = super::sidecar(&rig, "--consul-addr", agent.http, &all);
    let beside = registration_cost(&rig);
    drop(sidecar);
    let registration = table(
        [&super::heading(&rig, "An unrouted service registers"), "The server's CPU, ms"],
        [
            ["With no sidecar".to_owned(), number(alone)],
            ["With one that routes 1,000 apps through an agent".to_owned(), number(beside)],
        ],
    );

    let one = ["--prefix", PREFIX, "--apps", "app-500"];
    let ways = [("--server", rig.cluster.rpc_address()), ("--consul-addr", agent.http)];
    let sidecars = [(0, &one[..]), (0, &all), (1, &one), (1, &all)].map(|(way, args)| {
        let meter = Meter::start(&world, ways[way].1);
        (super::sidecar(&rig, ways[way].0, meter.address, args), meter)
    });
    let kibibytes = || sidecars.each_ref().map(|(_, meter)| meter.take() as f64 / 1024.0);
    let cpu = || sidecars.each_ref().map(|(it, _)| it.process.cpu_time().as_secs_f64() * 1e3);
    let at_start = kibibytes();
    sleep(SETTLE);
    kibibytes();
    sleep(IDLE);
    let (idle, before) = (kibibytes().map(|it| it / IDLE.as_secs_f64()), cpu());
    for weight in 0..CHANGES {
        rig.write(&rig::weights(PREFIX, "app-500", [weight + 1, 10])[..1]);
        sleep(BETWEEN_CHANGES);
    }
    let (changed, after) = (kibibytes().map(|it| it / CHANGES as f64), cpu());
    let row = |label: &str, values: [f64; 4]| {
        let [a, b, c, d] = values.map(number);
        [label.to_owned(), a, b, c, d]
    };
    let reads = table(
        ["1,000 apps in Consul", "RPC, routing one", "RPC, all", "HTTP, routing one", "HTTP, all"],
        [
            row("Read until ready, KiB", at_start),
            row("Read while idle, KiB a second", idle),
            row("Read when one weight changes, KiB", changed),
            row(
                "The sidecar's CPU for that, ms",
                [0, 1, 2, 3].map(|at| (after[at] - before[at]) / CHANGES as f64),
            ),
        ],
    );
    format!("{registration}\n{reads}")
}

/// Returns the server's milliseconds of CPU from one registration to the next.
fn registration_cost(rig: &Rig) -> f64 {
    sleep(SETTLE);
    let before = rig.consul().process.cpu_time();
    for _ in 0..CHANGES {
        let address = rig.world.address();
        rig.consul().register(&Instance::new(&format!("batch-{}", address.port()), "job", address));
        sleep(BETWEEN_CHANGES);
    }
    (rig.consul().process.cpu_time() - before).as_secs_f64() * 1e3 / CHANGES as f64
}
