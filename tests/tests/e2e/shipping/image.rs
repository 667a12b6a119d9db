//! The container image, in podman.

use std::fs;
use std::path::Path;

use anyhow::ensure;
use serin_tests::{
    Cluster, Instance, Podman, Process, Ran, Request, RunningProxy, Security, Status, wait_for,
    world,
};

/// Last, since `cargo xtask test` builds its binary beside all that comes before.
#[test]
fn alone_the_image_joins_feeds_envoy_and_leaves() {
    let world = world!();
    let podman = Podman::with_image(&world);
    let ask = |args: &[&str]| Ran::of(&mut podman.command(args));
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let consul = cluster.server();
    // Names, as a static binary can lack a resolver.
    let backend = world.backend("v1");
    world.resolve("consul.test", consul.gossip);
    world.resolve("backend.test", backend);
    consul.register(&Instance::new("web", "v1", backend).with("Address", "backend.test"));
    consul.set_weights("web", &[("v1", 1)]);
    consul.deploy(&world, "web", &[("v2", 0)]);

    let [listen, feed, admin, gossip] = [(); 4].map(|()| world.address());
    let variables = [format!("--env=SERIN_FEED={feed}"), format!("--env=SERIN_ADMIN={admin}")];
    let mut run = podman.serin(&["--name=serin", &variables[0], &variables[1]]);
    run.args(["run", "--node=boxed", &format!("--bind={gossip}")]);
    run.arg(format!("--join=consul.test:{}", consul.gossip.port()));
    let mut container = Process::spawn(&world, "podman", &mut run);
    container.wait_for("be healthy", || {
        let check = ask(&["healthcheck", "run", "serin"]);
        ensure!(check.code == Some(0), "{check:?}");
        Ok(())
    });
    consul.wait_for_member("boxed", Status::Alive);
    ask(&["top", "serin", "pid", "user", "capeff", "args"]).says(0, &["1 65532 none serin run"]);

    let mut init = podman.serin(&["--rm", "--volume=shared:/proxy", &variables[0]]);
    Ran::of(init.args(["init", "envoy", &format!("--listen={listen}"), "--out=/proxy"]))
        .says(0, &[]);
    // Envoy runs outside a container, and so sees the volume at another path.
    let volume = ask(&["volume", "inspect", "--format={{.Mountpoint}}", "shared"]).out;
    let (volume, config) = (volume.trim(), world.dir("envoy-config").join("envoy.yaml"));
    let written = fs::read_to_string(Path::new(volume).join("envoy.yaml")).unwrap();
    fs::write(&config, written.replace("/proxy/", &format!("{volume}/"))).unwrap();
    let envoy = RunningProxy::envoy(&world, &config, listen);
    let serves = |version: &str| {
        wait_for(&format!("{version} to serve"), || {
            let reply = envoy.client().try_send(Request::to("web"))?;
            ensure!(reply.status == 200 && reply.backend() == version, "{reply:?}");
            Ok(())
        });
    };
    serves("v1");
    let source = format!("--consul-addr={}", consul.url());
    ask(&["exec", "serin", "serin", "set", "web", "v1=0", "v2=1", "--wait", &source]).says(0, &[]);
    serves("v2");

    let copies = world.dir("copies");
    for file in ["/etc/ssl/certs/ca-certificates.crt", "/var/lib/serin/routes.json"] {
        ask(&["cp", &format!("serin:{file}"), copies.to_str().unwrap()]).says(0, &[]);
    }
    let roots = fs::read_to_string(copies.join("ca-certificates.crt")).unwrap();
    assert!(roots.contains("BEGIN CERTIFICATE"));

    ask(&["stop", "--time=30", "serin"]).says(0, &[]);
    assert_eq!(container.wait_for_exit(), Some(0));
    consul.wait_for_member("boxed", Status::Left);
    serves("v2");
}
