//! `serin rollout`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use serin_tests::{
    Backend, Browser, Certificates, Cluster, Consul, Instance, Load, Plan, Process, Proxy,
    READ_ONLY, Ran, Request, Security, Sidecar, Stack, World, wait_for, wait_until, wait_within,
    world,
};

/// The machine is busy with other tests, which changes latency from one step to the next.
const LENIENT: [&str; 4] = ["--latency-tolerance", "10000", "--min-requests", "20"];

fn rollout(world: &World, consul: &Consul, args: &[&str]) -> Ran {
    Ran::of(&mut consul.serin(world, &[&["rollout"], args].concat()))
}

fn spawn(world: &World, consul: &Consul, args: &[&str]) -> Process {
    Process::spawn(world, "rollout", &mut consul.serin(world, &[&["rollout"], args].concat()))
}

fn start<'a>(steps: &'a str, time: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["start", "web", "--to", "v2", "--steps", steps, "--step-time", time], more].concat()
}

fn latest(world: &World, consul: &Consul) -> Value {
    rollout(world, consul, &["status", "web", "--json"]).json()["rollouts"][0].take()
}

/// Each event, as its phase and percentage.
fn story(rollout: &Value) -> Vec<String> {
    let events = rollout["events"].as_array().unwrap().iter();
    events
        .map(|event| {
            format!("{} {}", event["phase"].as_str().unwrap(), event["percent"].as_f64().unwrap())
        })
        .collect()
}

/// The events that a webhook was posted.
fn heard_by(hook: &Backend) -> Vec<Value> {
    let event = |body: &[u8]| serde_json::from_slice::<Value>(body).unwrap()["event"].take();
    hook.bodies().iter().map(|body| event(body)).collect()
}

/// `v1` with all the traffic, and `v2` on this backend.
fn deploy(world: &World, consul: &Consul, canary: SocketAddr) -> Instance {
    consul.deploy(world, "web", &[("v1", 7)]);
    consul.set_weights("web", &[("v2", 0)]);
    let instance = Instance::new("web", "v2", canary);
    consul.register(&instance);
    instance
}

#[test]
fn alone_a_canary_that_fails_goes_back_and_a_healthy_one_is_promoted() {
    let world = world!();
    let consul = Consul::start(&world);
    let bad = Backend::failing("v2", world.address());
    let broken = deploy(&world, &consul, bad.address());
    consul.set("web", &[("versions/v2/groups", "tester")]);
    let stacks = [Proxy::Envoy, Proxy::Nginx].map(|kind| Stack::start(&world, &consul, kind));
    let traffic = || stacks.each_ref().map(|stack| Load::careless(stack.proxy().address, "web"));
    Ran::of(&mut consul.serin(&world, &["set", "web", "v1=7", "v2=0", "--wait"]))
        .says(0, &["2 sidecars"]);

    let certificates = Certificates::new(&world);
    let (hook, _load) = (Backend::secure("hook", world.address(), &certificates), traffic());
    let mut command =
        consul.serin(&world, &[&["rollout"], &*start("10,50,100", "5s", &[])].concat());
    command.args(["--webhook", &format!("https://{}/a-secret", hook.address())]);
    command.env("SSL_CERT_FILE", certificates.path("ca.pem"));
    let mut running = Process::spawn(&world, "rollout", &mut command);
    wait_within(Duration::from_secs(5), "the rollback", || {
        ensure!(
            stacks
                .iter()
                .all(|stack| stack.sidecar.routes().0["apps"]["web"]["versions"]["v2"]["disabled"]
                    == true)
        );
        Ok(())
    });
    assert_eq!(running.wait_for_exit(), Some(1));
    running.wait_for_log(&["rolled back: the canary fails more requests", "canary 100% of"]);
    for stack in &stacks {
        assert_eq!(stack.client().backend(Request::to("web").user("tester")), "v1");
        assert_eq!(stack.sidecar.routes().weight("web", "v1"), Some(7.0));
    }
    let index = |key: &str| consul.get(&format!("/v1/kv/{key}"))[0]["ModifyIndex"].take();
    for key in ["v1/weight", "v2/weight", "v2/disabled"] {
        assert_eq!(
            index(&format!("canary/apps/web/versions/{key}")),
            index("serin/rollouts/web/state")
        );
    }
    let heard = heard_by(&hook);
    assert_eq!(story(&json!({"events": heard})), ["running 10", "rolled_back 0"]);
    assert!(heard[1]["evidence"]["canary"]["failures"].as_u64() > Some(0));

    consul.deregister(&broken);
    consul.register(&Instance::new("web", "v2", world.backend("v2")));
    rollout(&world, &consul, &start("10,100", "1s", &[])).says(1, &["not up", "disabled"]);
    Ran::of(&mut consul.serin(&world, &["set", "web", "--enable", "v2", "--wait"])).says(0, &[]);
    let clear_hook = Backend::start("hook", world.address());
    let url = format!("http://{}/a-secret", clear_hook.address());
    let mut running = spawn(&world, &consul, &start("10,50,100", "5s", &["--webhook", &url]));
    wait_within(Duration::from_secs(40), "the promotion", || {
        ensure!(running.log().contains("Live on 5 proxy workers"), "{}", running.log());
        Ok(())
    });
    assert_eq!(running.wait_for_exit(), Some(0));
    assert_eq!(
        story(&json!({"events": heard_by(&clear_hook)})),
        ["running 10", "running 50", "running 100", "promoted 100"]
    );
    stacks.iter().for_each(|stack| assert_eq!(stack.serving("web"), ["v2"]));
    assert_eq!(
        story(&latest(&world, &consul)),
        ["running 10", "running 50", "running 100", "promoted 100"]
    );

    let sidecar = &stacks[0].sidecar;
    wait_until("the status to have it", || sidecar.status()["rollouts"][0]["phase"] == "promoted");
    sidecar.ask(&world, &["status"]).says(0, &["web v2 3/3", "promoted", "rolled back"]);
    let metrics = String::from_utf8(sidecar.get("/metrics").body.into()).unwrap();
    for line in [
        r#"serin_rollout_info{app="web",version="v2",phase="promoted"} 1"#,
        r#"serin_rollouts{phase="rolled_back"} 1"#,
    ] {
        assert!(metrics.contains(line), "{metrics}");
    }
    let browser = Browser::open(&world, &format!("http://{}/", sidecar.admin));
    browser.wait_for_text("#rollouts", &["promoted", "rolled back", "100% of"]);
    browser.screenshot("rollouts");
    wait_until("the counts to go", || {
        consul.try_get("/v1/kv/serin/fleet/counts/?recurse").is_err()
    });
}

#[test]
fn it_refuses_what_cannot_work() {
    let world = world!();
    let consul = Consul::start(&world);
    deploy(&world, &consul, world.address());
    consul.set_weights("web", &[("v3", 0)]);
    consul.deploy(&world, "shop", &[("v1", 1), ("v2", 0)]);
    consul.set("shop", &[("versions/v1/groups", "default")]);
    let before = consul.get("/v1/kv/?recurse");
    for (args, code, words) in [
        (&["start", "web", "--to", "v3"][..], 1, "\"v3\" is not up"),
        (&["start", "web", "--to", "vv2"], 1, "did you mean \"v2\""),
        (&["start", "wbe", "--to", "v2"], 1, "did you mean \"web\""),
        (&["start", "web", "--to", "v1"], 1, "no baseline"),
        (&["start", "shop", "--to", "v2"], 1, "the group default"),
        (&["start", "web", "--to", "v2", "--steps", "5,50"], 2, "must be 100"),
        (&["start", "web", "--to", "v2", "--webhook", "ftp://a-secret"], 2, "not an http"),
        (&["abort", "web"], 1, "has had no rollout"),
    ] {
        assert!(!rollout(&world, &consul, args).says(code, &[words]).err.contains("a-secret"));
    }
    assert_eq!(consul.get("/v1/kv/?recurse"), before);

    consul.cli(&["kv", "put", "serin/rollouts/web/state", r#"{"format":2}"#]);
    rollout(&world, &consul, &["start", "web", "--to", "v2"]).says(1, &["format 2", "newer serin"]);
}

#[test]
fn it_waits_pauses_and_obeys() {
    let world = world!();
    let consul = Consul::start(&world);
    let canary = deploy(&world, &consul, world.backend("v2"));
    let weight = || Plan::of(&world, &consul).routes.weight("web", "v2");
    let mut running = spawn(&world, &consul, &start("10,50,100", "0s", &LENIENT));
    running.wait_for_log(&["waiting for any sidecar"]);
    let stack = Stack::start(&world, &consul, Proxy::BuiltIn);
    running.wait_for_log(&["waiting for enough traffic"]);
    rollout(&world, &consul, &start("1,100", "1s", &[])).says(1, &["is running"]);

    consul.set_weights("web", &[("v2", 3)]);
    running.wait_for_log(&["paused at 10%", "somebody else has changed the weight of \"v2\""]);
    assert_eq!(weight(), Some(3.0));
    let mut second = spawn(&world, &consul, &["resume", "web"]);
    second.wait_for_log(&["the lock, which another controller has"]);
    assert_eq!(weight(), Some(10.0));
    rollout(&world, &consul, &["pause", "web"]).says(0, &["paused"]);
    rollout(&world, &consul, &["abort", "web"]).says(0, &["rolled back", "Live on"]);
    assert_eq!([running.wait_for_exit(), second.wait_for_exit()], [Some(1); 2]);
    rollout(&world, &consul, &["promote", "web"]).says(1, &["is over"]);

    let again = || {
        consul.set("web", &[("versions/v2/disabled", "false")]);
        let mut running = spawn(&world, &consul, &start("10,100", "1h", &[]));
        running.wait_for_log(&["s to go"]);
        running
    };
    let mut running = again();
    consul.set_health(&canary, "critical");
    assert_eq!(running.wait_for_exit(), Some(1));
    running.wait_for_log(&["lost its instances"]);
    consul.set_health(&canary, "passing");

    let mut running = again();
    rollout(&world, &consul, &["promote", "web"]).says(0, &["promoted"]);
    assert_eq!((running.wait_for_exit(), stack.serving("web")), (Some(0), vec!["v2".to_owned()]));
    assert_eq!(rollout(&world, &consul, &["status"]).says(0, &[]).out.lines().count(), 4);
}

#[test]
fn killing_the_controller_a_sidecar_or_the_leader_skips_no_step() {
    let world = world!();
    let mut cluster = Cluster::start(&world, 3, Security::NONE);
    cluster.wait_for_peers(true);
    let leads =
        |server: &Consul| server.get("/v1/agent/self")["Stats"]["consul"]["leader"] == "true";
    cluster.servers.sort_by_key(leads);
    let mut leader = cluster.servers.pop().unwrap();
    let consul = cluster.server();
    deploy(&world, consul, world.backend("v2"));
    let mut stacks = [Proxy::Envoy, Proxy::BuiltIn].map(|kind| Stack::start(&world, consul, kind));
    let loads = stacks.each_ref().map(|stack| stack.load("web"));

    let mut running = spawn(&world, consul, &start("20,50,80,100", "8s", &LENIENT));
    running.wait_for_log(&["s to go"]);
    running.kill();
    wait_until("the lock to go", || latest(&world, consul)["uncontrolled"] == true);
    assert_eq!(Plan::of(&world, consul).routes.weight("web", "v2"), Some(20.0));

    let mut running = spawn(&world, consul, &["resume", "web"]);
    running.wait_for_log(&["at 50%"]);
    stacks[1].sidecar.process.kill();
    running.wait_for_log(&["the missing reports of", &stacks[1].sidecar.feed]);
    wait_until("its report to go", || {
        stacks[0].sidecar.get("/v1/fleet").json().unwrap()["sidecars"][1].is_null()
    });
    assert_eq!(story(&latest(&world, consul)).last().unwrap(), "running 50");

    stacks[1].sidecar.restart(&world);
    running.wait_for_log(&["at 80%"]);
    leader.process.kill();
    running.wait_for_log(&["at 100%"]);
    assert_eq!(running.wait_for_exit(), Some(0), "{}", running.log());

    let rollout = latest(&world, consul);
    assert_eq!(
        story(&rollout),
        ["running 20", "running 20", "running 50", "running 80", "running 100", "promoted 100"]
    );
    let times = rollout["events"]
        .as_array()
        .unwrap()
        .iter()
        .skip(1)
        .map(|it| humantime::parse_rfc3339(it["at"].as_str().unwrap()).unwrap());
    assert!(
        Vec::from_iter(times).windows(2).all(|pair| pair[1] >= pair[0] + Duration::from_secs(8)),
        "{rollout}"
    );
    loads.into_iter().for_each(|load| load.finish_among(&["v1", "v2"]));
}

#[test]
fn sidecars_run_a_detached_rollout_and_take_over_from_each_other() {
    let world = world!();
    let mut cluster = Cluster::start(&world, 1, Security::FULL);
    let policy = |name| {
        std::fs::read_to_string(xtask::root().join(format!("configs/acl/{name}.hcl"))).unwrap()
    };
    let rules = READ_ONLY.to_owned() + &["fleet", "operator", "controller"].map(policy).concat();
    cluster.token = Some(cluster.server().token("controller", &rules));
    let consul = cluster.server();
    deploy(&world, consul, world.backend("v2"));
    rollout(&world, consul, &start("30,100", "2s", &[&LENIENT[..], &["--detach"]].concat()))
        .says(0, &["no sidecar with --controller"]);

    let controller = |name| {
        cluster.wait_until_joined(name, cluster.spawn_sidecar(name, |it| it.arg("--controller")))
    };
    let mut first: Sidecar = controller("first");
    first.process.wait_for_log(&["rollout: waiting for enough traffic"]);
    let mut stack = Stack::around(&world, controller("second"), Proxy::BuiltIn);
    stack.sidecar.process.wait_for_log(&["rollout: waiting for the lock"]);
    first.process.terminate();
    assert_eq!(first.process.wait_for_exit(), Some(0));

    let load = stack.load("web");
    let rollout = wait_for("the promotion", || {
        let rollout = latest(&world, consul);
        ensure!(rollout["phase"] == "promoted", "{rollout}");
        Ok(rollout)
    });
    assert_eq!(story(&rollout), ["running 30", "running 100", "promoted 100"]);
    load.finish_among(&["v1", "v2"]);
}
