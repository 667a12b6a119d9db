//! Handing each result of the pipeline to the feed.

use std::convert::Infallible;
use std::sync::Arc;

use crate::feed::Feed;
use crate::routes::Routes;
use crate::watch::Pipeline;

/// `report` is given the previous routes, the new ones, and their map's number.
pub(crate) async fn publish(
    mut pipeline: Pipeline,
    feed: Arc<Feed>,
    report: fn(Option<&Routes>, &Routes, u64),
) -> Infallible {
    loop {
        let (outcome, previous) = (pipeline.next().await, feed.published());
        match outcome {
            Ok(routes) => {
                let published = feed.publish(routes);
                // Filters get the change before the log does.
                tokio::task::yield_now().await;
                let previous = previous.as_ref().map(|previous| &previous.routes);
                report(previous, &published.routes, published.id.sequence);
            }
            Err(trouble) if previous.is_some() => {
                tracing::warn!("{trouble}; keeping the last routes")
            }
            Err(trouble) => tracing::warn!("{trouble}; not ready until this works"),
        }
    }
}
