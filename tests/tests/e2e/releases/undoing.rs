//! `serin rollback`, the fallback, and the history of both.

use serde_json::json;
use serin_tests::{Browser, Cluster, Instance, Proxy, Ran, Request, Security, Stack, world};

use super::{QUICK, Scene};

#[test]
fn after_a_promotion_rollback_and_disabling_both_put_traffic_on_the_earlier_version() {
    let world = world!();
    let (mut scene, [v1, _]) = Scene::start(&world);
    let load = scene.stack.load("web");
    scene.run(&["rollback", "web"]).says(1, &["first version"]);
    scene.run(&["release", "web", "v2", "--by", "ci", "--reason", "new <cart>"]).says(0, &[]);

    scene.run(&["set", "web", "--disable", "v2", "--wait"]).says(0, &["v1 serves by fallback"]);
    assert_eq!(scene.stack.serving("web"), ["v1"]);
    let sidecar = &mut scene.stack.sidecar;
    sidecar.ask(&world, &["status"]).says(0, &["needs attention", "fallback: web"]);
    sidecar.wait_for_metrics(&[r#"serin_fallback_info{app="web",versions="v1"} 1"#]);
    sidecar.process.wait_for_log(&["WARN", "fallback: no version with weight is up"]);
    Browser::open(&world, &format!("http://{}/", sidecar.admin))
        .wait_for_text("#banner", &["Fallback:", "v1"]);
    scene.run(&["set", "web", "--enable", "v2", "--wait"]).says(0, &[]);
    assert_eq!(scene.stack.serving("web"), ["v2"]);

    scene.consul.set_health(&v1, "critical");
    scene.run(&["rollback", "web"]).says(1, &["cannot serve", "a check is critical"]);
    scene.consul.set_health(&v1, "passing");
    scene
        .run(&["rollback", "web", "--wait", "--reason", "slow"])
        .says(0, &["rolled back", "Live on"]);
    assert_eq!(scene.stack.serving("web"), ["v1"]);
    assert_eq!([&scene.web()["by_fallback"], &scene.web()["fallback"]], [&json!([]), &json!(null)]);

    let history = scene.run(&["history", "web", "--json"]).json()["history"].take();
    let restored = json!({"key": "versions/v1/weight", "old": "0", "new": "100"});
    assert!(
        history[0]["changes"].as_array().unwrap().contains(&restored)
            && history[0]["reason"] == "slow"
    );
    scene
        .run(&["history", "web"])
        .says(0, &["ci v2 promoted", "reason: new <cart>", r#"fallback: absent -> "v1""#]);

    scene.run(&["rollback", "web", "--to", "v2"]).says(1, &["not up", "--enable"]);
    scene.register("v0", world.backend("v0"));
    scene.run(&["rollback", "web", "--to", "v0", "--wait"]).says(0, &["v0 100%"]);
    assert_eq!(scene.stack.serving("web"), ["v0"]);
    load.finish_among(&["v0", "v1", "v2"]);
}

#[test]
fn the_group_default_follows_the_winner_and_other_groups_are_named() {
    let world = world!();
    let scene = Scene::empty(&world, &[]);
    ["v1", "v2"]
        .into_iter()
        .for_each(|version| drop(scene.register(version, world.backend(version))));
    scene.consul.set("web", &[("versions/v1/groups", "alice,default")]);
    scene.stack.wait_until_live(|routes| routes.0["apps"]["web"]["versions"]["v1"]["share"] == 1.0);
    let load = scene.stack.load("web");
    let groups = || ["v1", "v2"].map(|id| scene.web()["versions"][id]["groups"].take());

    scene.run(&["release", "web", "v2"]).says(0, &["groups keep these users on \"v1\": alice"]);
    assert_eq!(groups(), [json!(["alice"]), json!(["default"])]);
    assert_eq!(scene.stack.client().backend(Request::to("web").user("alice")), "v1");
    assert_eq!(scene.stack.serving("web"), ["v2"]);

    scene.run(&["rollback", "web", "--wait"]).says(0, &[]);
    assert_eq!(groups(), [json!(["alice", "default"]), json!([])]);
    load.finish_among(&["v1", "v2"]);
}

#[test]
fn every_command_works_through_the_servers_rpc_with_the_shipped_policies() {
    let world = world!();
    let mut cluster = Cluster::start(&world, 1, Security::FULL);
    let token = |names: &[&str]| {
        let read = |name| {
            std::fs::read_to_string(xtask::root().join(format!("configs/acl/{name}.hcl"))).unwrap()
        };
        cluster.server().token(&names.concat(), &names.iter().map(read).collect::<String>())
    };
    let [sidecar, operator, releaser] =
        [&["serin", "fleet"][..], &["operator"], &["operator", "controller"]].map(token);
    let old_rules = r#"key_prefix "canary/" { policy = "write" } service_prefix "" { policy = "read" } node_prefix "" { policy = "read" }"#;
    let old_operator = cluster.server().token("old", old_rules);
    cluster.token = Some(sidecar);
    let consul = cluster.server();
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.set("web", &QUICK);
    consul.register(&Instance::new("web", "web-2", world.backend("v2")).with("Tags", ["v2"]));
    let stack = Stack::around(&world, cluster.sidecar("edge"), Proxy::BuiltIn);
    let load = stack.load("web");
    let run = |token: &str, args: &[&str]| {
        let mut command = world.serin();
        cluster.configure(command.args(args), "laptop").env("CONSUL_HTTP_TOKEN", token);
        Ran::of(command.env("CONSUL_HTTP_ADDR", world.address().to_string()))
    };

    run(&operator, &["release", "web", "v2"]).says(1, &["serin/rollouts/"]);
    run(&releaser, &["release", "web", "v2"]).says(0, &["every step has passed"]);
    run(&releaser, &["rollback", "web", "--wait"]).says(0, &["Live on"]);
    run(&operator, &["set", "web", "--enable", "v2", "--wait", "--by", "ops"])
        .says(0, &["Live on"]);
    run(&releaser, &["rollout", "start", "web", "--to", "v2"]).says(0, &["promoted"]);
    run(&old_operator, &["set", "web", "v1=1", "v2=0"]).says(0, &["Written", "not in the history"]);
    run(&operator, &["history", "web"]).says(0, &["ops set"]);
    assert!(!consul.get("/v1/agent/members").to_string().contains("laptop"));
    load.finish_among(&["v1", "v2"]);
}
