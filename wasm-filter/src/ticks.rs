//! Asks the host for callbacks as often as the worker needs them, and counts whole [`TICK`]s.

use std::time::Duration;

use proxy_wasm::hostcalls;

use crate::{TICK, TICKS_IN_A_SECOND, Ticks};

/// Callbacks come this often while work is left over for the next one.
pub(crate) const AT_ONCE: Duration = Duration::from_millis(1);

/// Callbacks come this often while requests have deadlines or copies.
pub(crate) const FINE: Duration = Duration::from_millis(10);

/// Each change of the callbacks' period loses time, so they stay frequent for this long.
pub(crate) const STAY_FINE_FOR: Ticks = 5 * TICKS_IN_A_SECOND;

#[derive(Default)]
pub(crate) struct Ticker {
    period: Duration,
    /// This much time has passed since the last whole tick.
    elapsed: Duration,
}

impl Ticker {
    /// A new period restarts the host's timer, so the same one is not set again.
    pub(crate) fn set_period(&mut self, period: Duration) {
        if std::mem::replace(&mut self.period, period) != period {
            let _ = hostcalls::set_tick_period(period);
        }
    }

    /// Makes the next callback come within this time.
    pub(crate) fn hurry(&mut self, period: Duration) {
        if period < self.period {
            // The interrupted period is taken to be half over, so that whole ticks keep coming.
            self.elapsed += self.period / 2;
            self.set_period(period);
        }
    }

    /// Counts a callback, and returns whether it completes a tick.
    pub(crate) fn advance(&mut self) -> bool {
        self.elapsed += self.period;
        let is_whole = self.elapsed >= TICK;
        if is_whole {
            self.elapsed = (self.elapsed - TICK).min(TICK);
        }
        is_whole
    }
}
