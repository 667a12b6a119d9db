//! Decides how long to wait before a retry.

mod rate_limit;

use std::time::Duration;

use serin_util::backoff::Backoff;

pub(crate) use self::rate_limit::RateLimitBackoff;

/// The delay between the retries of a watch.
pub(crate) const RETRY: Backoff =
    Backoff { first: Duration::from_millis(50), max: Duration::from_secs(2) };
