//! A proxy's CPU time for each request.

use std::net::SocketAddr;

use serde_json::{Value, json};
use serin_tests::{FileLimit, wait_until};

use crate::contender::Contender;
use crate::cores::Core;
use crate::figures::{Rounds, number, table};
use crate::load::Wrk;
use crate::native;
use crate::proxies::{self, Host, Proxy};
use crate::rig::{self, Rig, Source, VERSIONS};

const ROUNDS: usize = 21;
const APP: &str = "web";

/// The app then has this many instances, for a second comparison in Envoy.
const MANY_INSTANCES: usize = 6000;

/// No request meets any of these, so each request is tried against all five.
const FIVE_CONDITIONS: &str = r#"header["X-Staff"] == "yes" or cookie.tenant in ["acme", "beta"]
    or query.beta is not empty or path matches "^/api/v2/" or client_ip in "10.0.0.0/8""#;

/// A proxy, with its label.
type Entry = (String, Proxy);

pub(crate) fn run() -> String {
    FileLimit::raise_own();
    let world = rig::world();
    let (rig, wrk) = (Rig::new(&world), Wrk::new(&world));
    rig.register(APP, &[]);
    rig.write(&rig::weights("apps", APP, [90, 10]));
    let sidecar = rig.sidecar(Source::Gossip, "apps");
    Core::Load.pin(&rig.backend);
    let serin = |host: Host| (host.name().to_owned(), host.start(&world, &sidecar));
    let nginx = || ("nginx, static `split_clients`".to_owned(), split_clients(&rig));
    let envoys = |instances: &[Vec<SocketAddr>; 2]| {
        let with = |filters: &[Value]| weighted_clusters(&rig, instances, filters);
        let count = instances.concat().len();
        [
            (format!("Envoy, weighted clusters, {count} instances"), with(&[])),
            (
                "The same with an empty wasm filter".to_owned(),
                with(&[native::empty_filter(&world)]),
            ),
            serin(Host::Envoy),
        ]
    };
    let lua = ("nginx, a Lua balancer".to_owned(), lua_balancer(&rig));
    let mut rows = compare(&wrk, &[nginx(), lua, serin(Host::Nginx)], 1);
    rig.write(&rig::weights("ruled", APP, [90, 10]));
    rig.write(&[rig::set(&format!("ruled/{APP}/versions/v2/match"), FIVE_CONDITIONS)]);
    let ruled = rig.sidecar(Source::Gossip, "ruled");
    let with_rule = ("The same with five conditions".to_owned(), Host::Nginx.start(&world, &ruled));
    rows.extend(compare(&wrk, &[serin(Host::Nginx), with_rule], 1));
    drop(ruled);
    // The thread that compiles the filter ends after ten seconds, and takes its CPU time with it.
    rows.extend(compare(&wrk, &[nginx(), serin(Host::BuiltIn)], 6));
    let traefik = ("Traefik".to_owned(), Contender::steady_traefik(&rig));
    rows.extend(compare(&wrk, &[traefik, serin(Host::BuiltIn)], 6));
    let mut instances = rig.backends.map(Vec::from);
    rows.extend(compare(&wrk, &envoys(&instances), 1));

    let mut backends = Vec::new();
    for (version, own) in VERSIONS.iter().zip(&mut instances) {
        let more = Vec::from_iter((own.len()..MANY_INSTANCES / 2).map(|_| world.address()));
        backends.extend(rig.add_instances(APP, version, &more));
        own.extend(more);
    }
    backends.iter().for_each(|backend| Core::Load.pin(backend));
    sidecar.wait_for_routes(|it| it.instances(APP, VERSIONS[1]).len() == MANY_INSTANCES / 2);
    // Each proxy needs this long to have opened a connection to every instance.
    rows.extend(compare(&wrk, &envoys(&instances), 10));
    table(["Proxy", "CPU for a request, µs", "Times its peer"], rows)
}

/// Compares each proxy of a family with the first.
fn compare(wrk: &Wrk, family: &[Entry], warm_up_seconds: usize) -> Vec<[String; 3]> {
    for (label, proxy) in family {
        Core::Proxies.pin(&proxy.process);
        wait_until(label, || wrk.run(proxy.address, APP).failed == 0.0);
        (1..warm_up_seconds).for_each(|_| _ = wrk.run(proxy.address, APP));
    }
    let targets = Vec::from_iter(family.iter().map(|(_, proxy)| (proxy.address, APP)));
    let cpu_times = || Vec::from_iter(family.iter().map(|(_, proxy)| proxy.process.cpu_time()));
    let mut micros = vec![Rounds::default(); family.len()];
    for _ in 0..ROUNDS {
        let (before, outcomes, after) = (cpu_times(), wrk.together(&targets), cpu_times());
        for (at, outcome) in outcomes.iter().enumerate() {
            assert_eq!(outcome.failed, 0.0, "{}", family[at].0);
            micros[at]
                .0
                .push(vec![(after[at] - before[at]).as_secs_f64() * 1e6 / outcome.requests]);
        }
    }
    let rows = family.iter().zip(&micros).enumerate().map(|(at, ((label, _), own))| {
        let ratio = if at == 0 { "1".to_owned() } else { own.ratio_to(&micros[0]).to_string() };
        [label.to_string(), number(own.median()), ratio]
    });
    rows.collect()
}

fn split_clients(rig: &Rig) -> Proxy {
    let upstreams =
        VERSIONS.iter().zip(rig.backends).map(|(version, it)| proxies::upstream(version, &it));
    let split = "split_clients $http_x_correlation_id $version { 10% v2; * v1; }";
    native::nginx(rig.world, "", &(upstreams.collect::<String>() + split), "$version")
}

fn lua_balancer(rig: &Rig) -> Proxy {
    let modules = xtask::programs::nginx_lua_modules()
        .unwrap()
        .map(|path| format!("load_module {};", path.display()));
    let ports = rig
        .backends
        .map(|all| format!("{{{}}}", all.map(|it| it.port().to_string()).join(",")))
        .join(",");
    let ip = rig.backends[0][0].ip();
    let balancer = format!(
        "init_by_lua_block {{ balancer, ports = require 'ngx.balancer', {{{ports}}} }}
         upstream app {{ server 0.0.0.1; balancer_by_lua_block {{
             local version = ports[ngx.crc32_short(ngx.var.http_x_correlation_id or '') % 10 == 0 and 2 or 1]
             balancer.set_current_peer('{ip}', version[math.random(#version)])
         }} keepalive 256; keepalive_requests 1000000; }}"
    );
    native::nginx(rig.world, &modules.concat(), &balancer, "app")
}

fn weighted_clusters(rig: &Rig, instances: &[Vec<SocketAddr>; 2], filters: &[Value]) -> Proxy {
    let weights = [json!({"name": "v1", "weight": 90}), json!({"name": "v2", "weight": 10})];
    let route = json!({"weighted_clusters": {"clusters": weights}, "timeout": "0s"});
    let clusters = [0, 1].map(|at| native::cluster(VERSIONS[at], &instances[at]));
    native::envoy(rig.world, route, &clusters, filters)
}
