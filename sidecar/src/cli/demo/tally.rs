//! Counts the responses that the demo's users got.

use std::collections::BTreeSet;
use std::time::Instant;

#[derive(Clone, Default)]
pub(super) struct Tally {
    pub(super) requests: u64,
    pub(super) failed: u64,
    pub(super) first_failure: Option<String>,
    /// The number of answers from each version in this step.
    pub(super) split: [u64; 2],
    /// The users who got the old version after they had got the canary.
    pub(super) sent_back: BTreeSet<usize>,
    on_canary: BTreeSet<usize>,
    /// When the step began. It is `None` while a change propagates, when either version is correct.
    step_began: Option<Instant>,
}

impl Tally {
    pub(super) fn begin_step(&mut self) {
        (self.split, self.step_began) = ([0; 2], Some(Instant::now()));
    }

    pub(super) fn end_step(&mut self) {
        self.step_began = None;
    }

    /// Records one request. `outcome` is whether the canary answered, or why the request failed.
    pub(super) fn record(&mut self, user: usize, sent: Instant, outcome: Result<bool, String>) {
        self.requests += 1;
        match outcome {
            Err(cause) => {
                self.failed += 1;
                self.first_failure.get_or_insert(cause);
            }
            Ok(_) if self.step_began.is_none_or(|began| sent < began) => {}
            Ok(canary) => {
                self.split[usize::from(canary)] += 1;
                if canary {
                    self.on_canary.insert(user);
                } else if self.on_canary.contains(&user) {
                    self.sent_back.insert(user);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn failures_always_count_and_answers_only_within_a_step() {
        let mut tally = Tally::default();
        let earlier = Instant::now() - Duration::from_millis(1);
        tally.record(0, earlier, Err("503".into()));
        tally.begin_step();
        tally.record(1, earlier, Ok(true));
        for (user, canary) in [(1, false), (2, true), (2, false)] {
            tally.record(user, Instant::now(), Ok(canary));
        }
        assert_eq!((tally.requests, tally.failed, tally.split), (5, 1, [2, 1]));
        assert_eq!(tally.sent_back, BTreeSet::from([2]));
    }
}
