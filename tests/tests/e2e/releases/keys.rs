//! Versions with no keys, `set --key` and `set --remove`.

use serde_json::json;
use serin_tests::{Instance, Ran, world};

use super::Scene;

#[test]
fn a_version_needs_no_keys_and_gets_no_traffic_until_it_has_some() {
    let world = world!();
    let (scene, _) = Scene::start(&world);
    assert_eq!(
        [&scene.web()["versions"]["v2"]["keyless"], &scene.web()["unassigned"]],
        [&json!(true), &json!([])]
    );
    assert_eq!(scene.stack.serving("web"), ["v1"]);
    scene.stack.sidecar.ask(&world, &["status"]).says(0, &["v2 0% "]);
    Ran::of(&mut scene.consul.serin(&world, &["plan"])).says(0, &["web v2 0 0% 1/1 - up"]);

    scene.run(&["set", "web", "v1=1", "v2=1", "v3=1"]).says(1, &["no version \"v3\""]);
    scene.run(&["set", "web", "v1=1", "v2=1", "--wait"]).says(0, &[]);
    assert_eq!(scene.stack.serving("web"), ["v1", "v2"]);
}

#[test]
fn set_writes_any_key_as_the_sidecar_reads_it_and_removes_only_idle_versions() {
    let world = world!();
    let (mut scene, _) = Scene::start(&world);
    scene.consul.set("shop", &[("hosts", "shop.example.com"), ("versions/v1/weight", "1")]);
    let before = scene.consul.get("/v1/kv/canary/?recurse");
    for (args, code, words) in [
        (["--key", "fallbak=v1"], 1, "did you mean \"fallback\""),
        (["--key", "releases=always"], 1, "not manual or auto"),
        (["--key", "rollout/steps=5,50"], 1, "must be 100"),
        (["--key", "hosts=shop.example.com"], 1, "shop"),
        (["--key", "versions/v9/minHealthy=2"], 1, "no version \"v9\""),
        (["--key", "fallback"], 2, "NAME=VALUE"),
        (["--remove", "v1"], 1, "still gets traffic"),
        (["--remove", "v9"], 1, "no version \"v9\""),
    ] {
        scene.run(&[&["set", "web"], &args[..]].concat()).says(code, &[words]);
    }
    assert_eq!(scene.consul.get("/v1/kv/canary/?recurse"), before);

    let keys = [
        "--key",
        "Fallback=any",
        "--key",
        "versions/v2/disabled=true",
        "--key",
        "hosts=web.example.com",
    ];
    scene
        .run(&[&["set", "web", "--wait"], &keys[..]].concat())
        .says(0, &[r#"Fallback: absent -> "any""#]);
    scene.run(&["set", "web", "--remove", "v2"]).says(1, &["could get traffic"]);
    scene.run(&["set", "web", "--key", "fallback=", "--wait"]).says(0, &[]);
    scene.run(&["set", "web", "--remove", "v2", "--wait"]).says(0, &["versions/v2/disabled"]);
    assert_eq!(
        [&scene.web()["fallback"], &scene.web()["versions"]["v2"]["keyless"]],
        [&json!(null), &json!(true)]
    );

    scene.consul.set(
        "web",
        &[("versions/v1/weight", "7"), ("password", "a-secret"), ("rollout/stepTime", "soon")],
    );
    scene
        .stack
        .sidecar
        .process
        .wait_for_log(&[r#""100" -> "7""#, "canary/apps/web/versions/v1/weight"]);
    let status = scene.stack.sidecar.status();
    assert!(
        status["changes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["old"] == "100" && it["new"] == "7")
    );
    assert!(!(status.to_string() + &scene.stack.sidecar.process.log()).contains("a-secret"));
    scene.run(&["release", "web", "v2"]).says(1, &["rollout/stepTime", "soon"]);
}

#[test]
fn old_versions_neither_block_a_rollout_nor_crowd_out_metrics() {
    let world = world!();
    let scene = Scene::empty(&world, &[]);
    let old =
        |number| (format!("versions/old-{number}/weight"), if number < 100 { "0%" } else { "0" });
    for batch in Vec::from_iter((0..2600).map(old)).chunks(64) {
        scene
            .consul
            .set("web", &Vec::from_iter(batch.iter().map(|(key, value)| (key.as_str(), *value))));
    }
    scene.consul.set("web", &[("versions/v1/weight", "100%")]);
    ["v1", "v2"]
        .into_iter()
        .for_each(|version| drop(scene.register(version, world.backend(version))));
    scene.run(&["rollout", "start", "web", "--to", "v2", "--detach"]).says(0, &["at 50%"]);
    scene
        .stack
        .sidecar
        .wait_for_metrics(&[r#"serin_version_share_ratio{app="web",version="v2"} 0.5"#]);
}

#[test]
fn the_first_release_of_an_app_exposed_by_a_tag_is_judged() {
    let world = world!();
    let scene = Scene::empty(&world, &["--expose-tag", "edge"]);
    scene.consul.delete("web");
    for version in ["v1", "v2"] {
        let instance = Instance::new("web", &format!("web-{version}"), world.backend(version));
        scene
            .consul
            .register(&instance.with("Tags", ["edge"]).with("Meta", json!({"version": version})));
    }
    scene.stack.wait_until_live(|routes| routes.instances("web", "all").len() == 2);
    scene.run(&["set", "web", "--key", "hashSalt=x", "--wait"]).says(0, &[]);
    scene.run(&["release", "web", "v2", "--detach", "--steps", "1,100"]).says(0, &["at 1%"]);
    scene.stack.wait_until_live(|routes| routes.weight("web", "all") == Some(99.0));
}
