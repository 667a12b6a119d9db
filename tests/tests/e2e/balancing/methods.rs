//! The keys `balance`, `slowStart` and `preferZone`.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;
use serin_tests::{
    Cluster, Flaw, Load, Proxy, Security, Sidecar, on_every_proxy, wait_for, wait_until, world,
};

use super::{Scene, get};

on_every_proxy!(
    least_request_spares_a_slow_instance,
    sticky_keeps_a_user_on_one_instance,
    slow_start_raises_a_new_instance_to_its_share,
    traffic_stays_in_the_zone_while_enough_are_healthy_there,
);

fn least_request_spares_a_slow_instance(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, &["quick", "slow"]);
    scene.backend("slow").change_flaw(Flaw::Unhurried);
    scene.set(&["ejection=off"]);
    let loads = [(); 3].map(|()| Load::start(scene.stack.proxy().address, "web"));
    let share_of_slow = || {
        let (own, all) = (scene.backend("slow").requests(), scene.requests());
        loads[0].wait_for_more(300);
        (scene.backend("slow").requests() - own) as f64 / (scene.requests() - all) as f64
    };
    assert!(share_of_slow() > 0.42);
    scene.set(&["balance=least_request"]);
    wait_for("the slow instance to get less", || {
        let share = share_of_slow();
        ensure!(share < 0.35, "it has {share}");
        Ok(())
    });
    loads.into_iter().for_each(|load| load.finish_among(&["quick", "slow"]));
}

fn sticky_keeps_a_user_on_one_instance(kind: Proxy) {
    let world = world!();
    let mut scene = Scene::start(&world, kind, &["a", "b", "c", "d"]);
    let load = scene.load();
    // Each request has a new connection, so that it may come to any worker.
    let places = |scene: &Scene| {
        Vec::from_iter(
            (0..200).map(|user| scene.stack.client().backend(get().user(user.to_string()))),
        )
    };
    assert_ne!(places(&scene), places(&scene));
    scene.set(&["balance=sticky"]);
    let before = places(&scene);
    assert_eq!(places(&scene), before);
    for name in scene.backends.keys() {
        assert!(before.iter().filter(|place| *place == name).count() > 20, "{before:?}");
    }

    let _draining = scene.remove("d");
    let after = places(&scene);
    let moved = before.iter().zip(&after).filter(|(old, new)| *old != "d" && old != new).count();
    // Envoy's Maglev table moves a few other users too.
    assert!(moved <= if kind == Proxy::Envoy { 6 } else { 0 }, "{moved} other users moved");
    load.finish_among(&["a", "b", "c", "d"]);
}

fn slow_start_raises_a_new_instance_to_its_share(kind: Proxy) {
    const WINDOW: Duration = Duration::from_secs(8);
    let world = world!();
    let mut scene = Scene::start(&world, kind, &["old"]);
    // No worker has had a request yet, and each must still tell the new instance from the old.
    scene.set(&["slowStart=8s"]);
    // Envoy takes every instance for new when a key changes its cluster.
    let changed_at = Instant::now();
    wait_until("the window to pass", || changed_at.elapsed() > WINDOW);

    let added_at = Instant::now();
    scene.add("new");
    let load = scene.load();
    let share = || scene.stack.tally("web", 300).get("new").copied().unwrap_or(0) as f64 / 300.0;
    let (first, ramp) = (share(), added_at.elapsed().div_duration_f64(WINDOW).clamp(0.1, 1.0));
    assert!(first > 0.0 && first < ramp / (1.0 + ramp) + 0.1, "{first} at {ramp} of the window");
    wait_until("its full share", || share() > 0.45);
    load.finish();
}

fn traffic_stays_in_the_zone_while_enough_are_healthy_there(kind: Proxy) {
    let world = world!();
    let mut scene = Scene::start(&world, kind, &["far-1", "here-1", "here-2"]);
    let load = scene.load();
    assert_eq!(scene.stack.serving("web"), ["far-1", "here-1", "here-2"]);
    scene.set(&["preferZone=true"]);
    assert_eq!(scene.stack.serving("web"), ["here-1", "here-2"]);

    scene.consul.set_health(&scene.backends["here-2"].1, "critical");
    scene.stack.wait_until_serving("web", &["far-1", "here-1"]);
    scene.consul.set_health(&scene.backends["here-2"].1, "passing");
    scene.stack.wait_until_serving("web", &["here-1", "here-2"]);
    load.finish();

    // The whole zone dies before Consul knows.
    scene.backends.retain(|name, _| name == "far-1");
    assert_eq!(scene.stack.serving("web"), ["far-1"]);
}

/// A recent Consul streams a member's instances, in another encoding than either query has.
#[test]
fn every_source_reads_an_instances_zone() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::ENCRYPTED);
    let consul = cluster.server();
    consul.set_weights("web", &[("v1", 1)]);
    let version = consul.get("/v1/agent/self")["Config"]["Version"].clone();
    let has_locality =
        version.as_str().unwrap().split('.').nth(1).unwrap().parse::<u32>().unwrap() >= 17;
    let (locality, meta) = (json!({"Region": "r", "Zone": "locality"}), json!({"zone": "meta"}));
    let mut cases = vec![
        (json!({"NodeMeta": {"zone": "node"}}), json!({"Meta": meta}), "meta"),
        (json!({"NodeMeta": {"zone": "node"}}), json!({}), "node"),
    ];
    if has_locality {
        cases.push((json!({}), json!({"Locality": locality, "Meta": meta}), "locality"));
        cases.push((json!({"Locality": locality}), json!({}), "locality"));
    }
    for (number, (node, service, _)) in cases.iter_mut().enumerate() {
        (service["Service"], service["ID"]) = ("web".into(), "v1".into());
        (node["Node"], node["Address"]) = (format!("node-{number}").into(), "192.0.2.1".into());
        node["Service"] = service.take();
        consul.put("/v1/catalog/register", node.take());
    }
    let member = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        cluster.configure(command, "sidecar");
    });
    for mut sidecar in [member, Sidecar::start(&world, consul, &[])] {
        sidecar.wait_until_ready();
        let routes = sidecar.routes();
        let zones = routes.instances("web", "v1").iter().map(|it| it["zone"].as_str());
        assert_eq!(Vec::from_iter(zones), Vec::from_iter(cases.iter().map(|it| Some(it.2))));
    }
}
