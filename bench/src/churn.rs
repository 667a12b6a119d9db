//! Traffic while the weights change 50 times a second.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::contender::{Change, Contender, Observer};
use crate::cores::Core;
use crate::figures::{Rounds, number, table};
use crate::http::Connection;
use crate::load::Wrk;
use crate::proxies::Host;
use crate::rig::{self, Rig, Source};

const ROUNDS: usize = 14;
const EVERY: Duration = Duration::from_millis(20);

pub(crate) fn run() -> String {
    let world = rig::world();
    let (rig, wrk) = (Rig::new(&world), Wrk::new(&world));
    Core::Load.pin(&rig.backend);
    let start = |host: Option<Host>| match host {
        Some(host) => Contender::serin(&rig, Change::Weights, host, Source::Gossip),
        None => Contender::reload(&rig, Change::Weights),
    };
    let kinds = Host::ALL.map(Some).into_iter().chain([None]);
    table(
        [
            "Proxy",
            "Changes a second",
            "Failed requests",
            "Throughput, times that with no writes",
            "Times that of a twin with no changes",
        ],
        kinds.map(|kind| row(&rig, &wrk, &[kind; 2].map(|kind| start(kind).ready()))),
    )
}

/// Consul shares the cores with the proxy, so its writes cost any proxy throughput. A second proxy
/// that gets no changes pays that cost too, so the difference is what the changes themselves cost.
fn row(rig: &Rig, wrk: &Wrk, twins: &[Contender; 2]) -> [String; 5] {
    let targets = twins.each_ref().map(|twin| {
        let Observer::Proxy(address, host) = &twin.observer else { unreachable!() };
        twin.processes.last().into_iter().for_each(|proxy| Core::Proxies.pin(proxy));
        (*address, host.as_str())
    });
    let (mut requests, mut failed, mut changes, mut seconds) = (0.0, 0.0, 0.0, 0.0);
    let [mut quiet, mut changing, mut beside] = <[Rounds; 3]>::default();
    for round in 0..ROUNDS {
        let (own, other) = (round % 2, 1 - round % 2);
        quiet.0.push(vec![wrk.together(&targets)[own].rate()]);
        let (outcomes, written) = while_writing(rig, &twins[own].writes, || wrk.together(&targets));
        changing.0.push(vec![outcomes[own].rate()]);
        beside.0.push(vec![outcomes[other].rate()]);
        (requests, failed) = (requests + outcomes[own].requests, failed + outcomes[own].failed);
        (changes, seconds) = (changes + f64::from(written), seconds + outcomes[own].seconds);
    }
    [
        twins[0].label.clone(),
        number(changes / seconds),
        format!("{failed} of {requests}"),
        changing.ratio_to(&quiet).to_string(),
        changing.ratio_to(&beside).to_string(),
    ]
}

/// The result includes how many changes were made.
fn while_writing<T>(rig: &Rig, writes: &[Vec<Value>; 2], load: impl FnOnce() -> T) -> (T, u32) {
    let (done, address) = (AtomicBool::new(false), rig.consul().http);
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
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
