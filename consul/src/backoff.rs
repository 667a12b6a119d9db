//! How long to wait before trying again.

use std::time::Duration;

/// A pause that doubles with each repeat.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) max: Duration,
}

impl Backoff {
    /// Between half of the pause and all of it: the jitter keeps a fleet from retrying in step.
    pub(crate) fn after(self, repeats: u32, rng: &mut fastrand::Rng) -> Duration {
        let ceiling = self.first.saturating_mul(2u32.saturating_pow(repeats)).min(self.max);
        ceiling.mul_f64(0.5 + rng.f64() / 2.0)
    }
}
