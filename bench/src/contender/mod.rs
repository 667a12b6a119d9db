//! The ways to turn a write to Consul into rerouted traffic.

mod reload;
mod traefik;

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use serin_tests::{Process, Sidecar, Signal, wait_until};

use crate::http::Connection;
use crate::proxies::Host;
use crate::rig::{self, Rig, Source, VERSIONS, all_to};

/// This pause is far shorter than any result, but leaves the cores to the programs being timed.
const BETWEEN_REQUESTS: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Weights,
    Health,
}

pub(crate) struct Contender {
    pub(crate) label: String,
    /// How many changes it gets in a round.
    pub(crate) turns: usize,
    /// The least time from one change being live until the next.
    pub(crate) rest: Duration,
    /// The transaction that sends all traffic to each version.
    pub(crate) writes: [Vec<Value>; 2],
    pub(crate) observer: Observer,
    version: usize,
    pub(crate) sidecar: Option<Sidecar>,
    /// The last of these processes is the proxy.
    pub(crate) processes: Vec<Process>,
    /// Whether other contenders' changes wake it too. If so, it is stopped while they are timed.
    wakes_on_any_change: bool,
}

pub(crate) enum Observer {
    /// The path of a blocking query.
    Query(String),
    /// A proxy, and the host to ask it for.
    Proxy(SocketAddr, String),
}

/// Returns an unused name for a service and a folder of keys.
fn unique(rig: &Rig) -> String {
    format!("web-{}", rig.world.address().port())
}

impl Contender {
    fn new(label: &str, turns: usize, writes: [Vec<Value>; 2], observer: Observer) -> Self {
        let label = label.to_owned();
        Self {
            label,
            turns,
            rest: Duration::from_millis(20),
            writes,
            observer,
            version: 0,
            sidecar: None,
            processes: Vec::new(),
            wakes_on_any_change: false,
        }
    }

    /// Registers a service, and gives the writes that move its traffic. `keys` are those of weights.
    fn prepare(
        rig: &Rig,
        change: Change,
        service: &str,
        tags: &[String],
        keys: impl Fn(usize) -> Vec<Value>,
    ) -> [Vec<Value>; 2] {
        rig.register(service, tags);
        let writes = [0, 1].map(|version| match change {
            Change::Weights => keys(version),
            Change::Health => rig.only_healthy(service, version),
        });
        rig.write(&writes[0]);
        writes
    }

    /// A bare blocking query gives the lower bound, since every contender must wait for one.
    pub(crate) fn floor(rig: &Rig, change: Change) -> Self {
        let name = unique(rig);
        let writes = Self::prepare(rig, change, &name, &[], |version| {
            rig::weights(&name, &name, all_to(version))
        });
        let path = match change {
            Change::Weights => format!("/v1/kv/{name}/?recurse"),
            Change::Health => format!("/v1/health/service/{name}?"),
        };
        Self::new("A bare blocking query (the floor)", 40, writes, Observer::Query(path))
    }

    pub(crate) fn serin(rig: &Rig, change: Change, host: Host, source: Source) -> Self {
        Self::serin_under(rig, change, host, source, &unique(rig))
    }

    /// Like [`Self::serin`], with the app's keys under a prefix that may hold other apps.
    pub(crate) fn serin_under(
        rig: &Rig,
        change: Change,
        host: Host,
        source: Source,
        prefix: &str,
    ) -> Self {
        let app = unique(rig);
        rig.write(&rig::weights(prefix, &app, [1, 1]));
        let writes = Self::prepare(rig, change, &app, &[], |version| {
            rig::weights(prefix, &app, all_to(version))
        });
        let sidecar = rig.sidecar(source, prefix);
        let proxy = host.start(rig.world, &sidecar);
        let label = format!(
            "{}{}",
            host.name(),
            if matches!(source, Source::Http) { ", HTTP source" } else { "" }
        );
        Self {
            sidecar: Some(sidecar),
            processes: vec![proxy.process],
            ..Self::new(&label, 40, writes, Observer::Proxy(proxy.address, app))
        }
    }

    /// Waits until it routes as its first write says.
    pub(crate) fn ready(self) -> Self {
        if let Observer::Proxy(address, host) = &self.observer {
            wait_until(&self.label, || serves(&mut None, *address, host, 0));
        }
        self.signal(Signal::STOP);
        self
    }

    /// Returns the milliseconds that each change of a round takes, after one change to warm up.
    pub(crate) fn round(&mut self, rig: &Rig) -> Vec<f64> {
        self.signal(Signal::CONT);
        let (mut consul, mut observer) = (Connection::open(rig.consul().http).unwrap(), None);
        let times = Vec::from_iter(
            (0..=self.turns).map(|_| self.time(rig, &mut consul, &mut observer)).skip(1),
        );
        self.signal(Signal::STOP);
        times
    }

    fn time(
        &mut self,
        rig: &Rig,
        consul: &mut Connection,
        observer: &mut Option<Connection>,
    ) -> f64 {
        self.version = 1 - self.version;
        let write = Value::from(&*self.writes[self.version]).to_string();
        if let Observer::Query(path) = &self.observer {
            let query =
                observer.get_or_insert_with(|| Connection::open(rig.consul().http).unwrap());
            let now = query.ask(&format!("GET {path}"), "consul", b"").unwrap();
            query
                .send(
                    &format!("GET {path}&index={}", now.header("x-consul-index").unwrap()),
                    "consul",
                    b"",
                )
                .unwrap();
        }
        // The pause is random, so that changes do not line up with a contender's timer.
        sleep(self.rest + Duration::from_micros(fastrand::u64(..30_000)));

        let start = Instant::now();
        consul.send("PUT /v1/txn", "consul", write.as_bytes()).unwrap();
        match &self.observer {
            Observer::Query(_) => {
                assert_eq!(observer.as_mut().unwrap().receive().unwrap().status, 200)
            }
            Observer::Proxy(address, host) => {
                while !serves(observer, *address, host, self.version) {
                    assert!(start.elapsed().as_secs() < 60, "{} never rerouted", self.label);
                    sleep(BETWEEN_REQUESTS);
                }
            }
        }
        let took = start.elapsed();
        assert_eq!(consul.receive().unwrap().status, 200);
        took.as_secs_f64() * 1e3
    }

    fn signal(&self, signal: Signal) {
        self.processes
            .iter()
            .filter(|_| self.wakes_on_any_change)
            .for_each(|process| process.signal(signal));
    }
}

/// A connection that breaks, as in a reload, is opened again for the next request.
fn serves(
    connection: &mut Option<Connection>,
    address: SocketAddr,
    host: &str,
    version: usize,
) -> bool {
    let Some(mut open) = connection.take().or_else(|| Connection::open(address).ok()) else {
        return false;
    };
    let Ok(answer) = open.ask("GET /", host, b"") else { return false };
    *connection = Some(open).filter(|_| answer.header("connection") != Some("close"));
    answer.body == VERSIONS[version].as_bytes()
}
