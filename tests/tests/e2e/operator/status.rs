//! `serin status`, `serin plan` for people, and help.

use serin_tests::{Consul, Instance, Proxy, Ran, Stack, wait_until, world};

use super::HOSTILE;

#[test]
fn status_and_plan_show_what_is_live_and_what_is_wrong() {
    let world = world!();
    let mut consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 3), ("v2", 1)]);
    consul.deploy(&world, "shop", &[("v1", 1)]);
    consul.set("shop", &[(&format!("versions/{HOSTILE}/weight"), "0"), ("wieght", "1")]);
    let stack = Stack::start(&world, &consul, Proxy::BuiltIn);
    let admin = stack.sidecar.admin.to_string();
    let plan = |consul: &Consul| Ran::of(&mut consul.serin(&world, &["plan", "--admin", &admin]));
    let status = || stack.sidecar.ask(&world, &["status"]);

    let canary = stack.tally("web", 200)["v2"];
    wait_until("the counts", || {
        let versions = &stack.sidecar.status()["apps"]["web"]["versions"];
        versions["v1"]["requests"] == 200 - canary && versions["v2"]["requests"] == canary
    });
    let measured = format!("v2 25% {}% {canary} 0 1 up", canary as f64 / 2.0);
    let shown = [status(), plan(&consul)];
    shown[0]
        .says(0, &["live:", "2 apps", &consul.url()[7..], "leader: 127.", &measured, "1 current"]);
    shown[1].says(
        0,
        &["web v2 1 25% 1/1 - up", "warning: canary/apps/shop/wieght", "serves exactly this"],
    );
    assert!(shown.iter().all(|ran| ran.out.contains("\\u{1b}[31m") && !ran.out.contains('\u{1b}')));
    let json = stack.sidecar.ask(&world, &["status", "--json"]).json();
    assert_eq!(json["apps"]["web"]["versions"]["v2"]["requests"], canary);

    consul.set("web", &[("versions/v1/weight", "ten")]);
    consul.set_weights("shop", &[("v1", 0), ("v2", 1)]);
    consul.register(&Instance::new("web", "v2", world.backend("v2")));
    stack.wait_for_holds(&["shop"]);
    status().says(
        0,
        &["needs attention", "held: shop", "rejected: canary/apps/web/versions/v1/weight"],
    );
    plan(&consul).says(
        1,
        &["web v1: weight 3.0 -> 0.0", "shop v2: only in the plan", "shop: held", "cannot be used"],
    );

    consul.process.kill();
    stack.sidecar.wait_until_stale("canary/apps/");
    status().says(0, &["stale: the keys under", "cannot connect"]);
    Ran::of(world.serin().args(["status", "--admin", &world.address().to_string()]))
        .says(1, &["start `serin run`"]);
}

#[test]
fn each_command_has_examples_and_completions() {
    let world = world!();
    let serin = |args: &[&str]| Ran::of(world.serin().args(args));
    serin(&["--version"]).says(0, &[concat!("serin ", env!("CARGO_PKG_VERSION"))]);
    serin(&["--help"]).says(0, &["Examples:"]);
    for command in ["run", "plan", "set", "status", "explain", "accept", "rollout"] {
        serin(&[command, "--help"]).says(0, &[&format!("Examples:\n serin {command}")]);
    }
    for shell in ["bash", "zsh", "fish"] {
        serin(&["completions", shell]).says(0, &["explain", "drop-default"]);
    }
}

#[test]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    let world = world!();
    let routes = xtask::root().join("configs/routes.json");
    for (no_color, coloured) in [("", true), ("1", false)] {
        let mut command = std::process::Command::new("script");
        command.args(["-qec", r#""$SERIN" plan --file "$ROUTES" --admin "$ADMIN""#, "/dev/null"]);
        command
            .env("SERIN", world.serin().get_program())
            .env("ROUTES", &routes)
            .env("ADMIN", world.address().to_string());
        let ran = Ran::of(command.env("TERM", "xterm").env("NO_COLOR", no_color));
        assert_eq!(ran.says(0, &["VERSION"]).out.contains('\u{1b}'), coloured, "{ran:?}");
    }
}
