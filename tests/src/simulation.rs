//! Seeded rollouts on made-up traffic: 300 requests a second, and steps of 10, 50 and 100 %.

use std::time::Duration;

use fastrand::Rng;
use serin_routemap::USER_BUCKETS;
use serin_routemap::feed::Counts;
use serin_verdict::{Period, Tolerances, Verdict, judge};

pub const ROLLOUTS: u64 = 1000;

const RATE: f64 = 300.0;
const STEPS: [f64; 3] = [0.1, 0.5, 1.0];
const STEP_SECONDS: u32 = 5;
const USERS: usize = 3000;
const HEAVY_USERS: usize = 5;
const ERROR_RATE: f64 = 0.005;
const MEDIAN_MILLIS: f64 = 20.0;

/// A rollout that has waited this long counts as undecided.
const GIVE_UP_SECONDS: u32 = 300;

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    /// The canary's error rate and latency, as multiples of the baseline's.
    errors: f64,
    latency: f64,
    /// Each second has a quarter or four times the mean rate, and then half again the latency.
    bursty: bool,
    /// Five users make half the requests. Each is up to five times slower, and fails up to half the time.
    heavy: bool,
}

const ALIKE: Scenario =
    Scenario { name: "Identical", errors: 1.0, latency: 1.0, bursty: false, heavy: false };
const ROUGH: Scenario =
    Scenario { name: "Identical, with bursts and heavy users", bursty: true, heavy: true, ..ALIKE };

pub const GOOD_CANARIES: [Scenario; 4] = [
    ALIKE,
    Scenario { name: "Identical, with bursts", bursty: true, ..ALIKE },
    Scenario { name: "Identical, with heavy users", heavy: true, ..ALIKE },
    ROUGH,
];

pub const BAD_CANARIES: [Scenario; 2] = [
    Scenario { name: "5 % errors against 0.5 %", errors: 10.0, ..ALIKE },
    Scenario { name: "Twice the latency", latency: 2.0, ..ALIKE },
];

pub const BAD_AND_HIDDEN: Scenario =
    Scenario { name: "5 % errors, with bursts and heavy users", errors: 10.0, ..ROUGH };

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Promoted,
    RolledBack,
    Undecided,
}

pub struct Run {
    pub ending: Ending,
    pub seconds: u32,
    /// The requests that the canary failed.
    pub failed: u64,
}

struct User {
    /// This user goes to the canary once the canary's share reaches this value.
    place: f64,
    bucket: usize,
    error_rate: f64,
    slowness: f64,
}

struct Traffic {
    scenario: Scenario,
    rng: Rng,
    users: Vec<User>,
    failed: u64,
}

impl Traffic {
    fn new(scenario: Scenario, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let user = |number| {
            let heavy = f64::from(scenario.heavy && number < HEAVY_USERS);
            let (error_rate, slowness) = (heavy * rng.f64() / 2.0, 1.0 + heavy * rng.f64() * 4.0);
            User { place: rng.f64(), bucket: rng.usize(..USER_BUCKETS), error_rate, slowness }
        };
        let users = (0..USERS).map(user).collect();
        Self { scenario, rng, users, failed: 0 }
    }

    /// What filters count in one second: the baseline's buckets, and the canary's.
    fn second(&mut self, share: f64) -> [[Counts; USER_BUCKETS]; 2] {
        let Self { scenario, rng, users, failed } = self;
        let (rate, strain) = match scenario.bursty {
            false => (RATE, 1.0),
            true if rng.f64() < 0.2 => (RATE * 4.0, 1.5),
            true => (RATE / 4.0, 1.0),
        };
        let mut counts = <[[Counts; USER_BUCKETS]; 2]>::default();
        for _ in 0..rate as usize {
            let among = if scenario.heavy && rng.bool() { HEAVY_USERS } else { USERS };
            let user = &users[rng.usize(..among)];
            let on_canary = user.place < share;
            let (errors, latency) =
                if on_canary { (scenario.errors, scenario.latency) } else { (1.0, 1.0) };
            let error = rng.f64() < ERROR_RATE * errors + user.error_rate;
            // The latency is roughly log-normal, with a sigma of 0.5.
            let spread = (rng.f64() + rng.f64() + rng.f64() - 1.5).exp();
            let seconds = MEDIAN_MILLIS / 1e3 * latency * user.slowness * strain * spread;
            counts[usize::from(on_canary)][user.bucket].record(
                Duration::from_secs_f64(seconds),
                error,
                0,
            );
            *failed += u64::from(error && on_canary);
        }
        counts
    }
}

impl Scenario {
    /// Runs a rollout that asks for serin's verdict every second.
    pub fn run(self, seed: u64) -> Run {
        let (mut traffic, mut periods, mut seconds) =
            (Traffic::new(self, seed), Vec::<Period>::new(), 0);
        let ending = 'rollout: {
            for share in STEPS {
                let before =
                    periods.last().filter(|_| share == 1.0).map(|period| period.baseline.clone());
                periods.push(Period {
                    borrowed: before.is_some(),
                    baseline: before.unwrap_or_default(),
                    ..Period::default()
                });
                for elapsed in 1.. {
                    seconds += 1;
                    let ([baseline, canary], period) =
                        (traffic.second(share), periods.last_mut().unwrap());
                    for bucket in 0..USER_BUCKETS {
                        period.baseline.record(bucket, &baseline[bucket]);
                        period.canary.record(bucket, &canary[bucket]);
                    }
                    match judge(&periods, &Tolerances::default()) {
                        Verdict::Worse(_) => break 'rollout Ending::RolledBack,
                        Verdict::Healthy if elapsed >= STEP_SECONDS => break,
                        _ if seconds >= GIVE_UP_SECONDS => break 'rollout Ending::Undecided,
                        _ => {}
                    }
                }
            }
            Ending::Promoted
        };
        Run { ending, seconds, failed: traffic.failed }
    }

    /// Runs a rollout that checks each minute for over 1 % errors or a mean latency over 35 ms.
    /// That is about 1.5 times what the baseline has without heavy users.
    pub fn run_by_thresholds(self, seed: u64) -> Run {
        let mut traffic = Traffic::new(self, seed);
        for (minutes, share) in (1..).zip(STEPS) {
            let canary = Vec::from_iter(
                (0..60).flat_map(|_| traffic.second(share).into_iter().nth(1).unwrap()),
            );
            let mean = |field: fn(&Counts) -> u64| {
                canary.iter().map(field).sum::<u64>() as f64
                    / canary.iter().map(|it| it.requests).sum::<u64>() as f64
            };
            if mean(|it| it.errors) > 0.01 || mean(|it| it.latency_sum_micros) > 35_000.0 {
                return Run {
                    ending: Ending::RolledBack,
                    seconds: minutes * 60,
                    failed: traffic.failed,
                };
            }
        }
        Run { ending: Ending::Promoted, seconds: 180, failed: traffic.failed }
    }
}
