//! Decides how long to wait before a retry.

use std::time::Duration;

/// A delay that doubles with each failure, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The longest delay before the first retry.
    pub first: Duration,
    /// The longest delay before any retry.
    pub max: Duration,
}

impl Backoff {
    /// Like [`Self::delay_with`], with the thread's own random numbers.
    pub fn delay(self, retries: u32) -> Duration {
        self.delay_with(retries, &mut fastrand::Rng::new())
    }

    /// Returns the delay that follows `retries` earlier retries.
    ///
    /// Up to half of it is taken off at random, so that many clients do not retry together.
    pub fn delay_with(self, retries: u32, rng: &mut fastrand::Rng) -> Duration {
        self.delay_at(retries, rng.f64())
    }

    /// Like [`Self::delay_with`], for a random number from 0 to 1 that the caller has drawn.
    pub fn delay_at(self, retries: u32, jitter: f64) -> Duration {
        let longest = self.first.saturating_mul(2u32.saturating_pow(retries)).min(self.max);
        longest.mul_f64(0.5 + jitter / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_the_limit() {
        let backoff = Backoff { first: Duration::from_secs(2), max: Duration::from_secs(10) };
        for (retries, longest) in [(0, 2), (1, 4), (2, 8), (3, 10), (u32::MAX, 10)] {
            let longest = Duration::from_secs(longest);
            assert!((longest / 2..=longest).contains(&backoff.delay(retries)), "{retries}");
        }
    }
}
