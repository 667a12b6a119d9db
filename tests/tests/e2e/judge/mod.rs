//! What a rollout makes of real traffic, and the conditions that a team adds.

mod canaries;
mod conditions;
mod counts;

use std::time::Duration;

use anyhow::ensure;
use serde_json::Value;
use serin_tests::{Backend, Consul, Flaw, Instance, Process, Proxy, Ran, Stack, World, wait_for};

/// The machine is busy with other tests, which changes latency from one step to the next.
const ANY_LATENCY: &str = "--latency-tolerance 10000";

/// A verdict on a rare flaw needs thousands of requests, and a busy machine sends few each second.
const VERDICT_LIMIT: Duration = Duration::from_secs(300);

struct Scene<'w> {
    world: &'w World,
    consul: Consul,
    stack: Stack,
}

/// An app whose `v1` has all the traffic.
struct App {
    canary: Backend,
    _baseline: Backend,
}

impl<'w> Scene<'w> {
    fn start(world: &'w World, kind: Proxy) -> Self {
        let consul = Consul::start(world);
        Self { world, stack: Stack::start(world, &consul, kind), consul }
    }

    /// The group `tester` gets the canary.
    fn deploy(&self, app: &str, flaw: Flaw) -> App {
        let is_about_latency = matches!(flaw, Flaw::SlowTail | Flaw::SlowAtFirst);
        let usual = if is_about_latency { Flaw::Unhurried } else { Flaw::None };
        let [baseline, canary] = [("v1", usual), ("v2", flaw)].map(|(version, flaw)| {
            let backend = Backend::flawed(version, self.world.address(), flaw);
            let instance = Instance::new(app, &format!("{app}-{version}"), backend.address());
            self.consul.register(&instance.with("Meta", serde_json::json!({"version": version})));
            backend
        });
        let keys = [("versions/v1/weight", "1"), ("versions/v2/weight", "0")];
        self.consul.set(app, &[&keys[..], &[("versions/v2/groups", "tester")]].concat());
        self.stack.wait_until_live(|routes| routes.is_up(app, "v1") && routes.is_up(app, "v2"));
        App { canary, _baseline: baseline }
    }

    /// `flags` are separated by spaces, so one that has a space goes into `more`.
    fn roll_out(&self, app: &str, flags: &str, more: &[&str]) -> Process {
        let mut command = self.consul.serin(self.world, &["rollout", "start", app, "--to", "v2"]);
        Process::spawn(self.world, "rollout", command.args(flags.split(' ')).args(more))
    }

    fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.consul.serin(self.world, args))
    }

    /// Waits until the progress that the sidecar shows meets a condition.
    #[track_caller]
    fn wait_for_progress(&self, condition: impl Fn(&Value) -> bool) -> Value {
        wait_for("the rollout's progress", || {
            let progress = self.stack.sidecar.status()["rollouts"][0]["progress"].clone();
            ensure!(condition(&progress), "{progress}");
            Ok(progress)
        })
    }

    fn canary_weight(&self, app: &str) -> f64 {
        let keys = format!("canary/apps/{app}/versions/v2/weight");
        self.consul.get(&format!("/v1/kv/{keys}?raw")).as_f64().unwrap()
    }
}

#[track_caller]
fn assert_ends(running: &mut Process, code: i32, words: &str) {
    let exit = running.wait_for_exit_within(VERDICT_LIMIT);
    assert!(
        exit == Some(code) && running.log().contains(words),
        "not {words:?}: {}",
        running.log()
    );
}
