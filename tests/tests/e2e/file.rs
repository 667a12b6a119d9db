//! `--file`: routes from a watched file.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Output, Stdio};

use serde_json::{Value, json};
use serin_tests::{Consul, Plan, Proxy, Routes, Sidecar, Stack, World, on_one_proxy, world};

on_one_proxy!(traffic_follows_the_file_and_outlasts_a_bad_one);

fn follow(world: &World, file: &Path) -> Sidecar {
    Sidecar::spawn(world, &world.address().to_string(), |command| {
        command.arg("--file").arg(file);
    })
}

fn plan(world: &World, file: &Path, args: &[&str]) -> Output {
    world.serin().args(["plan", "--json", "--file"]).arg(file).args(args).output().unwrap()
}

fn routes(output: &Output) -> Routes {
    assert!(output.status.success(), "{output:?}");
    Routes(serde_json::from_slice(&output.stdout).unwrap())
}

fn weighing(weight: u32) -> String {
    json!({"keys": {"web/versions/v1/weight": weight}}).to_string()
}

#[track_caller]
fn wait_for_weight(sidecar: &Sidecar, weight: u32) {
    sidecar.wait_for_routes(|routes| routes.weight("web", "v1") == Some(weight.into()));
}

fn traffic_follows_the_file_and_outlasts_a_bad_one(kind: Proxy) {
    let world = world!();
    let file = world.dir("routes").join("routes.json");
    let only = |version: &str| {
        let instance = json!({"version": version, "address": world.backend(version)});
        let keys = json!({"web": {"versions": {version: {"weight": 1}}}});
        format!("{:#}", json!({"keys": keys, "instances": {"web": [instance]}}))
    };
    fs::write(&file, only("v1")).unwrap();
    let mut stack = Stack::around(&world, follow(&world, &file), kind);
    assert_eq!(stack.serving("web"), ["v1"]);

    let next = only("v2");
    let misspelt = next.replace("address", "adress");
    for (text, cause) in [
        ("", "it is empty"),
        (&next[..next.len() / 2], "the file ends before"),
        (&misspelt, "line 5: unknown field \"adress\""),
    ] {
        fs::write(&file, text).unwrap();
        stack.sidecar.process.wait_for_log(&["routes.json", cause, "keeping the last routes"]);
        assert_eq!(stack.serving("web"), ["v1"]);
    }

    fs::write(&file, format!("\u{feff}{}", next.replace('\n', "\r\n"))).unwrap();
    stack.wait_until_live(|routes| routes.is_up("web", "v2"));
    assert_eq!(stack.serving("web"), ["v2"]);
    assert_eq!(stack.sidecar.status()["map"], 2, "keys and instances change in one step");
}

#[test]
fn the_file_may_come_late_be_renamed_over_and_be_deleted() {
    let world = world!();
    let folder = world.dir("routes").join("later");
    let (file, draft) = (folder.join("routes.json"), folder.join("draft"));
    let mut sidecar = follow(&world, &file);
    sidecar.process.wait_for_log(&["routes.json", "No such file", "not ready"]);
    assert_eq!(sidecar.get("/readyz").status, 503);

    fs::create_dir(&folder).unwrap();
    fs::write(&file, weighing(1)).unwrap();
    sidecar.wait_until_ready();
    for weight in 2..5 {
        fs::write(&draft, weighing(weight)).unwrap();
        fs::rename(&draft, &file).unwrap();
        wait_for_weight(&sidecar, weight);
    }

    fs::remove_dir_all(&folder).unwrap();
    sidecar.process.wait_for_log(&["No such file", "keeping the last routes"]);
    wait_for_weight(&sidecar, 4);
    fs::create_dir(&folder).unwrap();
    (5..=200).for_each(|weight| fs::write(&file, weighing(weight)).unwrap());
    wait_for_weight(&sidecar, 200);
}

#[test]
fn a_config_map_is_followed_through_its_swaps() {
    let world = world!();
    let volume = world.dir("volume");
    let publish = |weight: u32| {
        let name = format!("..{weight}");
        fs::create_dir(volume.join(&name)).unwrap();
        fs::write(volume.join(&name).join("routes.json"), weighing(weight)).unwrap();
        symlink(&name, volume.join("..data_tmp")).unwrap();
        fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
    };
    publish(1);
    symlink("..data/routes.json", volume.join("routes.json")).unwrap();
    let mut sidecar = follow(&world, &volume.join("routes.json"));
    sidecar.wait_until_ready();
    for weight in 2..5 {
        publish(weight);
        fs::remove_dir_all(volume.join(format!("..{}", weight - 1))).unwrap();
        wait_for_weight(&sidecar, weight);
    }
}

#[test]
fn a_piped_export_plans_as_its_consul_does() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.set("web", &[("versions/", ""), ("versions/v1/weight", "9"), ("hosts", "a.test")]);
    let export = consul.cli(&["kv", "export"]);

    let mut command = world.serin();
    command.args(["plan", "--json", "--file", "/dev/stdin"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(export.as_bytes()).unwrap();
    let planned = routes(&child.wait_with_output().unwrap());
    assert_eq!(planned.weight("web", "v1"), Some(9.0));
    assert_eq!(planned, Plan::of(&world, &consul).routes);
}

#[test]
fn the_example_means_what_it_says() {
    let routes = routes(&plan(&world!(), &xtask::root().join("configs/routes.json"), &[]));
    assert_eq!(routes.apps(), ["api", "web"]);
    assert_eq!(routes.weight("web", "v2"), Some(10.0));
    for (app, version, count) in [("web", "v1", 2), ("web", "v2", 1), ("api", "all", 1)] {
        assert_eq!(routes.instances(app, version).len(), count);
        assert_eq!(routes.0["apps"][app]["warnings"], Value::Array(Vec::new()));
    }
}

#[test]
fn plan_takes_the_usual_settings_and_fails_on_a_bad_file() {
    let world = world!();
    let file = world.dir("routes").join("routes.json");
    let instances = json!({"web": [{"address": world.address(), "tags": ["public"]}]});
    fs::write(&file, json!({"instances": instances}).to_string()).unwrap();
    assert!(routes(&plan(&world, &file, &["--expose-tag", "public"])).is_up("web", "all"));

    let both = plan(&world, &file, &["--consul-addr", &world.address().to_string()]);
    assert_eq!(both.status.code(), Some(2));

    fs::write(&file, "{\n\"keys\": {,}}").unwrap();
    let bad = plan(&world, &file, &[]);
    assert_eq!(bad.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&bad.stderr).contains("routes.json: line 2: not valid JSON"));
}
