//! `serin set`, apart from waiting.

use std::thread;

use serde_json::Value;
use serin_tests::{Consul, Plan, Ran, world};

use super::set;

fn keys(consul: &Consul) -> Value {
    consul.get("/v1/kv/canary/?recurse")
}

#[test]
fn it_shows_the_change_and_writes_it_in_one_step() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 100), ("v2", 0)]);
    let set = |args: &[&str]| set(&world, &consul, args);

    let before = keys(&consul);
    let shown =
        ["v1 100 -> 90 100% -> 90%", "v2 0 -> 10 0% -> 10% - -> alice,~^qa- up", "-> cookie:id"];
    let args =
        ["web", "v1=90", " v2 = 10 ", "--groups", "v2=alice,~^qa-", "--strategy", "cookie:id"];
    set(&[&args[..], &["--dry-run"]].concat()).says(0, &shown).says(0, &["dry run"]);
    assert_eq!(keys(&consul), before);

    set(&args).says(0, &shown);
    let (written, plan) = (keys(&consul), Plan::of(&world, &consul).routes);
    let entries = written.as_array().unwrap();
    assert!(
        entries.len() == 4
            && entries.iter().all(|it| it["ModifyIndex"] == entries[0]["ModifyIndex"])
    );
    assert_eq!(
        (plan.weight("web", "v2"), &plan.0["apps"]["web"]["grouping_key"]),
        (Some(10.0), &"cookie:id".into())
    );
    set(&args).says(0, &["has that already"]);

    set(&["web", "v1=100", "v2=0"]).says(0, &["warning", "still send users"]);
    set(&["web", "--disable", "v2"]).says(0, &["up -> disabled"]);
    assert!(!Plan::of(&world, &consul).routes.is_up("web", "v2"));
    set(&["web", "v1=50%", "v2=50%", "--enable", "v2"]).says(0, &["disabled -> up"]);
    assert!(Plan::of(&world, &consul).routes.is_up("web", "v2"));
}

#[test]
fn it_refuses_mistakes_and_writes_nothing() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 9), ("v2", 1)]);
    consul.set("web", &[("versions/v3/weight", "0")]);
    consul.deploy(&world, "shop", &[("old", 1), ("new", 0)]);
    consul.set("shop", &[("versions/old/groups", "default")]);
    let set = |args: &[&str]| set(&world, &consul, args);

    let before = keys(&consul);
    for (args, code, words) in [
        (&["wbe", "v1=1"][..], 1, "did you mean \"web\""),
        (&["web", "v1=1", "vv2=1"], 1, "did you mean \"v2\""),
        (&["web", "--disable", "v22"], 1, "did you mean \"v2\""),
        (&["web", "v1=-1", "v2=1", "--force"], 1, "\"-1\" is not a number"),
        (&["web", "v1=60%", "v2=60%"], 1, "total 120"),
        (&["web", "--groups", "v2=~(?=a)"], 1, "look-around"),
        (&["web", "v1=5"], 1, "\"v2\" has weight 1 and was left out"),
        (&["web", "v1=1", "v2=0", "v3=1"], 1, "\"v3\" is not up"),
        (&["shop", "old=9", "new=1"], 1, "--drop-default"),
        (&["web"], 2, "nothing to set"),
        (&["web", "v1"], 2, "VERSION=WEIGHT"),
        (&["web", "v1=1", "v1=2"], 2, "named twice"),
        (&["", "v1=1"], 2, "empty"),
    ] {
        set(args).says(code, &[words]);
    }
    Ran::of(consul.serin(&world, &["set", "web", "v1=5"]).env("SERIN_FORCE", "true"))
        .says(1, &["left out"]);
    assert_eq!(keys(&consul), before);

    set(&["web", "v1=5", "--force"]).says(0, &["9 -> 5", "warning"]);
    set(&["shop", "old=9", "new=1", "--drop-default"]).says(0, &["default -> -", "rendered map"]);
    assert_eq!(Plan::of(&world, &consul).routes.0["apps"]["shop"]["versions"]["new"]["share"], 0.1);
}

#[test]
fn an_edit_between_its_read_and_its_write_is_never_overwritten() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 9), ("v2", 1), ("v3", 0)]);

    // A key that it writes, one that it only judged by, and one that did not exist.
    for (key, value) in
        [("versions/v2/weight", "7"), ("versions/v3/weight", "0.0"), ("versions/v3/groups", "x")]
    {
        let blocker = serin_tests::RequestBlocker::before(&world, &consul, "/v1/txn");
        thread::scope(|scope| {
            let args = ["set", "web", "v1=1", "v2=2", "--consul-addr", &blocker.url];
            let mut command = world.serin();
            command.args(args);
            let running = scope.spawn(move || Ran::of(&mut command));
            blocker.wait_for_request();
            consul.set("web", &[(key, value)]);
            let theirs = keys(&consul);
            blocker.open();
            running.join().unwrap().says(1, &["somebody else has just changed"]);
            assert_eq!(keys(&consul), theirs);
        });
    }
}
