//! Three deployments in a row on a real Nomad, of which the second is broken.

use anyhow::ensure;
use serin_tests::{Backend, Job, Nomad, Sidecar, wait_for, world};

use super::Scene;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Meta,
    CanaryTags,
}

#[test]
fn by_meta_with_commands() {
    deploy_three_times(Style::Meta, false);
}

#[test]
fn by_meta_with_no_command() {
    deploy_three_times(Style::Meta, true);
}

#[test]
fn by_canary_tags_with_commands() {
    deploy_three_times(Style::CanaryTags, false);
}

#[test]
fn by_canary_tags_with_no_command() {
    deploy_three_times(Style::CanaryTags, true);
}

fn deploy_three_times(style: Style, is_auto: bool) {
    let world = world!();
    let scene = Scene::empty(&world, if is_auto { &["--controller"] } else { &[] });
    scene.consul.set("web", &[("releases", if is_auto { "auto" } else { "manual" })]);
    let (nomad, bad) =
        (Nomad::start(&world, &scene.consul), Backend::failing("v2", world.address()));
    let deploy = |build: &'static str, canaries| {
        let backend = if build == "v2" { bad.address() } else { world.backend(build) };
        nomad.run(Job { backend, version: Some(build).filter(|_| style == Style::Meta), canaries });
    };
    let name = |build| match style {
        Style::Meta => build,
        Style::CanaryTags if build == "v0" => "live",
        Style::CanaryTags => "canary",
    };
    // Releases the build, does `meanwhile` during its first step, and checks the ending.
    let release = |build, meanwhile: Option<&dyn Fn()>, code, cause: &str| {
        let last = scene.last_rollout()["id"].clone();
        deploy(build, 1);
        let command = (!is_auto).then(|| scene.spawn(&["release", "web", name(build)]));
        let until = |what: &str| {
            wait_for(what, || {
                let rollout = scene.last_rollout();
                let cause =
                    rollout["events"].as_array().and_then(|it| it.last()?["cause"].as_str());
                ensure!(
                    rollout["id"] != last && cause.is_some_and(|it| it.contains(what)),
                    "{rollout}"
                );
                ensure!(rollout["version"] == name(build), "{rollout}");
                Ok(())
            })
        };
        if let Some(meanwhile) = meanwhile {
            until("started");
            meanwhile();
        }
        until(cause);
        command
            .into_iter()
            .for_each(|mut it| assert_eq!(it.wait_for_exit(), Some(code), "{}", it.log()));
    };
    let a_new_sidecar_agrees = || {
        let late = Sidecar::start(&world, &scene.consul, &["--no-report"]);
        late.wait_for_routes(|routes| routes.0["apps"]["web"] == scene.web());
    };

    release("v0", None, 0, "not judged");
    nomad.wait_for_success();
    scene.stack.wait_until_live(|routes| routes.instances("web", name("v0")).len() == 2);
    let load = scene.stack.load("web").excusing("v2");

    release("v1", None, 0, "every step has passed");
    scene.stack.wait_until_serving("web", &["v1"]);
    nomad.promote();
    nomad.wait_for_success();
    scene.stack.wait_until_serving("web", &["v1"]);
    assert!(scene.stack.sidecar.held().is_empty() && scene.web()["by_fallback"][0].is_null());
    a_new_sidecar_agrees();

    release("v2", None, 3, "fails more requests");
    scene.stack.wait_until_live(|routes| !routes.is_up("web", name("v2")));
    assert_eq!(scene.stack.serving("web"), ["v1"]);
    nomad.fail();
    scene.stack.wait_until_live(|routes| {
        routes.0["apps"]["web"]["versions"][name("v2")]["excluded"][0].is_null()
    });

    scene.consul.set("web", &[("rollout/stepTime", "1h")]);
    let promote = || {
        scene.stack.wait_until_serving("web", &["v1", "v3"]);
        a_new_sidecar_agrees();
        nomad.promote();
    };
    let cause = if style == Style::Meta { "not judged" } else { "by the scheduler" };
    release("v3", Some(&promote), 0, cause);
    nomad.wait_for_success();
    scene.stack.wait_until_serving("web", &["v3"]);
    assert_eq!(scene.web()["versions"][name("v3")]["disabled"], false);
    a_new_sidecar_agrees();

    if is_auto && style == Style::Meta {
        deploy("v4", 0);
        nomad.wait_for_success();
        scene.stack.wait_until_live(|routes| routes.weight("web", "v4") == Some(100.0));
        assert_eq!(scene.stack.serving("web"), ["v4"]);
        scene.run(&["history", "web"]).says(0, &["v4 promoted", "not judged", "controller"]);
    }
    load.finish_among(&["v0", "v1", "v2", "v3", "v4"]);
}
