//! Keeps this sidecar's report up to date in Consul.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serin_consul::{Error, Session};
use serin_routemap::feed::MapId;
use serin_routing::routes::{Revision, Unapplied};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::report::{MAX_APPS_LISTED, MAX_WORKERS_LISTED, Report};
use super::{Fleet, presence};
use crate::feed::Published;
use crate::util::{clock, lock};

/// The least time between two writes of the report.
const SPACING: Duration = Duration::from_millis(500);

/// Workers get this long to apply a change, so that a change usually costs one write, not two.
const GRACE: Duration = Duration::from_millis(300);
const POLL_EVERY: Duration = Duration::from_millis(10);

/// How often to check for changes that send no notification, such as a worker coming or going.
const IDLE: Duration = Duration::from_secs(1);

/// After a restart, the proxies of the previous run need this long to reconnect.
const RECONNECT_TIME: Duration = Duration::from_millis(1500);

/// The age at which a hold is reported. A brief one, as when a check flaps, causes no write.
const LASTING_HOLD: Duration = Duration::from_secs(5);

const RETRY: Duration = Duration::from_secs(1);
const RETRY_WHEN_DENIED: Duration = Duration::from_secs(15);

pub(super) struct Reporter<'a> {
    fleet: &'a Fleet,
    started_at: Instant,
    /// The revision of the keys, the unapplied apps, and the first map seen with both.
    mark: Option<(Option<Revision>, BTreeMap<String, Unapplied>, MapId)>,
    seen: Weak<Published>,
    written: Option<Vec<u8>>,
    renewed_at: Instant,
    /// When the presence key was last written.
    present_at: Option<Instant>,
}

impl Fleet {
    pub(crate) async fn report(&self) -> Infallible {
        let now = Instant::now();
        let mut reporter = Reporter {
            fleet: self,
            started_at: now,
            mark: None,
            seen: Weak::new(),
            written: None,
            renewed_at: now,
            present_at: None,
        };
        let mut told = false;
        loop {
            let Err(error) = reporter.round().await else {
                if lock(&self.silent_because).take().is_some() {
                    tracing::info!(name = self.name(), "reporting to the fleet");
                }
                continue;
            };
            let denied = matches!(error, Error::Denied { .. });
            if denied && !std::mem::replace(&mut told, true) {
                let folder = self.store.fleet_folder();
                tracing::info!(
                    folder,
                    "the token may not report, so `serin set --wait` will not see this sidecar: {error}"
                );
            }
            *lock(&self.silent_because) = Some(error.to_string());
            sleep(if denied { RETRY_WHEN_DENIED } else { RETRY }).await;
            // The session may have caused the failure, so check it and write the report again.
            reporter.written = None;
            let _ = self.lease.renew().await;
        }
    }

    /// Makes the status say that `--no-report` is set.
    pub(crate) fn keep_silent(&self) {
        *lock(&self.silent_because) = Some("--no-report is set".to_owned());
    }
}

impl Reporter<'_> {
    async fn round(&mut self) -> Result<(), Error> {
        let Fleet { store, lease, id, .. } = self.fleet;
        let key = store.fleet_folder() + id;
        if self.written.is_some() && self.renewed_at.elapsed() >= Session::RENEW_EVERY {
            self.renewed_at = Instant::now();
            // A snapshot restore or a deletion can remove the key while the session lives on.
            let stands = lease.renew().await?
                && store.read(&key).await?.first().map(|entry| &entry.value)
                    == self.written.as_ref();
            self.written.take_if(|_| !stands);
        }
        let report = self.settled_report().await;
        // Only a sidecar with proxies can leave stale routes, so only it needs a presence key.
        let is_due = self
            .present_at
            .is_none_or(|at| self.written.is_none() || at.elapsed() >= presence::RENEW_EVERY);
        if is_due && report.workers > 0 {
            self.fleet.renew_presence(self.present_at.is_none()).await?;
            self.present_at = Some(Instant::now());
        }
        let value = serde_json::to_vec(&report).unwrap_or_default();
        if self.written.as_ref() == Some(&value) {
            let waiting = !report.behind.is_empty() || report.keys.is_none();
            let _ = timeout(
                if waiting { GRACE } else { IDLE },
                self.fleet.feed.changed_since(&self.seen),
            )
            .await;
            return Ok(());
        }
        let next = Instant::now() + SPACING;
        lease.set(key, value.clone()).await?;
        self.written = Some(value);
        sleep_until(next).await;
        Ok(())
    }

    async fn settled_report(&mut self) -> Report {
        let give_up = Instant::now() + GRACE;
        // This first pause also keeps the work below from delaying the change itself.
        sleep(POLL_EVERY).await;
        let stale = self.fleet.control.faults().await.into_iter().next();
        let stale =
            stale.map(|fault| format!("{:.300}", format!("{}: {}", fault.subject, fault.cause)));
        let mut report = Report { stale, ..self.of_routes() };
        let Some((.., map)) = self.mark else { return report };
        loop {
            (report.workers, report.behind) = self.fleet.feed.workers_behind(map);
            if report.behind.is_empty() || Instant::now() >= give_up {
                report.behind.truncate(MAX_WORKERS_LISTED);
                return report;
            }
            sleep(POLL_EVERY).await;
        }
    }

    fn of_routes(&mut self) -> Report {
        let template = self.fleet.template.clone();
        let Some(published) = self.fleet.feed.published() else { return template };
        self.seen = Arc::downgrade(&published);
        let (routes, now) = (&published.routes, clock::now());
        let unsupported = self.fleet.feed.unsupported(routes);
        let unsupported = unsupported.iter().map(|(app, _)| (&**app, Unapplied::Unsupported));
        let mut unapplied =
            unsupported.chain(routes.unapplied()).map(|(app, why)| (app.to_owned(), why));
        let listed: BTreeMap<_, _> = unapplied.by_ref().take(MAX_APPS_LISTED).collect();
        if self.mark.as_ref().is_none_or(|(keys, apps, _)| *keys != routes.keys || *apps != listed)
        {
            self.mark = Some((routes.keys, listed.clone(), published.id));
        }
        let held = routes.apps.iter().filter(|(_, app)| {
            app.hold.as_ref().is_some_and(|hold| hold.since + LASTING_HOLD <= now)
        });
        Report {
            keys: routes.keys.filter(|_| self.started_at.elapsed() >= RECONNECT_TIME),
            unapplied: listed,
            abridged: unapplied.next().is_some(),
            held: held.take(MAX_APPS_LISTED).map(|(name, _)| name.to_string()).collect(),
            ..template
        }
    }
}
