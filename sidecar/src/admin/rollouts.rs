//! The rollouts that the status shows.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::sync::{Arc, Weak};

use super::Admin;
use super::ttl_cache::Known;
use crate::control::KvLayout;
use crate::control::rollout::Summary;

const LISTED: usize = 100;

impl Admin {
    pub(super) async fn rollouts(&self) -> Known<Vec<Summary>> {
        let Some(fleet) = &self.fleet else { return Known::default() };
        self.rollouts.get(read(fleet.store().clone())).await
    }

    /// Reads the rollouts at each step, so that they are known during a Consul outage even if
    /// nobody asked for the status before it.
    pub(crate) async fn follow_rollouts(&self) -> Infallible {
        let Some(fleet) = &self.fleet else { return std::future::pending().await };
        let (mut seen, mut markers) = (Weak::new(), Vec::new());
        loop {
            self.feed.changed_since(&seen).await;
            // Each look scans all apps, and every sidecar makes the read that may follow.
            tokio::time::sleep(fleet.pace().interval()).await;
            let Some(published) = self.feed.published() else { continue };
            seen = Arc::downgrade(&published);
            let now = Vec::from_iter(
                published.routes.apps.values().filter_map(|app| app.rules.rollout.clone()),
            );
            if now != markers {
                markers = now;
                self.rollouts.refresh(read(fleet.store().clone())).await;
            }
        }
    }
}

/// Reads the rollouts. Unfinished ones come first, and each group is ordered latest first.
async fn read(store: KvLayout) -> Result<Vec<Summary>, serin_consul::Error> {
    let mut rollouts = store.rollouts().await?;
    rollouts
        .sort_by_key(|it| (it.phase.is_over(), Reverse(it.events.last().map(|event| event.at))));
    rollouts.truncate(LISTED);
    Ok(rollouts)
}
