//! How many requests meet a bad instance before a proxy leaves it out.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use serin_tests::{Backend, Crowd, Flaw, RunningProxy, Sidecar};

use crate::figures::{quantile, table};
use crate::load::Wrk;
use crate::native;
use crate::proxies::{Host, Proxy};
use crate::rig::{self, Rig, Source};

const ROUNDS: usize = 3;
const INSTANCES: usize = 4;

/// Every proxy leaves an instance out for longer than this, so the count covers one ejection.
const SECONDS: u64 = 3;

/// The peers find a hang only by a time-out.
const PEERS_TIMEOUT: &str = "1s";

#[derive(Clone, Copy)]
enum Means {
    Serin(Host),
    Nginx,
    Envoy,
}

#[derive(Clone, Copy, PartialEq)]
enum Traffic {
    Paced,
    Wrk,
}

pub(crate) fn run() -> String {
    let world = rig::world();
    let (rig, wrk) = (Rig::new(&world), Wrk::new(&world));
    let serin = Host::ALL.map(|host| (host.name(), Means::Serin(host)));
    let peers =
        [("nginx's `max_fails=5`", Means::Nginx), ("Envoy's outlier detection", Means::Envoy)];
    let rows = serin.into_iter().chain(peers).map(|(label, means)| {
        let cell = |flaw, traffic| {
            let counts = [(); ROUNDS].map(|()| meetings(&rig, &wrk, means, flaw, traffic) as f64);
            let [median, least, most] = [0.5, 0.0, 1.0].map(|part| quantile(&counts, part));
            format!("{median} ({least} to {most})")
        };
        let (fails, hangs) = (Flaw::Status(500), Flaw::Hangs(100));
        let (paced, wrk) = (Traffic::Paced, Traffic::Wrk);
        [
            label.to_owned(),
            cell(fails, paced),
            cell(fails, wrk),
            cell(hangs, paced),
            cell(hangs, wrk),
        ]
    });
    let headings = [
        "Proxy",
        "500, at 300 a second",
        "500, under wrk",
        "A hang, at 300 a second",
        "A hang, under wrk",
    ];
    table(headings, rows)
}

fn meetings(rig: &Rig, wrk: &Wrk, means: Means, flaw: Flaw, traffic: Traffic) -> usize {
    let backends = [(); INSTANCES].map(|()| Backend::start("v1", rig.world.address()));
    let app = format!("web-{}", backends[0].address().port());
    let (Proxy { address, process }, _sidecar) =
        start(rig, means, &app, &backends.each_ref().map(Backend::address));
    let proxy = RunningProxy { address, grpc: address, filters: 1, process };
    let _visit = (traffic == Traffic::Paced).then(|| Crowd::USUAL.visit(&proxy, &app));
    let one_second = || match traffic {
        Traffic::Paced => sleep(Duration::from_secs(1)),
        Traffic::Wrk => _ = wrk.run(address, &app),
    };
    one_second();
    let before = backends[0].requests();
    assert!(before > 0, "the instance had no traffic");
    backends[0].change_flaw(flaw);
    (0..SECONDS).for_each(|_| one_second());
    backends[0].requests() - before
}

fn start(rig: &Rig, means: Means, app: &str, instances: &[SocketAddr]) -> (Proxy, Option<Sidecar>) {
    match means {
        Means::Serin(host) => {
            rig.register_at(app, "v1", instances);
            rig.write(&rig::weights(app, app, [1, 0]));
            let sidecar = rig.sidecar(Source::Http, app);
            (host.start(rig.world, &sidecar), Some(sidecar))
        }
        Means::Nginx => {
            let servers: String =
                instances.iter().map(|it| format!("server {it} max_fails=5; ")).collect();
            let routing = format!(
                "upstream app {{ {servers}keepalive 256; }} proxy_next_upstream error timeout http_500;"
            );
            (native::nginx_with_timeout(rig.world, "", &routing, "app", PEERS_TIMEOUT), None)
        }
        Means::Envoy => {
            let mut cluster = native::cluster("app", instances);
            cluster["outlier_detection"] =
                json!({"consecutive_5xx": 5, "max_ejection_percent": 50});
            let route = json!({"cluster": "app", "timeout": PEERS_TIMEOUT});
            (native::envoy(rig.world, route, &[cluster], &[]), None)
        }
    }
}
