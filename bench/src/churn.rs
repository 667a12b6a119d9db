//! Traffic while the weights change 50 times a second.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::contender::{Change, Contender, Witness};
use crate::figures::{interleave, number, table};
use crate::http::Connection;
use crate::load::{Outcome, Wrk};
use crate::proxies::Host;
use crate::rig::{self, Rig, Source};

const ROUNDS: usize = 11;
const EVERY: Duration = Duration::from_millis(20);

pub(crate) fn run() -> String {
    let world = rig::world();
    let (rig, wrk) = (Rig::new(&world), Wrk::new(&world));
    let serins =
        Host::ALL.map(|host| Contender::serin(&rig, Change::Weights, host, Source::Gossip));
    let all = Vec::from_iter(
        serins.into_iter().chain([Contender::reload(&rig, Change::Weights)]).map(Contender::ready),
    );
    // Consul shares the cores with the proxy, so its writing costs throughput whoever listens.
    let unwatched = [0, 1].map(|version| rig::weights("unwatched", "web", rig::all_to(version)));

    let rows = all.iter().map(|contender| {
        let Witness::Proxy(address, host) = &contender.witness else { unreachable!() };
        let (mut requests, mut failed, mut changes, mut seconds) = (0.0, 0.0, 0, 0.0);
        let rates = interleave(3, ROUNDS, |mode| {
            let writes = [None, Some(&unwatched), Some(&contender.writes)][mode];
            let (outcome, written) = while_writing(&rig, writes, || wrk.run(*address, host, 1));
            if mode == 2 {
                (requests, failed) = (requests + outcome.requests, failed + outcome.failed);
                (changes, seconds) = (changes + written, seconds + outcome.seconds);
            }
            vec![outcome.requests / outcome.seconds]
        });
        let (pace, failures) =
            (number(changes as f64 / seconds), format!("{failed} of {requests}"));
        [
            contender.label.clone(),
            pace,
            failures,
            rates[2].over(&rates[0]).to_string(),
            rates[2].over(&rates[1]).to_string(),
        ]
    });
    table(
        [
            "Proxy",
            "Changes a second",
            "Failed requests",
            "Throughput, times that with no writes",
            "Times that with unwatched writes",
        ],
        rows,
    )
}

/// Also returns how many changes were made.
fn while_writing(
    rig: &Rig,
    writes: Option<&[Vec<Value>; 2]>,
    load: impl FnOnce() -> Outcome,
) -> (Outcome, u32) {
    let (done, address) = (AtomicBool::new(false), rig.consul().http);
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let Some(writes) = writes else { return 0 };
            let (mut consul, start, mut count) =
                (Connection::open(address).unwrap(), Instant::now(), 0);
            while !done.load(Ordering::Relaxed) {
                count += 1;
                let write = Value::from(&*writes[count as usize % 2]).to_string();
                assert_eq!(
                    consul.ask("PUT /v1/txn", "consul", write.as_bytes()).unwrap().status,
                    200
                );
                thread::sleep((EVERY * count).saturating_sub(start.elapsed()));
            }
            count
        });
        let outcome = load();
        done.store(true, Ordering::Relaxed);
        (outcome, writer.join().unwrap())
    })
}
