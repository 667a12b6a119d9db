//! Publishes each result of the pipeline to the feed.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use serin_routing::routes::{Change, Level};

use super::Pipeline;
use super::history::History;
use crate::feed::Feed;
use crate::util::{clock, lock};

/// Whether changes are logged.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ChangeLog {
    On,
    #[cfg(feature = "proxy")]
    Off,
}

pub(crate) async fn publish(
    mut pipeline: Pipeline,
    feed: Arc<Feed>,
    history: Arc<Mutex<History>>,
    change_log: ChangeLog,
) -> Infallible {
    if let Some(saved) = pipeline.restored_map() {
        feed.start_from(saved);
    }
    loop {
        let outcome = tokio::select! {
            outcome = pipeline.next() => outcome,
            earlier = feed.handed_over() => {
                pipeline.restore(&earlier);
                continue;
            }
        };
        let previous = feed.published();
        let published = match outcome {
            Ok(routes) => feed.publish(routes),
            Err(failure) => {
                let effect = match previous {
                    Some(_) => "keeping the last routes",
                    None => "not ready until this works",
                };
                tracing::warn!("{failure}; {effect}");
                continue;
            }
        };
        // Yield, so that filters get the change before it is logged.
        tokio::task::yield_now().await;
        let (routes, map) = (&published.routes, published.id.sequence);
        let old = previous.as_ref().map(|previous| &previous.routes);
        for change in Change::between(old, routes, map, clock::now()) {
            if change_log == ChangeLog::On {
                log(&change);
            }
            lock(&history).note(change, old, routes);
        }
        let was_ready = old.is_some_and(|old| !old.from_filter);
        if !was_ready && !routes.from_filter && change_log == ChangeLog::On {
            tracing::info!(apps = routes.apps.len(), map, "ready");
        }
    }
}

fn log(Change { app, map, key, text, level, .. }: &Change) {
    match level {
        Level::Info => tracing::info!(app, map, key, "{text}"),
        Level::Warning => tracing::warn!(app, key, "{text}"),
        Level::Error => tracing::error!(app, key, "{text}"),
    }
}
