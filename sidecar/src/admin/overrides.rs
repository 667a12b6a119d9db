//! `POST /v1/override`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Admin;
use crate::control::overrides::{OverrideRequest, Receipt, Refused};

/// How long the answer waits for this sidecar's proxies to apply the override.
const WAIT: Duration = Duration::from_secs(5);
const POLL_EVERY: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
pub(crate) struct OverrideAnswer {
    #[serde(flatten)]
    pub(crate) receipt: Receipt,
    /// A summary of the app's routes, if this sidecar has any.
    pub(crate) routes: Option<String>,
    pub(crate) workers: usize,
    /// The proxy workers that have not applied the change.
    pub(crate) behind: Vec<String>,
}

impl Admin {
    pub(super) async fn set_override(
        &self,
        request: &OverrideRequest,
    ) -> Result<OverrideAnswer, Refused> {
        let (receipt, give_up) = (self.overrides.request(request).await?, Instant::now() + WAIT);
        let wanted = Some(receipt.change.clone()).filter(|change| !change.is_empty());
        let mut answer = OverrideAnswer { receipt, routes: None, workers: 0, behind: Vec::new() };
        while let Some(published) = self.feed.published()
            && let Some(app) = published.routes.apps.get(request.app.as_str())
        {
            answer.routes = Some(app.summary());
            (answer.workers, answer.behind) = self.feed.workers_behind(published.id);
            let is_published = app.overridden.as_ref().map(|(change, _)| change) == wanted.as_ref();
            if is_published && answer.behind.is_empty() || Instant::now() >= give_up {
                break;
            }
            sleep(POLL_EVERY).await;
        }
        Ok(answer)
    }
}
