//! Seeded rollouts on made-up traffic: 300 requests a second, and steps of 10, 50 and 100 %.
//!
//! This is a crate of its own so that it alone is optimised in a test build.

#![allow(missing_docs)]

mod scenario;
mod traffic;

use std::ops::Range;

use serin_verdict::{Step, Tolerances, Verdict, assess};

pub use scenario::{Canary, Conditions, Scenario};
use traffic::Traffic;

/// The seeds of the tests and the benchmark. The verdict's constants were tuned on seeds below 10,000.
pub const SEEDS: Range<u64> = 1_000_000..1_001_000;

const STEP_SECONDS: u32 = 5;

/// Half a step, in whole seconds.
const WARM_UP_SECONDS: u32 = 3;

/// A rollout that has waited this long counts as undecided.
const GIVE_UP_SECONDS: u32 = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Promoted,
    RolledBack,
    Undecided,
}

pub struct Run {
    pub ending: Ending,
    pub seconds: u32,
    /// The requests that the canary got before the end.
    pub requests: u64,
}

impl Scenario {
    /// Runs a rollout that asks for serin's verdict every second.
    pub fn run(self, seed: u64) -> Run {
        let (mut traffic, mut steps) = (Traffic::new(self, seed), Vec::<Step>::new());
        for share in self.shares() {
            traffic.begin_step();
            let (earlier, mut after_warm_up) = (steps.len(), None);
            for elapsed in 1.. {
                let mut step = traffic.second(share);
                if let Some(before) = steps[..earlier].last().filter(|_| share == 1.0) {
                    (step.baseline, step.borrowed) = (before.baseline.clone(), true);
                }
                after_warm_up =
                    after_warm_up.or_else(|| (elapsed == WARM_UP_SECONDS).then(|| step.clone()));
                step.discard_warm_up(after_warm_up.as_ref());
                steps.truncate(earlier);
                steps.push(step);
                match assess(&steps, &Tolerances::default()) {
                    Verdict::Worse(_) => return traffic.end(Ending::RolledBack),
                    Verdict::Healthy if elapsed >= STEP_SECONDS => break,
                    _ if traffic.seconds >= GIVE_UP_SECONDS => {
                        return traffic.end(Ending::Undecided);
                    }
                    _ => {}
                }
            }
        }
        traffic.end(Ending::Promoted)
    }

    /// Runs a rollout that checks each minute for over 1 % errors or a typical latency over 30 ms.
    /// That is 1.5 times what the baseline has without heavy users.
    pub fn run_by_thresholds(self, seed: u64) -> Run {
        let mut traffic = Traffic::new(self, seed);
        for share in self.shares() {
            traffic.begin_step();
            (1..60).for_each(|_| traffic.send(share));
            let canary = traffic.second(share).canary.figures();
            if canary.failures * 100 > canary.requests || canary.latency_millis > 30.0 {
                return traffic.end(Ending::RolledBack);
            }
        }
        traffic.end(Ending::Promoted)
    }
}
