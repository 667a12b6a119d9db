//! The rollouts that the status shows.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Admin;
use super::ttl_cache::Known;
use crate::control::KvLayout;
use crate::control::rollout::Summary;

const LISTED: usize = 100;

/// How often to look whether a rollout has moved. That takes a pass over all apps.
const LOOK_EVERY: Duration = Duration::from_secs(1);

impl Admin {
    pub(super) async fn rollouts(&self) -> Known<Vec<Summary>> {
        let Some(fleet) = &self.fleet else { return Known::default() };
        self.rollouts.get(read(fleet.store().clone())).await
    }

    /// Reads the rollouts at each of their steps, so that an outage of Consul finds them known
    /// even if nobody has asked for the status.
    pub(crate) async fn follow_rollouts(&self) -> Infallible {
        let (mut seen, mut markers) = (Weak::new(), Vec::new());
        loop {
            self.feed.changed_since(&seen).await;
            tokio::time::sleep(LOOK_EVERY).await;
            let Some(published) = self.feed.published() else { continue };
            seen = Arc::downgrade(&published);
            let now = Vec::from_iter(
                published.routes.apps.values().filter_map(|app| app.rules.rollout.clone()),
            );
            if let Some(fleet) = self.fleet.as_ref().filter(|_| now != markers) {
                markers = now;
                self.rollouts.refresh(read(fleet.store().clone())).await;
            }
        }
    }
}

/// The latest first, but before them those that are not over.
async fn read(store: KvLayout) -> Result<Vec<Summary>, serin_consul::Error> {
    let mut rollouts = store.rollouts().await?;
    rollouts
        .sort_by_key(|it| (it.phase.is_over(), Reverse(it.events.last().map(|event| event.at))));
    rollouts.truncate(LISTED);
    Ok(rollouts)
}
