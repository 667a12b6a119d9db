//! Passes overrides between sidecars by gossip.
//!
//! Nothing confirms an event, so each override is repeated for sidecars that were away. A sidecar
//! that hears a repeat puts off its own, so the fleet sends about one event in each interval.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use serin_consul::{Gossip, UserEvent};
use tokio::time::{Instant, interval};

use super::Overrides;
use super::book::Entry;
use super::event::{self, Ignored, Scope};
use crate::net::{Reloading, Tokens};
use crate::util::{clock, lock};

/// An override is repeated after between one and two of these.
const REPEAT_AFTER: Duration = Duration::from_secs(5);

/// Any member can send events, so ignored ones are logged at most this often.
const WARN_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Sharing {
    gossip: Gossip,
    secrets: Reloading<Tokens>,
    scope: Scope,
    started: SystemTime,
    /// When each app's override is next repeated.
    due: Mutex<BTreeMap<String, Instant>>,
}

impl Sharing {
    pub(crate) fn new(gossip: Gossip, secrets: Reloading<Tokens>, scope: Scope) -> Self {
        Self { gossip, secrets, scope, started: clock::now(), due: Mutex::default() }
    }

    /// Returns the number of members that it was sent to, or `None` if it is too large.
    pub(super) fn send(&self, app: &str, entry: &Entry) -> Option<usize> {
        let event = event::seal(&self.secrets.get(), &self.scope, app, entry, clock::now())?;
        self.put_off(app);
        Some(self.gossip.send_event(&event))
    }

    fn put_off(&self, app: &str) {
        lock(&self.due)
            .insert(app.to_owned(), Instant::now() + REPEAT_AFTER.mul_f64(1.0 + fastrand::f64()));
    }
}

impl Overrides {
    /// Applies other sidecars' overrides, and repeats those that are known.
    pub(crate) async fn share(&self) -> Infallible {
        let Some(sharing) = &self.sharing else { return std::future::pending().await };
        let (mut events, mut ticks) = (sharing.gossip.events(), interval(Duration::from_secs(1)));
        let mut warned_at = None::<Instant>;
        loop {
            tokio::select! {
                _ = ticks.tick() => self.repeat(sharing),
                Ok(event) = events.recv() => match self.receive(sharing, &event).await {
                    Ok(()) | Err(Ignored::NotOurs) => {}
                    Err(_) if warned_at.is_some_and(|at| at.elapsed() < WARN_EVERY) => {}
                    Err(cause) => {
                        warned_at = Some(Instant::now());
                        tracing::warn!("ignoring an override from the gossip: {cause}");
                    }
                },
            }
        }
    }

    async fn receive(&self, sharing: &Sharing, event: &UserEvent) -> Result<(), Ignored> {
        let Sharing { secrets, scope, started, .. } = sharing;
        let (app, entry) = event::open(&secrets.get(), scope, event, *started, clock::now())?;
        let since = entry.change.since;
        if self.apply(&app, entry).await {
            let _ = self.save().await;
        }
        if lock(&self.book).apps.get(&app).is_some_and(|known| known.change.since == since) {
            sharing.put_off(&app);
        }
        Ok(())
    }

    fn repeat(&self, sharing: &Sharing) {
        let book = lock(&self.book);
        lock(&sharing.due).retain(|app, _| book.apps.contains_key(app));
        let shared =
            book.apps.iter().filter(|(_, it)| it.change.fleet && it.kept_until > clock::now());
        for (app, entry) in shared {
            let due = lock(&sharing.due).get(app).copied();
            match due {
                Some(due) if due <= Instant::now() => _ = sharing.send(app, entry),
                Some(_) => {}
                // This sidecar has restarted, and the others may know of a later override.
                None => sharing.put_off(app),
            }
        }
    }
}
