//! Ends holds on every sidecar. The sidecar that was asked keeps an `AcceptRequest` in Consul for
//! some seconds. Only sidecars that have a hold watch for these requests.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serin_consul::{Error, Operation};
use tokio::time::{Instant, sleep};

use super::Fleet;
use crate::util::clock;

const FORMAT: u32 = 1;

/// How long a request is valid. It is long enough to allow for clock skew.
const VALID_FOR: Duration = Duration::from_secs(120);

/// The least time that a request stays in Consul, since reports omit the newest holds.
const ROUND: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);

/// The delay before looking for holds. That scans all apps, which must not slow a run of changes.
const LOOK_AFTER: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
struct AcceptRequest {
    format: u32,
    prefix: String,
    /// The app whose hold to end, or `None` for every app.
    app: Option<String>,
    /// When the request was made. Restoring a Consul snapshot can bring back an old request.
    #[serde(with = "serin_routing::rfc3339")]
    made_at: SystemTime,
}

impl AcceptRequest {
    fn applies_to(&self, prefix: &str) -> bool {
        self.format == FORMAT && self.prefix == prefix && clock::now() < self.made_at + VALID_FOR
    }
}

/// The apps that each sidecar holds, by the sidecar's name.
type Holds = BTreeMap<String, BTreeSet<String>>;

/// The document of `/v1/fleet/accept`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Acceptance {
    pub(crate) sidecars: usize,
    pub(crate) before: Holds,
    pub(crate) after: Holds,
}

impl Fleet {
    pub(crate) async fn accept(self: &Arc<Self>, app: Option<String>) -> Result<Acceptance, Error> {
        // A separate task deletes the request even if the caller goes away.
        let fleet = self.clone();
        let outcome = tokio::spawn(async move { fleet.request_accept(app).await }).await;
        outcome.map_err(|error| Error::Unexpected(error.to_string()))?
    }

    async fn request_accept(&self, app: Option<String>) -> Result<Acceptance, Error> {
        let key = format!("{}{:016x}", self.store.accept_folder(), fastrand::u64(..));
        let (_, before) = self.holds(app.as_deref()).await?;
        let request = AcceptRequest {
            format: FORMAT,
            prefix: self.store.prefixes.routing.clone(),
            app: app.clone(),
            made_at: clock::now(),
        };
        self.lease.set(key.clone(), serde_json::to_vec(&request).unwrap_or_default()).await?;
        let give_up = Instant::now() + TIMEOUT;
        let outcome = loop {
            sleep(ROUND).await;
            match self.holds(app.as_deref()).await {
                Ok((_, after)) if !after.is_empty() && Instant::now() < give_up => {}
                outcome => break outcome,
            }
        };
        // A request that stayed in Consul would also end holds that begin later.
        if let Err(error) =
            self.store.client.transact(&[Operation::DeleteKeys { prefix: key }]).await
        {
            self.lease.end().await;
            return Err(error);
        }
        outcome.map(|(sidecars, after)| Acceptance { sidecars, before, after })
    }

    async fn holds(&self, only: Option<&str>) -> Result<(usize, Holds), Error> {
        let (reports, mut holds) = (self.store.reports().await?, Holds::new());
        for report in &reports {
            for app in report.holds().filter(|app| only.is_none_or(|only| only == *app)) {
                holds.entry(report.name.clone()).or_default().insert(app.clone());
            }
        }
        Ok((reports.len(), holds))
    }

    /// Applies the accept requests of every sidecar, including this one.
    pub(crate) async fn follow_accept_requests(&self) -> Infallible {
        loop {
            self.until_holding(true).await;
            tokio::select! {
                () = self.until_holding(false) => {}
                never = self.apply_accept_requests() => match never {},
            }
        }
    }

    async fn until_holding(&self, wanted: bool) {
        loop {
            let published = self.feed.published();
            let mut apps = published.iter().flat_map(|published| published.routes.apps.values());
            if apps.any(|app| app.hold.is_some()) == wanted {
                return;
            }
            let seen = published.map_or_else(Weak::new, |published| Arc::downgrade(&published));
            self.feed.changed_since(&seen).await;
            sleep(LOOK_AFTER).await;
        }
    }

    async fn apply_accept_requests(&self) -> Infallible {
        let mut watch = self.store.client.watch_keys(&self.store.accept_folder());
        loop {
            let entries = match watch.next().await {
                Ok(entries) => entries,
                Err(_) => {
                    sleep(ROUND).await;
                    continue;
                }
            };
            let requests = entries
                .iter()
                .filter_map(|it| serde_json::from_slice::<AcceptRequest>(&it.value).ok());
            for request in
                requests.filter(|request| request.applies_to(&self.store.prefixes.routing))
            {
                let _ = self.control.accept(request.app).await;
            }
        }
    }
}
