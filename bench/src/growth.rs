//! What grows with the number of apps and instances.

use std::ops::Range;
use std::time::{Duration, Instant};

use prost::Message;
use serde_json::{Value, json};
use serin_routemap::feed::{POLL_PATH, PROTOCOL, Poll, Update};
use serin_tests::Sidecar;

use crate::contender::{Change, Contender};
use crate::figures::{Spread, interleave, number, table};
use crate::footprint::mebibytes;
use crate::http::Connection;
use crate::proxies::Host;
use crate::rig::{self, Rig, Source, VERSIONS, set};

const ROUNDS: usize = 3;
const INSTANCES: usize = 10;
const NODES: usize = 250;
pub(crate) const PREFIX: &str = "apps";

pub(crate) fn run() -> String {
    let world = rig::world();
    let rig = Rig::new(&world);
    let serin = |prefix| {
        let mut serin =
            Contender::serin_under(&rig, Change::Weights, Host::Nginx, Source::Gossip, prefix)
                .ready();
        // The changes are far enough apart that each is read and saved by itself.
        (serin.turns, serin.rest) = (8, Duration::from_millis(400));
        serin
    };
    let mut alone = serin("alone");
    let columns = [0..10, 10..100, 100..1000].map(|apps| {
        fill(&rig, apps);
        let starts = [Source::Gossip, Source::Http]
            .map(|source| Spread::of(&[(); 5].map(|()| start(&rig, source))).to_string());
        let mut many = serin(PREFIX);
        // This waits until the watches of all shards have begun.
        std::thread::sleep(Duration::from_secs(2));
        let before = many.sidecar.as_ref().unwrap().process.cpu_time();
        let times =
            interleave(2, ROUNDS, |at| if at == 0 { &mut alone } else { &mut many }.round(&rig));
        let sidecar = many.sidecar.as_ref().unwrap();
        let cpu =
            (sidecar.process.cpu_time() - before).as_secs_f64() * 1e3 / times[1].count() as f64;
        let [gossip, http] = starts;
        [
            number(times[1].median()),
            number(times[1].quantile(1.0)),
            times[1].ratio_to(&times[0]).to_string(),
            number(cpu),
            feed_bytes(&rig, sidecar).to_string(),
            number(mebibytes(sidecar.process.resident_with_files())),
            gossip,
            http,
        ]
    });
    let labels = [
        "A change of weights, median, ms",
        "The slowest, ms",
        "Times that with one app",
        "The sidecar's CPU for each such change, ms",
        "Feed bytes when one instance changes",
        "The sidecar's resident memory, MiB",
        "Start to ready by gossip, ms",
        "Start to ready over HTTP, ms",
    ];
    let row = |(at, label): (usize, &&str)| {
        [label.to_string(), columns[0][at].clone(), columns[1][at].clone(), columns[2][at].clone()]
    };
    table(
        ["Apps, with 10 instances and 5 keys each", "10", "100", "1,000"],
        labels.iter().enumerate().map(row),
    )
}

/// These apps' instances get no traffic, so their addresses are made up.
pub(crate) fn fill(rig: &Rig, apps: Range<usize>) {
    let node = |at| json!({"Node": {"Verb": "set", "Node": {"Node": format!("node-{at}"), "Address": format!("192.0.2.{at}")}}});
    let mut operations = Vec::from_iter((0..NODES).map(node));
    for number in apps {
        let (app, key) = (format!("app-{number}"), |name| format!("{PREFIX}/app-{number}/{name}"));
        operations.extend(rig::weights(PREFIX, &app, [90, 10]));
        operations.extend(
            [
                ("groupingStrategy", "random_user"),
                ("scaleMode", "linear"),
                ("versions/v2/groups", "alice,bob"),
            ]
            .map(|(name, value)| set(&key(name), value)),
        );
        operations.extend((0..INSTANCES).map(|at| instance(number, at, 10_000 + number)));
    }
    rig.write(&operations);
}

fn instance(app: usize, at: usize, port: usize) -> Value {
    let service = json!({"Service": format!("app-{app}"), "ID": format!("app-{app}-{at}"), "Port": port, "Tags": [VERSIONS[at % 2]]});
    json!({"Service": {"Verb": "set", "Node": format!("node-{}", (app * INSTANCES + at) % NODES), "Service": service}})
}

/// Measures the milliseconds until a new sidecar with an empty data folder is ready.
fn start(rig: &Rig, source: Source) -> f64 {
    let (node, started) = (format!("starter-{}", rig.world.address().port()), Instant::now());
    let mut sidecar = rig.spawn_sidecar(source, PREFIX, &node);
    let mut admin = Connection::open(sidecar.admin).unwrap();
    while admin.ask("GET /readyz", "localhost", b"").unwrap().status != 200 {
        assert!(started.elapsed().as_secs() < 60, "the sidecar never got ready");
        std::thread::sleep(Duration::from_millis(1));
    }
    let took = started.elapsed();
    sidecar.process.terminate();
    sidecar.process.wait_for_exit();
    took.as_secs_f64() * 1e3
}

/// Measures the bytes that a filter is sent, including HTTP headers.
fn feed_bytes(rig: &Rig, sidecar: &Sidecar) -> usize {
    let mut feed = Connection::open(sidecar.feed.parse().unwrap()).unwrap();
    let mut poll = |applied| {
        let poll = Poll {
            protocol: PROTOCOL,
            worker: "bench".into(),
            applied,
            problem: None,
            wait_millis: 20_000,
        };
        let answer =
            feed.ask(&format!("POST {POLL_PATH}"), "localhost", &poll.encode_to_vec()).unwrap();
        (Update::decode(&*answer.body).unwrap(), answer.size())
    };
    let (full, _) = poll(None);
    rig.write(&[instance(0, 0, rig.world.address().port().into())]);
    let (update, size) = poll(Some(full.map));
    assert_eq!(update.changes[0].name, "app-0");
    size
}
