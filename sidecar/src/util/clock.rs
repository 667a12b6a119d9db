//! The time of day, for timers that are also shown and saved.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

/// Returns a time of day that never jumps, so that setting the system clock cannot end a hold.
pub(crate) fn now() -> SystemTime {
    static START: LazyLock<(SystemTime, Instant)> =
        LazyLock::new(|| (SystemTime::now(), Instant::now()));
    // The runtime's clock is used so that tests can pause it.
    START.0 + tokio::time::Instant::now().into_std().saturating_duration_since(START.1)
}

/// Sleeps until `time`, or forever if it is `None`.
pub(crate) async fn sleep_until(time: Option<SystemTime>) {
    match time {
        Some(time) => tokio::time::sleep(time.duration_since(now()).unwrap_or_default()).await,
        None => std::future::pending().await,
    }
}
