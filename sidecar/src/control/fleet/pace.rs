//! Spreads the fleet's regular writes over time, so that their rate does not grow with its size.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::Instant;

/// The whole fleet makes one regular write of each kind in this time.
const SLOT: Duration = Duration::from_millis(50);

/// The interval of a fleet of up to 20 sidecars.
pub(crate) const LEAST_INTERVAL: Duration = Duration::from_secs(1);

/// The earliest of many controllers acts at once, and most others then see what it has done.
const JITTER_PER_SIDECAR: Duration = Duration::from_millis(25);
const MAX_JITTER: Duration = Duration::from_millis(2500);

/// When this sidecar may write.
pub(crate) struct Pace {
    sidecars: AtomicUsize,
    origin: Instant,
    /// Where in each interval this sidecar's slot is, from 0 to 1.
    phase: f64,
}

/// Returns the time between two regular writes of one sidecar, in a fleet of this size.
pub(crate) fn interval_of(sidecars: usize) -> Duration {
    LEAST_INTERVAL.max(SLOT * u32::try_from(sidecars).unwrap_or(u32::MAX))
}

impl Pace {
    pub(crate) fn new() -> Self {
        Self { sidecars: AtomicUsize::new(1), origin: Instant::now(), phase: fastrand::f64() }
    }

    pub(crate) fn set_sidecars(&self, sidecars: usize) {
        self.sidecars.store(sidecars, Ordering::Relaxed);
    }

    pub(crate) fn interval(&self) -> Duration {
        interval_of(self.sidecars.load(Ordering::Relaxed))
    }

    /// Returns whether the fleet is so large that news which is not urgent waits for a slot.
    pub(crate) fn is_slowed(&self) -> bool {
        self.interval() > LEAST_INTERVAL
    }

    pub(crate) fn slot_after(&self, now: Instant) -> Instant {
        let interval = self.interval();
        let passed = (now - self.origin).div_duration_f64(interval);
        self.origin + interval.mul_f64((passed - self.phase).floor() + 1.0 + self.phase)
    }

    /// Returns a random delay for work that every controller would do, and only one needs to.
    pub(crate) fn jitter(&self) -> Duration {
        let sidecars = u32::try_from(self.sidecars.load(Ordering::Relaxed)).unwrap_or(u32::MAX);
        MAX_JITTER.min(JITTER_PER_SIDECAR * sidecars).mul_f64(fastrand::f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fleet_of_any_size_has_at_most_twenty_slots_a_second() {
        for sidecars in [1, 20, 100, 5000] {
            let pace = Pace::new();
            pace.set_sidecars(sidecars);
            let next = |at: &Instant| Some(pace.slot_after(*at + Duration::from_millis(1)));
            let slots = std::iter::successors(Some(pace.origin), next).skip(1);
            let hour = Duration::from_secs(3600);
            let own = slots.take_while(|at| *at < pace.origin + hour).count();
            let expected = 3600 * sidecars.min(20) / sidecars;
            assert!(own.abs_diff(expected) <= 1, "{own} slots with {sidecars} sidecars");
        }
    }
}
