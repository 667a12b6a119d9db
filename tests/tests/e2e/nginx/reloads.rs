//! An operator's own reloads.

use std::fs;

use serin_tests::{Consul, Load, Request, Sidecar, Signal, World, world};

use super::{Nginx, PROXY_HEADERS, WORKERS};

/// App `web` sends all to v1, but for alice.
fn start(world: &World) -> (Consul, Sidecar, Nginx) {
    let consul = Consul::start(world);
    consul.deploy(world, "web", &[("v1", 1), ("v2", 0)]);
    consul.set("web", &[("versions/v2/groups", "alice")]);
    let sidecar = Sidecar::start(world, &consul, &[]);
    let address = world.address();
    // A reload closes idle connections, and these clients do not retry, so they keep none.
    let http = format!(
        "keepalive_timeout 0; {PROXY_HEADERS}
        server {{
            listen {address};
            location / {{ serin on; proxy_pass http://serin; add_header X-Worker $pid; }}
        }}"
    );
    let nginx = Nginx::start(world, &sidecar, address, &http);
    (consul, sidecar, nginx)
}

#[track_caller]
fn assert_routes(nginx: &Nginx, others: &str) {
    for (user, version) in [("alice", "v2"), ("bob", others)] {
        let reply = nginx.client().send(Request::to("web").user(user));
        assert_eq!(reply.backend(), version);
        assert!(nginx.workers().iter().any(|id| id == reply.header("x-worker")));
    }
}

/// The resident memory of the master and of the largest worker.
fn kilobytes(nginx: &Nginx) -> [u64; 2] {
    let resident = |id: &str| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
    };
    let master = fs::read_to_string(nginx.dir().join("nginx.pid")).unwrap();
    [resident(master.trim()), nginx.workers().iter().map(|id| resident(id)).max().unwrap()]
}

#[test]
fn fifty_reloads_under_load_fail_nothing_and_leak_nothing() {
    const SLACK_KILOBYTES: u64 = 2048;
    let world = world!();
    let (_consul, _sidecar, mut nginx) = start(&world);
    let load = Load::light(nginx.proxy.address, "web");

    // The allocator settles during the first few.
    for _ in 0..3 {
        nginx.reload_by(|nginx| {
            xtask::command::output(&mut nginx.folder.command(&["-s", "reload"])).unwrap();
        });
        assert_routes(&nginx, "v1");
    }
    load.wait_for_more(20);
    let before = kilobytes(&nginx);
    for _ in 0..50 {
        nginx.reload();
        assert_routes(&nginx, "v1");
    }
    load.wait_for_more(20);
    let after = kilobytes(&nginx);

    println!("kB of master and worker: {before:?}, then {after:?}");
    assert!(after.iter().zip(before).all(|(&after, before)| after < before + SLACK_KILOBYTES));
    load.finish_among(&["v1"]);
    nginx.assert_no_alert();
    assert!(!nginx.proxy.process.log().contains("[error]"));
}

#[test]
fn the_latest_map_outlives_the_sidecar_and_reloads() {
    let world = world!();
    let (consul, mut sidecar, mut nginx) = start(&world);
    let load = Load::light(nginx.proxy.address, "web");
    consul.set_weights("web", &[("v1", 0), ("v2", 1)]);
    sidecar.wait_for_routes(|routes| routes.weight("web", "v2") == Some(1.0));
    sidecar.wait_for_filters(WORKERS);

    // It accepts and never answers, so the old workers must leave in the middle of a poll.
    sidecar.process.signal(Signal::STOP);
    nginx.reload();
    assert_routes(&nginx, "v2");

    sidecar.process.kill();
    consul.set_weights("web", &[("v1", 1), ("v2", 0)]);
    for _ in 0..2 {
        load.wait_for_more(20);
        nginx.reload();
        assert_routes(&nginx, "v2");
    }

    sidecar.restart(&world);
    sidecar.wait_until_fresh();
    sidecar.wait_for_filters(WORKERS);
    assert_routes(&nginx, "v1");
    nginx.assert_no_alert();

    let workers = nginx.workers();
    fs::write(nginx.dir().join("filter.wasm"), "not a filter").unwrap();
    nginx.proxy.process.signal(Signal::HUP);
    nginx.proxy.process.wait_for_log(&["[emerg]", "filter.wasm"]);
    assert_routes(&nginx, "v1");
    assert_eq!(nginx.workers(), workers);
    load.finish();
}
