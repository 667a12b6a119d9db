//! Makes up requests, and counts them as a filter does.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use serin_routemap::USER_BUCKETS;
use serin_routemap::feed::{BucketCounts, LONG_OVERDUE_AFTER, OVERDUE_AFTER};
use serin_verdict::Step;

use crate::{Canary, Conditions, Ending, Run, Scenario};

const RATE: f64 = 300.0;
const USERS: usize = 3000;
const HEAVY_USERS: usize = 5;
const ERROR_RATE: f64 = 0.005;
const MEDIAN_SECONDS: f64 = 0.02;

struct User {
    /// This user goes to the canary once the canary's share reaches this value.
    place: f64,
    bucket: usize,
    error_rate: f64,
    not_found_rate: f64,
    slowness: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Success,
    Error,
    NotFound,
    Abandoned,
}

struct Request {
    on_canary: bool,
    bucket: usize,
    began: f64,
    seconds: f64,
    outcome: Outcome,
}

pub(crate) struct Traffic {
    scenario: Scenario,
    rng: Rng,
    users: Vec<User>,
    outage: Range<f64>,
    pub(crate) seconds: u32,
    canary_requests: u64,
    /// The requests of this step that have not ended.
    in_flight: Vec<Request>,
    /// The step's counts for the baseline, and then for the canary.
    counts: [[BucketCounts; USER_BUCKETS]; 2],
}

impl Traffic {
    pub(crate) fn new(scenario: Scenario, seed: u64) -> Self {
        let (mut rng, has) =
            (Rng::with_seed(seed), |one| f64::from(scenario.conditions.include(one)));
        let user = |number| {
            let heavy = has(Conditions::HeavyUsers) * f64::from(number < HEAVY_USERS);
            let place = match scenario.canary {
                Canary::FailsItsFewUsers if number >= USERS - 3 => 0.0,
                Canary::FailsItsFewUsers => 0.001 + rng.f64() * 0.999,
                _ => rng.f64(),
            };
            User {
                place,
                bucket: rng.usize(..USER_BUCKETS),
                error_rate: ERROR_RATE + heavy * rng.f64() / 2.0,
                not_found_rate: has(Conditions::ManyNotFound) * rng.f64() * 0.6,
                slowness: 1.0 + heavy * rng.f64() * 4.0,
            }
        };
        let (users, start) = ((0..USERS).map(user).collect(), rng.f64() * 7.0);
        let outage = start..start + 3.0 * has(Conditions::Outage);
        Self {
            scenario,
            rng,
            users,
            outage,
            seconds: 0,
            canary_requests: 0,
            in_flight: Vec::new(),
            counts: Default::default(),
        }
    }

    /// A count belongs to the step in which its request began.
    pub(crate) fn begin_step(&mut self) {
        (self.in_flight, self.counts) = Default::default();
    }

    /// Sends one second of requests, and returns the step's counts so far.
    pub(crate) fn second(&mut self, share: f64) -> Step {
        self.send(share);
        let mut waiting = [[[0; 2]; USER_BUCKETS]; 2];
        for request in &self.in_flight {
            let age = f64::from(self.seconds) - request.began;
            let [overdue, long_overdue] =
                &mut waiting[usize::from(request.on_canary)][request.bucket];
            *overdue += u64::from(age >= OVERDUE_AFTER.as_secs_f64());
            *long_overdue += u64::from(age >= LONG_OVERDUE_AFTER.as_secs_f64());
        }
        let mut step = Step::default();
        for (at, side) in [&mut step.baseline, &mut step.canary].into_iter().enumerate() {
            for (bucket, counts) in self.counts[at].iter_mut().enumerate() {
                [counts.overdue, counts.long_overdue] = waiting[at][bucket];
                side.record(bucket, counts);
            }
        }
        step
    }

    pub(crate) fn send(&mut self, share: f64) {
        let (rate, strain) = match self.scenario.conditions.include(Conditions::Bursts) {
            false => (RATE, 1.0),
            true if self.rng.f64() < 0.2 => (RATE * 4.0, 1.5),
            true => (RATE / 4.0, 1.0),
        };
        for _ in 0..rate as usize {
            let request = self.request(share, strain);
            self.canary_requests += u64::from(request.on_canary);
            self.in_flight.push(request);
        }
        self.seconds += 1;
        for request in
            self.in_flight.extract_if(.., |it| it.began + it.seconds <= self.seconds.into())
        {
            let bucket = &mut self.counts[usize::from(request.on_canary)][request.bucket];
            if request.outcome == Outcome::Abandoned {
                (bucket.abandoned, bucket.counts.requests) =
                    (bucket.abandoned + 1, bucket.counts.requests + 1);
                continue;
            }
            bucket.client_errors += u64::from(request.outcome == Outcome::NotFound);
            bucket.counts.record(
                Duration::from_secs_f64(request.seconds),
                request.outcome == Outcome::Error,
                0,
            );
        }
    }

    fn request(&mut self, share: f64, strain: f64) -> Request {
        let Self { scenario: Scenario { canary, conditions }, rng, users, outage, .. } = self;
        let among = if conditions.include(Conditions::HeavyUsers) && rng.bool() {
            HEAVY_USERS
        } else {
            USERS
        };
        let (user, began) = (&users[rng.usize(..among)], f64::from(self.seconds) + rng.f64());
        // The latency is roughly log-normal, with a sigma of 0.5.
        let mut seconds = MEDIAN_SECONDS
            * user.slowness
            * strain
            * (rng.f64() + rng.f64() + rng.f64() - 1.5).exp();
        let mut outcome = match rng.f64() {
            draw if draw < user.error_rate || outage.contains(&began) && rng.bool() => {
                Outcome::Error
            }
            _ if rng.f64() < user.not_found_rate => Outcome::NotFound,
            _ => Outcome::Success,
        };
        let (on_canary, draw) = (user.place < share, rng.f64());
        match canary {
            _ if !on_canary => {}
            Canary::SlowAtFirst if began < 3.0 => seconds += 0.02,
            Canary::Errors if draw < 0.05 - ERROR_RATE => outcome = Outcome::Error,
            Canary::Slower => seconds *= 2.0,
            Canary::SlowTail => seconds *= if draw < 0.05 { 10.5 } else { 0.5 },
            Canary::CutsAll | Canary::FailsItsFewUsers => outcome = Outcome::Error,
            Canary::NotFound if draw < 0.2 => outcome = Outcome::NotFound,
            Canary::HangsOnSome if draw < 0.03 => seconds = f64::INFINITY,
            Canary::HangsOnSomeUntilClientsLeave if draw < 0.03 => {
                (seconds, outcome) = (1.0, Outcome::Abandoned)
            }
            Canary::HangsOnAll => seconds = f64::INFINITY,
            _ => {}
        }
        if conditions.include(Conditions::LongPolls) && rng.f64() < 0.1 {
            seconds = 1.0 + 19.0 * rng.f64();
        } else if conditions.include(Conditions::ImpatientClients) && seconds > 0.045 {
            (seconds, outcome) = (0.045, Outcome::Abandoned);
        }
        Request { on_canary, bucket: user.bucket, began, seconds, outcome }
    }

    pub(crate) fn end(self, ending: Ending) -> Run {
        Run { ending, seconds: self.seconds, requests: self.canary_requests }
    }
}
