//! Decides what this sidecar's report says, and when to write it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serin_consul::{Error, Session};
use serin_routemap::feed::MapId;
use serin_routing::routes::{AppRoutes, Revision, Unapplied};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::presence;
use super::report::{MAX_APPS_LISTED, MAX_WORKERS_LISTED, Report};
use crate::feed::{Feed, Published};
use crate::pipeline::Fault;
use crate::util::clock;

/// The least time between two writes of the report.
const SPACING: Duration = Duration::from_millis(500);

/// Workers get this long to apply a change, so that a change usually costs one write, not two.
const GRACE: Duration = Duration::from_millis(300);
const POLL_EVERY: Duration = Duration::from_millis(10);

/// How often to check for changes that send no notification, such as a worker coming or going.
const IDLE: Duration = Duration::from_secs(1);

/// After a restart, the proxies of the previous run need this long to reconnect.
const RECONNECT_TIME: Duration = Duration::from_millis(1500);

/// The age at which a hold or a fallback is reported. A brief one, as when a check flaps, causes no write.
const LASTING_HOLD: Duration = Duration::from_secs(5);

/// What the reporter needs of Consul and of the pipeline.
pub(super) trait Environment {
    async fn write_report(&self, value: Vec<u8>) -> Result<(), Error>;
    /// Renews the report's session, and returns the report that Consul has.
    async fn renew_report(&self) -> Result<Option<Vec<u8>>, Error>;
    async fn write_presence(&self, is_first: bool) -> Result<(), Error>;
    async fn first_fault(&self) -> Option<Fault>;
}

pub(super) struct Reporter<'a, E> {
    environment: &'a E,
    feed: &'a Feed,
    template: &'a Report,
    started_at: Instant,
    /// The revision of the keys, the unapplied apps, and the first map seen with both.
    mark: Option<(Option<Revision>, BTreeMap<String, Unapplied>, MapId)>,
    seen: Weak<Published>,
    written: Option<Vec<u8>>,
    renewed_at: Instant,
    /// When the presence key was last written.
    present_at: Option<Instant>,
}

impl<'a, E: Environment> Reporter<'a, E> {
    pub(super) fn new(environment: &'a E, feed: &'a Feed, template: &'a Report) -> Self {
        let now = Instant::now();
        Self {
            environment,
            feed,
            template,
            started_at: now,
            mark: None,
            seen: Weak::new(),
            written: None,
            renewed_at: now,
            present_at: None,
        }
    }

    pub(super) fn write_again(&mut self) {
        self.written = None;
    }

    /// Writes the report if it has changed, and waits until it may next need writing.
    pub(super) async fn round(&mut self) -> Result<(), Error> {
        if self.written.is_some() && self.renewed_at.elapsed() >= Session::RENEW_EVERY {
            self.renewed_at = Instant::now();
            // A snapshot restore or a deletion can remove the key while the session lives on.
            let stored = self.environment.renew_report().await?;
            self.written.take_if(|written| stored.as_ref() != Some(written));
        }
        let report = self.settled_report().await;
        // Only a sidecar with proxies can leave stale routes, so only it needs a presence key.
        let is_due = self
            .present_at
            .is_none_or(|at| self.written.is_none() || at.elapsed() >= presence::RENEW_EVERY);
        if is_due && report.workers > 0 {
            self.environment.write_presence(self.present_at.is_none()).await?;
            self.present_at = Some(Instant::now());
        }
        let value = serde_json::to_vec(&report).unwrap_or_default();
        if self.written.as_ref() == Some(&value) {
            let waiting = !report.behind.is_empty() || report.keys.is_none();
            let _ =
                timeout(if waiting { GRACE } else { IDLE }, self.feed.changed_since(&self.seen))
                    .await;
            return Ok(());
        }
        let next = Instant::now() + SPACING;
        self.environment.write_report(value.clone()).await?;
        self.written = Some(value);
        sleep_until(next).await;
        Ok(())
    }

    async fn settled_report(&mut self) -> Report {
        let give_up = Instant::now() + GRACE;
        // This first pause also keeps the work below from delaying the change itself.
        sleep(POLL_EVERY).await;
        let stale = self.environment.first_fault().await;
        let stale =
            stale.map(|fault| format!("{:.300}", format!("{}: {}", fault.subject, fault.cause)));
        let mut report = Report { stale, ..self.of_routes() };
        let Some((.., map)) = self.mark else { return report };
        loop {
            (report.workers, report.behind) = self.feed.workers_behind(map);
            if report.behind.is_empty() || Instant::now() >= give_up {
                report.behind.truncate(MAX_WORKERS_LISTED);
                return report;
            }
            sleep(POLL_EVERY).await;
        }
    }

    fn of_routes(&mut self) -> Report {
        let template = self.template.clone();
        let Some(published) = self.feed.published() else { return template };
        self.seen = Arc::downgrade(&published);
        let (routes, now) = (&published.routes, clock::now());
        let unsupported = self.feed.unsupported(routes);
        let unsupported = unsupported.iter().map(|(app, _)| (&**app, Unapplied::Unsupported));
        let mut unapplied =
            unsupported.chain(routes.unapplied()).map(|(app, why)| (app.to_owned(), why));
        let listed: BTreeMap<_, _> = unapplied.by_ref().take(MAX_APPS_LISTED).collect();
        if self.mark.as_ref().is_none_or(|(keys, apps, _)| *keys != routes.keys || *apps != listed)
        {
            self.mark = Some((routes.keys, listed.clone(), published.id));
        }
        let apps_that = |test: &dyn Fn(&AppRoutes) -> bool| {
            let apps = routes.apps.iter().filter(|(_, app)| test(app)).take(MAX_APPS_LISTED);
            apps.map(|(name, _)| name.to_string()).collect()
        };
        let has_lasted = |since| since + LASTING_HOLD <= now;
        Report {
            keys: routes.keys.filter(|_| self.started_at.elapsed() >= RECONNECT_TIME),
            unapplied: listed,
            abridged: unapplied.next().is_some(),
            held: apps_that(&|app| app.hold.as_ref().is_some_and(|hold| has_lasted(hold.since))),
            by_fallback: apps_that(&|app| app.fallback_since.is_some_and(has_lasted)),
            overridden: apps_that(&|app| app.overridden.is_some()),
            ..template
        }
    }
}

#[cfg(test)]
mod tests;
