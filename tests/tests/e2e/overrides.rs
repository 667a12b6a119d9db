//! `serin override`.

use std::time::Duration;

use anyhow::ensure;
use serde_json::json;
use serin_consul::{Gossip, GossipConfig, UserEvent};
use serin_tests::{
    Browser, Cluster, Consul, Proxy, Security, Sidecar, Stack, wait_for, wait_until, wait_within,
    world,
};

#[test]
fn with_consul_down_it_changes_routes_survives_a_restart_and_ends() {
    let world = world!();
    let mut consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 0), ("v2", 1)]);
    let mut stack = Stack::start(&world, &consul, Proxy::Envoy);
    let load = stack.load("web");
    let ask =
        |stack: &Stack, args: &[&str]| stack.sidecar.ask(&world, &[&["override"], args].concat());
    for (args, code, words) in [
        (&["wbe", "v1=1", "--for", "1m"][..], 1, "did you mean \"web\""),
        (&["web", "vv1=1", "--for", "1m"], 1, "did you mean \"v1\""),
        (&["web", "--disable", "v2", "--for", "1m"], 1, "no version would be left"),
        (&["web", "v1=1", "--for", "8d"], 1, "at most 7 days"),
        (&["web", "v1=1", "--for", "1m", "--fleet"], 1, "--fleet-secret-file"),
        (&["web", "v1=1"], 2, "--for"),
        (&["web", "--for", "1m"], 2, "nothing to override"),
    ] {
        ask(&stack, args).says(code, &[words]);
    }

    ask(&stack, &["web", "v1=1", "--for", "1h", "--by", "on call", "--reason", "<b>500s"])
        .says(0, &["Live on 3"]);
    assert_eq!(stack.serving("web"), ["v1"]);
    wait_until("the fleet's report", || {
        stack.sidecar.ask(&world, &["status", "--fleet"]).out.contains("override of \"web\"")
    });
    stack.sidecar.wait_for_metrics(&[r#"serin_override_remaining_seconds{app="web"} 3"#]);
    stack
        .sidecar
        .ask(&world, &["status"])
        .says(0, &["needs attention", "override: web: v1=1 until", "on call"]);
    Browser::open(&world, &format!("http://{}/", stack.sidecar.admin))
        .wait_for_text("#banner", &["Override:", "<b>500s"]);

    consul.process.kill();
    stack.sidecar.restart(&world);
    stack.wait_until_live(|_| true);
    assert_eq!(stack.serving("web"), ["v1"]);
    ask(&stack, &["web", "--clear"]).says(0, &["v2 100%"]);
    assert_eq!(stack.serving("web"), ["v2"]);

    ask(&stack, &["web", "v1=1", "--for", "3s"]).says(0, &["v1 100%"]);
    stack.wait_until_serving("web", &["v2"]);
    assert_eq!(stack.sidecar.status()["overrides"], json!([]));
    load.finish_among(&["v1", "v2"]);
}

#[test]
fn alone_with_the_quorum_lost_it_reaches_the_fleet_and_cannot_be_forged_or_replayed() {
    let world = world!();
    let mut cluster = Cluster::start(&world, 3, Security::NONE);
    cluster.wait_for_peers(true);
    cluster.server().deploy(&world, "web", &[("v1", 1), ("v2", 1)]);
    let agent = cluster.agent("agent", json!({}));
    let sidecar = |cluster: &Cluster, name| -> Sidecar {
        let sidecar =
            cluster.spawn_sidecar(name, |it| it.env("SERIN_FLEET_SECRET", "0123456789abcdef"));
        cluster.wait_until_joined(name, sidecar)
    };
    let mut stacks =
        ["a", "b", "c"].map(|name| Stack::around(&world, sidecar(&cluster, name), Proxy::BuiltIn));
    let loads = stacks.each_ref().map(|stack| stack.load("web"));

    // This member of the pool hears every event, and does not have the secret.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let config = GossipConfig {
        node_name: "stranger".into(),
        datacenter: "dc1".into(),
        node_id: None,
        bind: world.address(),
        advertise: None,
        key: None,
        more_keys: Vec::new(),
        data_dir: None,
        rejoin_after_leave: false,
        join: vec![agent.gossip.to_string().parse().unwrap()],
    };
    let stranger = runtime.block_on(Gossip::start(config)).unwrap();
    let mut events = stranger.events();
    wait_until("all to know each other", || {
        let knows_all = |stack: &Stack| stack.sidecar.status()["gossip"]["counts"]["alive"] == 7;
        stranger.pool().peers.len() == 7 && stacks.iter().all(knows_all)
    });
    let event_time = || agent.get("/v1/agent/self")["Stats"]["serf_lan"]["event_time"].take();
    let before = event_time();
    cluster.servers.truncate(1);
    stacks[0].sidecar.wait_until_stale("");

    let all_serve = |stacks: &[Stack], is_disabled: bool| {
        for stack in stacks {
            ensure!(stack.sidecar.routes().is_up("web", "v2") != is_disabled);
            ensure!(
                stack.sidecar.status()["proxies"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|it| it["current"] == true)
            );
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let (sidecar, world) = (&stacks[0].sidecar, &world);
        scope.spawn(move || {
            sidecar
                .ask(world, &["override", "web", "--disable", "v2", "--for", "1h", "--fleet"])
                .says(0, &["Sent to"]);
        });
        wait_within(Duration::from_secs(2), "the override", || all_serve(&stacks, true));
    });
    stacks.iter().for_each(|stack| assert_eq!(stack.serving("web"), ["v1"]));
    let heard = wait_for("the event", || {
        let event = events.try_recv()?;
        ensure!(event.name == "serin:override");
        Ok(event)
    });

    // A sidecar that is away during a change hears of it later.
    stacks[2].sidecar.process.kill();
    stacks[1]
        .sidecar
        .ask(&world, &["override", "web", "--clear", "--fleet"])
        .says(0, &["no override"]);
    stacks[2].sidecar.restart(&world);
    wait_for("the clearing", || all_serve(&stacks, false));

    let json = String::from_utf8_lossy(&heard.payload[32..])
        .replace("\"v2\"", "\"v1\"")
        .replace("\"since\":\"20", "\"since\":\"21");
    let forged =
        UserEvent::new(&heard.name, &[&heard.payload[..32], json.as_bytes()].concat()).unwrap();
    let _runtime = runtime.enter();
    stranger.send_event(&heard);
    stranger.send_event(&forged);
    for stack in &mut stacks[..2] {
        stack.sidecar.process.wait_for_log(&["ignoring an override", "not signed"]);
    }
    stacks[2].sidecar.process.wait_for_log(&["ignoring an override", "a replay"]);
    for stack in &stacks {
        assert_eq!(stack.sidecar.status()["overrides"], json!([]));
        assert_eq!(stack.serving("web"), ["v1", "v2"]);
    }

    assert_ne!(event_time(), before);
    let logs = (agent.process.log() + &cluster.server().process.log()).to_lowercase();
    // With no leader, a recent Consul logs RPC streams that were reset. Events do not use RPC.
    let reset = "rpc: server cannot decode request: connection reset";
    let is_complaint = |line: &&str| {
        ["[warn", "[err"].iter().any(|level| line.contains(level))
            && !(serin_tests::Consul::is_recent() && line.contains(reset))
            && ["event", "decod", "serin:", "unknown", "not supported"]
                .iter()
                .any(|word| line.contains(word))
    };
    assert_eq!(Vec::from_iter(logs.lines().filter(is_complaint)), [""; 0]);
    loads.into_iter().for_each(|load| load.finish_among(&["v1", "v2"]));
}
