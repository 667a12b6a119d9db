//! Connects the reporter to Consul, and retries when Consul fails.

use std::convert::Infallible;
use std::time::Duration;

use serin_consul::Error;
use tokio::time::sleep;

use super::Fleet;
use super::reporter::{Environment, Reporter};
use crate::pipeline::Fault;
use crate::util::lock;

const RETRY: Duration = Duration::from_secs(1);
const RETRY_WHEN_DENIED: Duration = Duration::from_secs(15);

/// Sidecars often start together, so the fleet is counted again soon after the start.
const FIRST_RECOUNT: Duration = Duration::from_secs(10);

/// After that, it is counted once in this many of its intervals.
const RECOUNT_INTERVALS: u32 = 30;

impl Fleet {
    pub(crate) async fn report(&self) -> Infallible {
        let mut reporter = Reporter::new(self, &self.feed, &self.template, &self.pace);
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
            reporter.write_again();
            let _ = self.lease.renew().await;
        }
    }

    /// Keeps the pace in line with the number of reports. It reads only their names.
    pub(crate) async fn follow_size(&self) -> Infallible {
        let mut first_pause = Some(FIRST_RECOUNT);
        loop {
            let mut watch = self.store.client.watch_names(&self.store.fleet_folder());
            let pause = match watch.next().await {
                Ok(names) => {
                    self.pace.set_sidecars(names.iter().filter(|it| !it.ends_with('/')).count());
                    first_pause.take().unwrap_or(self.pace.interval() * RECOUNT_INTERVALS)
                }
                Err(_) => RETRY_WHEN_DENIED,
            };
            sleep(pause.mul_f64(1.0 + fastrand::f64() / 2.0)).await;
        }
    }

    /// Makes the status say that `--no-report` is set.
    pub(crate) fn keep_silent(&self) {
        *lock(&self.silent_because) = Some("--no-report is set".to_owned());
    }

    fn report_key(&self) -> String {
        self.store.fleet_folder() + &self.id
    }
}

impl Environment for Fleet {
    async fn write_report(&self, value: Vec<u8>) -> Result<(), Error> {
        self.lease.set(self.report_key(), value).await
    }

    async fn renew_report(&self) -> Result<bool, Error> {
        self.lease.renew().await
    }

    async fn read_report(&self) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.store.read_key(&self.report_key()).await?.map(|entry| entry.value))
    }

    async fn keep_presence(&self) -> Result<(), Error> {
        self.renew_presence().await
    }

    async fn first_fault(&self) -> Option<Fault> {
        self.control.faults().await.into_iter().next()
    }
}
