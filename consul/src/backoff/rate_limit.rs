//! Delays all of a client's reads, or all its writes, when Consul asks it to slow down.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use serin_util::backoff::Backoff;
use tokio::time::{Instant, sleep};

use crate::error::Error;
use crate::mutex::lock;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(4) };

/// A mistaken `Retry-After` must not freeze the routes for hours.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// A read waits for a pause up to this long. During a longer one it fails, so that the caller knows.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// A rate limit in the client's own datacenter (`None`) pauses every read. One in another
/// datacenter pauses only the reads from there.
#[derive(Default)]
pub(crate) struct RateLimitBackoff(Mutex<HashMap<Option<String>, Pause>>);

struct Pause {
    until: Instant,
    repeats: u32,
    cause: String,
}

impl RateLimitBackoff {
    /// Returns when a read may start.
    pub(crate) async fn wait(&self, datacenter: Option<&str>) -> Result<(), Error> {
        while let Some((left, cause)) = self.remaining(datacenter) {
            if left > MAX_WAIT {
                return Err(Error::RateLimited(cause));
            }
            // Reads resume at random times, so that the first to be refused again pauses the rest.
            sleep(left + BACKOFF.first.mul_f64(fastrand::f64())).await;
        }
        Ok(())
    }

    /// Records that Consul refused a read, and the delay that it asked for, if any.
    pub(crate) fn record(
        &self,
        datacenter: Option<&str>,
        cause: &str,
        retry_after: Option<Duration>,
    ) {
        let now = Instant::now();
        let mut pauses = self.pauses();
        // A rate limit lets some reads through, so a success does not reset the back-off. Only a
        // time with no refusals does.
        pauses.retain(|_, pause| now < pause.until + BACKOFF.max);
        let fresh = Pause { until: now, repeats: 0, cause: String::new() };
        let pause = pauses.entry(datacenter.map(str::to_owned)).or_insert(fresh);
        // Calls that were in flight together count once.
        if pause.until <= now {
            pause.until = now + BACKOFF.delay(pause.repeats);
            pause.repeats = pause.repeats.saturating_add(1);
        }
        pause.until = pause.until.max(now + retry_after.unwrap_or_default().min(MAX_RETRY_AFTER));
        cause.clone_into(&mut pause.cause);
    }

    fn remaining(&self, datacenter: Option<&str>) -> Option<(Duration, String)> {
        let pauses = self.pauses();
        let applies = |scope: &Option<String>| scope.is_none() || scope.as_deref() == datacenter;
        let applying = pauses.iter().filter_map(|(scope, pause)| applies(scope).then_some(pause));
        let pause = applying.max_by_key(|pause| pause.until)?;
        let left = pause.until.saturating_duration_since(Instant::now());
        (!left.is_zero()).then(|| (left, pause.cause.clone()))
    }

    fn pauses(&self) -> MutexGuard<'_, HashMap<Option<String>, Pause>> {
        lock(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pause_applies_to_one_datacenter_and_ends() {
        let rate_limit = RateLimitBackoff::default();
        rate_limit.record(Some("dc2"), "429", Some(Duration::MAX));
        assert!(rate_limit.wait(None).await.is_ok() && rate_limit.wait(Some("dc3")).await.is_ok());
        assert!(matches!(rate_limit.wait(Some("dc2")).await, Err(Error::RateLimited(_))));
        sleep(MAX_RETRY_AFTER).await;
        assert!(rate_limit.wait(Some("dc2")).await.is_ok());

        (0..100).for_each(|_| rate_limit.record(None, "429", None));
        assert!(rate_limit.remaining(Some("dc3")).unwrap().0 <= BACKOFF.first);
        for _ in 0..10 {
            sleep(rate_limit.remaining(None).unwrap().0).await;
            rate_limit.record(None, "429", None);
        }
        assert!(rate_limit.remaining(None).unwrap().0 >= BACKOFF.max / 2);
    }
}
