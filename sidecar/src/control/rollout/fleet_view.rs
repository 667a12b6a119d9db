//! A controller's copy of the fleet's keys. The larger the fleet, the less often they are read.

use std::time::Duration;

use serin_consul::{Error, KvEntry};
use tokio::time::Instant;

use crate::control::KvLayout;
use crate::control::fleet::pace::{LEAST_INTERVAL, interval_of};

#[derive(Default)]
pub(super) struct FleetView {
    pub(super) entries: Vec<KvEntry>,
    /// The time between two regular writes of one sidecar.
    pub(super) interval: Duration,
    /// Until then, only an alarm leads to another read.
    fresh_until: Option<Instant>,
}

impl FleetView {
    pub(super) async fn refresh(&mut self, store: &KvLayout, app: &str) -> Result<(), Error> {
        let (now, folder, alarm) = (Instant::now(), store.fleet_folder(), store.alarm_key(app));
        let is_current = self.fresh_until.is_some_and(|until| now < until)
            && store.read_key(&alarm).await?.as_ref()
                == self.entries.iter().find(|it| it.key == alarm);
        if !is_current {
            self.entries = store.read(&folder).await?;
            let is_report =
                |it: &&KvEntry| it.key.strip_prefix(&folder).is_some_and(|id| !id.contains('/'));
            self.interval = interval_of(self.entries.iter().filter(is_report).count());
            self.fresh_until = (self.interval > LEAST_INTERVAL).then(|| now + self.interval / 2);
        }
        Ok(())
    }
}
