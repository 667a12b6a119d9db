//! Decides what this sidecar's report says, and when to write it.

mod steps;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serin_consul::{Error, Session};
use serin_routemap::feed::MapId;
use serin_routing::routes::{AppRoutes, Revision, Unapplied};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use self::steps::AllRules;
use super::pace::Pace;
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
    /// Renews the report's session, and returns whether it is still alive.
    async fn renew_report(&self) -> Result<bool, Error>;
    async fn read_report(&self) -> Result<Option<Vec<u8>>, Error>;
    async fn keep_presence(&self) -> Result<(), Error>;
    async fn first_fault(&self) -> Option<Fault>;
}

pub(super) struct Reporter<'a, E> {
    environment: &'a E,
    feed: &'a Feed,
    template: &'a Report,
    pace: &'a Pace,
    started_at: Instant,
    /// The revision of the keys, the unapplied apps, and the first map seen with both.
    mark: Option<(Option<Revision>, BTreeMap<String, Unapplied>, MapId)>,
    seen: Weak<Published>,
    written: Option<Report>,
    /// The rules when the written revision was first reported.
    written_rules: AllRules,
    /// The slot for which a report of a rollout's step is waiting.
    slot: Option<Instant>,
    renewed_at: Instant,
    read_at: Instant,
    /// When the presence key was last renewed.
    present_at: Option<Instant>,
}

impl<'a, E: Environment> Reporter<'a, E> {
    pub(super) fn new(
        environment: &'a E,
        feed: &'a Feed,
        template: &'a Report,
        pace: &'a Pace,
    ) -> Self {
        let now = Instant::now();
        Self {
            environment,
            feed,
            template,
            pace,
            started_at: now,
            mark: None,
            seen: Weak::new(),
            written: None,
            written_rules: AllRules::default(),
            slot: None,
            renewed_at: now,
            read_at: now,
            present_at: None,
        }
    }

    pub(super) fn write_again(&mut self) {
        self.written = None;
    }

    /// Writes the report if it has changed, and waits until it may next need writing.
    pub(super) async fn round(&mut self) -> Result<(), Error> {
        if self.written.is_some() && self.renewed_at.elapsed() >= Session::RENEW_EVERY {
            self.renew().await?;
        }
        let report = self.settled_report().await;
        // Only a sidecar with proxies can leave stale routes, so only it needs a presence key.
        let is_due = self
            .present_at
            .is_none_or(|at| self.written.is_none() || at.elapsed() >= presence::RENEW_EVERY);
        if is_due && report.workers > 0 {
            self.environment.keep_presence().await?;
            self.present_at = Some(Instant::now());
        }
        if self.written.as_ref() == Some(&report) {
            let waiting = !report.behind.is_empty() || report.keys.is_none();
            let _ =
                timeout(if waiting { GRACE } else { IDLE }, self.feed.changed_since(&self.seen))
                    .await;
            return Ok(());
        }
        let (now, published) = (Instant::now(), self.feed.published());
        if self.can_wait(&report, published.as_deref()) {
            let slot = *self.slot.get_or_insert_with(|| self.pace.slot_after(now));
            if now < slot {
                let _ = timeout_at(slot.min(now + IDLE), self.feed.changed_since(&self.seen)).await;
                return Ok(());
            }
        }
        if self.written.as_ref().is_none_or(|written| written.keys != report.keys) {
            self.written_rules = published.map(|it| AllRules::of(&it.routes)).unwrap_or_default();
        }
        self.environment.write_report(serde_json::to_vec(&report).unwrap_or_default()).await?;
        (self.written, self.slot) = (Some(report), None);
        sleep_until(now + SPACING).await;
        Ok(())
    }

    async fn renew(&mut self) -> Result<(), Error> {
        self.renewed_at = Instant::now();
        if !self.environment.renew_report().await? {
            self.written = None;
        } else if self.read_at.elapsed() >= self.pace.interval() {
            self.read_at = self.renewed_at;
            // A snapshot restore or a deletion can remove the key while the session lives on.
            let stored = self.environment.read_report().await?;
            self.written.take_if(|written| stored != serde_json::to_vec(written).ok());
        }
        Ok(())
    }

    /// Returns whether the fleet is large, and the report's only news is a step of a rollout.
    fn can_wait(&self, report: &Report, published: Option<&Published>) -> bool {
        let Some(written) = self.written.as_ref().filter(|it| it.keys.is_some()) else {
            return false;
        };
        // A worker that is still applying the step is no news either.
        let rest = Report { keys: written.keys, behind: written.behind.clone(), ..report.clone() };
        self.pace.is_slowed()
            && rest == *written
            && published.is_some_and(|it| self.written_rules.differ_only_by_steps_from(&it.routes))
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
                // A proxy may find out only now that it cannot honour a key.
                let published = self.seen.upgrade();
                for (app, _) in published.iter().flat_map(|it| self.feed.unsupported(&it.routes)) {
                    if report.unapplied.len() < MAX_APPS_LISTED {
                        report.unapplied.entry(app.to_string()).or_insert(Unapplied::Unsupported);
                    }
                }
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
