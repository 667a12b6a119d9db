//! An idle sidecar beside the client agent that it replaces.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use serin_tests::{Process, World};

use crate::figures::{Rounds, number, table};
use crate::growth;
use crate::proxies::Host;
use crate::rig::{self, Rig, Source};

const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(10);

pub(crate) fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

pub(crate) fn run() -> String {
    let builds = [(rig::world(), "the image"), (rig::world_with_proxy(), "the full binary")];
    builds.map(|(world, build)| beside_agent(&world, build)).join("\n")
}

fn beside_agent(world: &World, build: &str) -> String {
    let rig = Rig::new(world);
    growth::fill(&rig, 0..10);
    let (agent, sidecar) =
        (rig.cluster.agent("agent", json!({})), rig.sidecar(Source::Gossip, growth::PREFIX));
    let _proxy = Host::Nginx.start(world, &sidecar);
    let both = [&agent.process, &sidecar.process];

    let [mut cpu, mut memory, mut own] = <[[Rounds; 2]; 3]>::default();
    // The first round is left out, since it includes the programs' start.
    sleep(ROUND);
    for _ in 0..ROUNDS {
        let before = both.map(Process::cpu_time);
        sleep(ROUND);
        for (at, process) in both.iter().enumerate() {
            cpu[at].0.push(vec![(process.cpu_time() - before[at]).div_duration_f64(ROUND) * 1e3]);
            memory[at].0.push(vec![mebibytes(process.resident_with_files())]);
            own[at].0.push(vec![mebibytes(process.resident())]);
        }
    }
    let row = |(label, [agent, sidecar]): (&str, [Rounds; 2])| {
        [
            label.to_owned(),
            number(agent.median()),
            number(sidecar.median()),
            sidecar.ratio_to(&agent).to_string(),
        ]
    };
    let rows = [
        ("Resident memory, MiB", memory),
        ("Without the pages of files, MiB", own),
        ("CPU, ms a second", cpu),
    ]
    .map(row);
    table(
        [
            &format!("Idle, in gossip: {build}"),
            "A client agent, with no watch",
            "serin, with 10 apps and a proxy",
            "Times the agent",
        ],
        rows,
    )
}
