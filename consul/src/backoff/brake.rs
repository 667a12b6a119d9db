//! Holds all of a client's reads back when Consul asks it to slow down.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Backoff;
use crate::{Error, lock};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(4) };

/// A mistaken `Retry-After` must not freeze the routes for hours.
const MAX_ASKED: Duration = Duration::from_secs(60);

/// A read waits out a shorter stop, and fails during a longer one, so that it is reported.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// A refusal in the client's own datacenter (`None`) stops every read; one in another, only its own.
#[derive(Default)]
pub(crate) struct Brake(Mutex<HashMap<Option<String>, Stop>>);

struct Stop {
    until: Instant,
    repeats: u32,
    cause: String,
}

impl Brake {
    /// Returns when a read may start.
    pub(crate) async fn pass(&self, datacenter: Option<&str>) -> Result<(), Error> {
        while let Some((left, cause)) = self.left(datacenter) {
            if left > MAX_WAIT {
                return Err(Error::RateLimited(cause));
            }
            // Spread out, so that the first to be refused again stops the rest.
            sleep(left + BACKOFF.first.mul_f64(fastrand::f64())).await;
        }
        Ok(())
    }

    /// Takes a refusal, and the pause that it `asked` for.
    pub(crate) fn apply(&self, datacenter: Option<&str>, cause: &str, asked: Option<Duration>) {
        let now = Instant::now();
        let mut stops = self.stops();
        // A success proves little, as a limit lets some through. Only a quiet spell resets it.
        stops.retain(|_, stop| now < stop.until + BACKOFF.max);
        let fresh = Stop { until: now, repeats: 0, cause: String::new() };
        let stop = stops.entry(datacenter.map(str::to_owned)).or_insert(fresh);
        // Calls that were in flight together count once.
        if stop.until <= now {
            stop.until = now + BACKOFF.pause(stop.repeats);
            stop.repeats = stop.repeats.saturating_add(1);
        }
        stop.until = stop.until.max(now + asked.unwrap_or_default().min(MAX_ASKED));
        cause.clone_into(&mut stop.cause);
    }

    fn left(&self, datacenter: Option<&str>) -> Option<(Duration, String)> {
        let stops = self.stops();
        let applies = |place: &Option<String>| place.is_none() || place.as_deref() == datacenter;
        let applying = stops.iter().filter_map(|(place, stop)| applies(place).then_some(stop));
        let stop = applying.max_by_key(|stop| stop.until)?;
        let left = stop.until.saturating_duration_since(Instant::now());
        (!left.is_zero()).then(|| (left, stop.cause.clone()))
    }

    fn stops(&self) -> MutexGuard<'_, HashMap<Option<String>, Stop>> {
        lock(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stop_has_a_place_and_an_end() {
        let brake = Brake::default();
        brake.apply(Some("dc2"), "429", Some(Duration::MAX));
        assert!(brake.pass(None).await.is_ok() && brake.pass(Some("dc3")).await.is_ok());
        assert!(matches!(brake.pass(Some("dc2")).await, Err(Error::RateLimited(_))));
        sleep(MAX_ASKED).await;
        assert!(brake.pass(Some("dc2")).await.is_ok());

        (0..100).for_each(|_| brake.apply(None, "429", None));
        assert!(brake.left(Some("dc3")).unwrap().0 <= BACKOFF.first);
        for _ in 0..10 {
            sleep(brake.left(None).unwrap().0).await;
            brake.apply(None, "429", None);
        }
        assert!(brake.left(None).unwrap().0 >= BACKOFF.max / 2);
    }
}
