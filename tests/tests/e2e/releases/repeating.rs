//! `serin release` run many times, at once, and interrupted.

use serin_tests::{Backend, Sidecar, wait_until, world};

use super::Scene;

#[test]
fn run_twice_and_twice_at_once_it_releases_once() {
    let world = world!();
    let (scene, _) = Scene::start(&world);
    let load = scene.stack.load("web").excusing("v3");
    let twice = |version| {
        [(); 2].map(|()| scene.spawn(&["release", "web", version])).map(|mut it| it.wait_for_exit())
    };
    let rollouts =
        || scene.run(&["rollout", "status", "--json"]).json()["rollouts"].as_array().unwrap().len();

    assert_eq!(twice("v2"), [Some(0); 2]);
    scene.run(&["release", "web", "v2"]).says(0, &["has all traffic already", "Live on"]);
    assert_eq!((rollouts(), scene.stack.serving("web")), (2, vec!["v2".to_owned()]));

    let bad = Backend::failing("v3", world.address());
    scene.register("v3", bad.address());
    assert_eq!(twice("v3"), [Some(3); 2]);
    scene.run(&["release", "web", "v3"]).says(3, &["was rolled back"]);
    scene.run(&["rollback", "web"]).says(0, &["rolled back already"]);
    assert_eq!((rollouts(), scene.stack.serving("web")), (3, vec!["v2".to_owned()]));
    load.finish_among(&["v1", "v2", "v3"]);
}

#[test]
fn killed_it_goes_on_when_run_again() {
    let world = world!();
    let (scene, _) = Scene::start(&world);
    let load = scene.stack.load("web");
    let mut first = scene.spawn(&["release", "web", "v2", "--step-time", "3s"]);
    first.wait_for_log(&["at 50%"]);
    first.kill();
    let id = scene.last_rollout()["id"].take();
    scene.run(&["release", "web", "v1"]).says(1, &["a rollout to \"v2\" is running"]);
    scene.run(&["release", "web", "v2"]).says(0, &["every step has passed"]);
    assert_eq!(
        (&scene.last_rollout()["id"], scene.stack.serving("web")),
        (&id, vec!["v2".to_owned()])
    );
    load.finish_among(&["v1", "v2"]);
}

#[test]
fn cancelled_it_rolls_back_unless_a_controller_takes_over() {
    let world = world!();
    let (scene, _) = Scene::start(&world);
    let load = scene.stack.load("web");
    let cancel = |step_time| {
        let mut release = scene.spawn(&["release", "web", "v2", "--step-time", step_time]);
        release.wait_for_log(&["s to go"]);
        release.terminate();
        release.wait_for_exit()
    };
    assert_eq!(cancel("1h"), Some(3));
    assert_eq!(scene.stack.serving("web"), ["v1"]);
    assert_eq!(
        (&scene.last_rollout()["ending"], &scene.web()["versions"]["v2"]["up"]),
        (&"cancelled".into(), &true.into())
    );

    let _controller = Sidecar::start(&world, &scene.consul, &["--controller"]);
    wait_until("its report", || {
        scene.stack.sidecar.get("/v1/fleet").json().unwrap()["sidecars"][1].is_object()
    });
    assert_eq!(cancel("3s"), Some(1));
    wait_until("the promotion", || scene.last_rollout()["phase"] == "promoted");
    load.finish_among(&["v1", "v2"]);
}

#[test]
fn it_waits_for_instances_and_is_undecided_at_its_deadline() {
    let world = world!();
    let (scene, [_, v2]) = Scene::start(&world);
    scene.run(&["release", "web", "v22", "--timeout", "0s"]).says(1, &["did you mean \"v2\""]);
    scene.consul.set_health(&v2, "critical");
    scene
        .run(&["release", "web", "v2", "--deadline", "1s"])
        .says(4, &["a check is critical", "undecided"]);

    let mut release = scene.spawn(&["release", "web", "v3", "--deadline", "3s"]);
    release.wait_for_log(&["waiting for a first instance"]);
    scene.register("v3", world.backend("v3"));
    release.wait_for_log(&["undecided at its deadline, while waiting for"]);
    assert_eq!(release.wait_for_exit(), Some(4));
    assert_eq!(scene.stack.serving("web"), ["v1"]);
    assert_eq!(scene.web()["versions"]["v3"]["up"], true);
}

#[test]
fn a_hundred_releases_leave_a_handful_of_keys_and_a_bounded_history() {
    let world = world!();
    let (scene, [mut old, v2]) = Scene::start(&world);
    scene.consul.deregister(&v2);
    let (load, backend) = (scene.stack.load("web"), world.backend("later"));
    for number in 3..103 {
        let version = format!("v{number}");
        let new = scene.register(&version, backend);
        scene.run(&["release", "web", &version, "--detach"]).says(0, &["at 50%"]);
        // The sidecar reports twice a second, and asking it directly is quicker.
        let promotion = scene.run(&["rollout", "promote", "web", "--timeout", "0s"]);
        assert!(promotion.out.contains("promoted"), "{promotion:?}");
        scene.stack.wait_until_live(|routes| routes.weight("web", &version) == Some(100.0));
        scene.consul.deregister(&std::mem::replace(&mut old, new));
    }
    let versions = scene.web()["versions"].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(versions, ["v100", "v101", "v102", "v99"]);
    let keys = scene.consul.get("/v1/kv/?keys");
    assert!(keys.as_array().unwrap().len() <= 18, "{keys}");

    let history = scene.run(&["history", "web", "--json"]).json()["history"].take();
    assert!(history.as_array().unwrap().len() > 100 && history.to_string().len() <= 66 << 10);
    assert!(!history.to_string().contains("versions/v3/"));
    load.finish_among(&["v1", "later"]);
}
