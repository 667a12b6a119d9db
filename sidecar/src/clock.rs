//! The time of day, for timers that are also shown and saved.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

/// It never jumps, so setting the system's clock ends no hold.
pub(crate) fn now() -> SystemTime {
    static START: LazyLock<(SystemTime, Instant)> =
        LazyLock::new(|| (SystemTime::now(), Instant::now()));
    START.0 + START.1.elapsed()
}

/// With no time, for ever.
pub(crate) async fn sleep_until(time: Option<SystemTime>) {
    match time {
        Some(time) => tokio::time::sleep(time.duration_since(now()).unwrap_or_default()).await,
        None => std::future::pending().await,
    }
}

/// A time in JSON, such as `2026-01-31T12:00:00.000Z`.
pub(crate) mod rfc3339 {
    use std::time::{SystemTime, UNIX_EPOCH};

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&humantime::format_rfc3339_millis(UNIX_EPOCH.max(*time)))
    }

    pub(crate) fn deserialize<'d, D: Deserializer<'d>>(from: D) -> Result<SystemTime, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(from)?).map_err(Error::custom)
    }
}
