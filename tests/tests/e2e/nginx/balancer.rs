//! Keep-alive and retries. The instances are servers of the same nginx, which can be told to misbehave.

use anyhow::ensure;
use serin_tests::{Certificates, Consul, Instance, Reply, Request, Sidecar, wait_for, world};

use super::{Nginx, PROXY_HEADERS, get};

const REPORT: &str = "
    add_header X-Tried $upstream_addr always;
    add_header X-Chosen '$serin_host $serin_address' always;";

fn tried(reply: &Reply) -> Vec<&str> {
    reply.header("x-tried").split(", ").collect()
}

#[test]
fn connections_are_reused_and_failures_retried() {
    let world = world!();
    let consul = Consul::start(&world);
    let [address, counter, fickle_a, fickle_b] = [(); 4].map(|()| world.address());
    let alive = world.backend("alive");
    for (app, instances) in [
        ("counter", vec![counter]),
        ("fickle", vec![fickle_a, fickle_b]),
        ("half-dead", vec![world.address(), alive]),
        ("dead", (0..5).map(|_| world.address()).collect()),
        ("no-retry", vec![world.address(), world.address()]),
    ] {
        instances.iter().for_each(|&at| consul.register(&Instance::new(app, "v1", at)));
        consul.set_weights(app, &[("v1", 1)]);
    }
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let http = format!(
        "server {{ listen {counter}; return 200 $connection_requests; }}
        server {{
            listen {fickle_a}; listen {fickle_b};
            if ($connection_requests != 1) {{ return 444; }}
            return 200;
        }}
        server {{
            listen {address}; serin on; {PROXY_HEADERS} {REPORT}
            location / {{ proxy_pass http://serin; }}
            location /once {{ proxy_pass http://serin; proxy_next_upstream off; }}
        }}"
    );
    let nginx = Nginx::start(&world, &sidecar, address, &http);
    // One connection, and so one worker with one pool.
    let mut client = nginx.client();

    for count in 1..=20 {
        assert_eq!(client.send(Request::to("counter")).body, count.to_string());
    }

    // Both instances drop each connection at its second request.
    let mut dropped = 0;
    for _ in 0..30 {
        let reply = client.send(Request::to("fickle"));
        let tried = tried(&reply);
        assert!(reply.status == 200 && tried.iter().all(|at| *at == tried[0]), "{reply:?}");
        dropped += tried.len() - 1;
    }
    assert!(dropped >= 28, "{dropped}");

    wait_for("a request to meet the dead instance", || {
        let reply = client.send(Request::to("half-dead").body("POST", "hello"));
        assert_eq!((reply.backend(), &reply.body[..]), ("alive", &b"hello"[..]));
        assert_eq!(reply.header("x-chosen"), format!("{} {alive}", alive.ip()));
        ensure!(tried(&reply).len() == 2);
        Ok(())
    });

    let reply = client.send(Request::to("dead"));
    let distinct: std::collections::BTreeSet<_> = tried(&reply).into_iter().collect();
    assert_eq!((reply.status, tried(&reply).len(), distinct.len()), (502, 3, 3), "{reply:?}");

    let reply = client.send(get("no-retry", "/once"));
    assert_eq!((reply.status, tried(&reply).len()), (502, 1), "{reply:?}");
    nginx.assert_no_alert();
}

#[test]
fn host_and_tls_name_follow_a_retry() {
    let world = world!();
    let consul = Consul::start(&world);
    let [address, bad, good] = [(); 3].map(|()| world.address());
    for (name, at) in [("bad.test", bad), ("good.test", good)] {
        world.resolve(name, at);
        consul.register(&Instance::new("api", "v1", at).with("Address", name));
    }
    consul.set_weights("api", &[("v1", 1)]);
    consul.set("api", &[("upstreamHost", "address"), ("paths", "/api"), ("stripPath", "true")]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let certificates = Certificates::for_name(&world, "good.test");
    let [cert, key] = ["server.pem", "server.key"].map(|file| certificates.path(file));
    let echo = world.backend("echo");
    let http = format!(
        "ssl_certificate {cert}; ssl_certificate_key {key};
        server {{ listen {bad} ssl; return 503; }}
        server {{
            listen {good} ssl;
            location / {{
                proxy_pass http://{echo};
                proxy_set_header Host $http_host;
                proxy_set_header X-Name $ssl_server_name;
            }}
        }}
        server {{
            listen {address}; {REPORT}
            location / {{
                serin on;
                proxy_pass https://serin;
                proxy_set_header Host $serin_upstream_host;
                proxy_ssl_server_name on;
                proxy_ssl_name $serin_host;
                proxy_next_upstream http_503 non_idempotent;
            }}
        }}"
    );
    let nginx = Nginx::start(&world, &sidecar, address, &http);

    // nginx keeps the last body in a file.
    for (method, body) in [("GET", 0), ("POST", 100), ("POST", 100_000)] {
        let body = "x".repeat(body);
        wait_for("a request to meet the bad instance", || {
            let reply = nginx.client().send(get("api", "/api/a?b").body(method, body.clone()));
            assert_eq!(reply.backend(), "echo");
            let seen = ["seen-host", "seen-x-name", "seen-path"].map(|name| reply.header(name));
            assert_eq!(seen, ["good.test", "good.test", "/a?b"]);
            assert_eq!(reply.header("x-chosen"), format!("good.test {good}"));
            assert!(reply.body == body);
            ensure!(tried(&reply) == [bad.to_string(), good.to_string()]);
            Ok(())
        });
    }
    nginx.assert_no_alert();
}
