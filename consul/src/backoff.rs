//! Decides how long to wait before a retry.

mod rate_limit;

use std::time::Duration;

pub(crate) use self::rate_limit::RateLimitBackoff;

/// The delay between the retries of a watch.
pub(crate) const RETRY: Backoff =
    Backoff { first: Duration::from_millis(50), max: Duration::from_secs(2) };

/// A pause that doubles with each repeat.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) max: Duration,
}

impl Backoff {
    /// [`Self::after`], with the thread's own random numbers.
    pub(crate) fn pause(self, repeats: u32) -> Duration {
        self.after(repeats, &mut fastrand::Rng::new())
    }

    /// Between half of the pause and all of it: the jitter keeps a fleet from retrying in step.
    pub(crate) fn after(self, repeats: u32, rng: &mut fastrand::Rng) -> Duration {
        let ceiling = self.first.saturating_mul(2u32.saturating_pow(repeats)).min(self.max);
        ceiling.mul_f64(0.5 + rng.f64() / 2.0)
    }
}
