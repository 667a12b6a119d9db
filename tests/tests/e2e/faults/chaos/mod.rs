//! Every fault at once, by a seed.
//!
//! Each round takes random steps and then heals what they broke. It is calm once every server
//! names the same leader and answers a consistent read. From then on, the proxies have five
//! seconds to do what `serin plan` says. One app is under load throughout, and may never fail.

mod oracle;
mod scene;
mod steps;

use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Context;
use serin_tests::{Network, wait_within, world};

use oracle::Oracle;
use scene::Scene;
use steps::{ROUNDS_FOR_EVERY_FAULT, SERVERS, Script};

const DEADLINE: Duration = Duration::from_secs(5);

#[test]
fn every_proxy_follows_the_plan_soon_after_calm() {
    run(setting("SERIN_TEST_SEED", 1), setting("SERIN_TEST_ROUNDS", ROUNDS_FOR_EVERY_FAULT));
}

#[test]
fn with_a_second_seed() {
    run(2, ROUNDS_FOR_EVERY_FAULT / 2);
}

#[test]
fn with_a_third_seed() {
    run(3, ROUNDS_FOR_EVERY_FAULT / 2);
}

fn run(seed: u64, rounds: u64) {
    let mut journal = Journal(format!("SERIN_TEST_SEED={seed} SERIN_TEST_ROUNDS={rounds}\n"));
    let (world, network) = (world!(), Network::start(SERVERS));
    let mut scene = Scene::start(&world, &network);
    let mut script = Script::new(seed);

    for round in 1..=rounds {
        journal.0 += &format!("round {round}\n");
        for step in script.round() {
            journal.0 += &format!("    {step:?}\n");
            scene.take(step);
        }
        let revived = scene.heal();
        scene.wait_for_calm();
        let calm = Instant::now();
        let oracle = Oracle::new(scene.plan(), revived, scene.given_away());
        wait_within(DEADLINE.saturating_sub(calm.elapsed()), "the plan to be live", || {
            scene.stacks.iter().try_for_each(|(host, stack)| {
                oracle.check_maps(stack).with_context(|| format!("{host:?}"))
            })
        });
        println!("round {round}: the plan was seen live {:.1?} after calm", calm.elapsed());
        // The filters say that they have the plan, so their requests get no second try.
        for (host, stack) in &scene.stacks {
            oracle.check_requests(stack).with_context(|| format!("{host:?}")).unwrap();
        }
        scene.end_round();
    }
    scene.finish();
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| {
        text.trim().parse().unwrap_or_else(|_| panic!("{name} must be a whole number: {text:?}"))
    })
}

/// Shown after the logs if the test fails.
struct Journal(String);

impl Drop for Journal {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- the steps ----\n{}", self.0);
        }
    }
}
