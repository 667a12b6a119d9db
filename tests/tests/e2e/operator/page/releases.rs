//! Releases and their history.

use serin_tests::{Backend, Consul, Flaw, Instance, Load, Process, Proxy, Ran, Stack, world};

use super::{open, wait_for_verdict};

#[test]
fn a_step_shows_its_own_counts_and_a_bad_ending_is_not_green() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("dark", 0)]);
    let canary = Backend::start("v2", world.address());
    consul.register(&Instance::new("web", "v2", canary.address()));
    consul.set(
        "web",
        &[
            ("versions/v2/weight", "0"),
            ("versions/v2/lane", "checkout"),
            ("versions/dark/mirror", "25%"),
        ],
    );
    consul.set(
        "web",
        &[("versions/v2/match", "header.X-Staff == 'yes'"), ("rollout/latencyTolerance", "10000")],
    );
    let stack = Stack::start(&world, &consul, Proxy::BuiltIn);
    let (browser, _load) =
        (open(&world, &stack.sidecar, "web"), Load::careless(stack.proxy().address, "web"));
    browser.wait_for_text(
        "#versions",
        &["header.X-Staff == 'yes'; the lane checkout", "copies of 25%"],
    );

    let release = [
        "release",
        "web",
        "v2",
        "--steps",
        "25,100",
        "--step-time",
        "1h",
        "--by",
        "ci",
        "--reason",
        "<b>faster",
    ];
    let mut controller = Process::spawn(&world, "release", &mut consul.serin(&world, &release));
    let step = [
        "running",
        "25% (1 of 2)",
        "Waiting for the step's time to pass",
        "s to go",
        "canary 0% of",
        "baseline 0% of",
    ];
    browser.wait_for_text("#rollouts", &step);
    browser.wait_for_text("#history", &["ci", "<b>faster", "versions/v2/weight: 0 → 25"]);
    wait_for_verdict(&browser, "good", "live");
    for scheme in ["light", "dark"] {
        browser.prefer(scheme);
        browser.screenshot(&format!("release-{scheme}"));
    }

    controller.kill();
    browser.wait_for_text("#banner", &["No controller: web"]);
    wait_for_verdict(&browser, "warning", "needs attention");
    canary.change_flaw(Flaw::Status(500));
    wait_for_verdict(&browser, "error", "failing requests");

    Ran::of(&mut consul.serin(&world, &release)).says(3, &["rolled back"]);
    browser.wait_for_text("#banner", &["Rolled back: web: v2"]);
    wait_for_verdict(&browser, "warning", "needs attention");
    browser.wait_for_text("#history", &["versions/v2/disabled: true"]);
    stack.sidecar.ask(&world, &["status"]).says(0, &["needs attention", "rollback: web v2"]);
}
