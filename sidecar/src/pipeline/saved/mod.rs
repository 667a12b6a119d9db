//! Saves the routes in the data folder, to start from when Consul does not answer.

pub(crate) mod format;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serin_routing::routes::Routes;

use crate::feed::{Feed, Published};
use crate::util::{clock, lock};

/// The delay before saving, which lets a change reach the proxies first and coalesces a burst.
const DELAY: Duration = Duration::from_millis(400);

const RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Saved {
    path: PathBuf,
    prefix: String,
    /// The map last written. The lock is held for the whole of a write.
    written: Mutex<Weak<Published>>,
    encoder: Mutex<format::Encoder>,
    failure: Mutex<Option<SaveFailure>>,
}

/// Why the data folder does not have the routes being served.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SaveFailure {
    pub(crate) cause: String,
    #[serde(with = "serin_routing::rfc3339")]
    pub(crate) since: SystemTime,
}

impl Saved {
    pub(crate) fn new(folder: &Path, prefix: &str) -> Self {
        Self {
            path: folder.join("routes.json"),
            prefix: prefix.to_owned(),
            written: Mutex::default(),
            encoder: Mutex::default(),
            failure: Mutex::default(),
        }
    }

    /// Loads the saved routes. Errors are only logged, because routing must work without the
    /// folder.
    pub(crate) fn load(&self) -> Option<Routes> {
        let file = self.path.display();
        if let Err(error) = self.create_folder() {
            tracing::warn!(%file, %error, "cannot create the data folder; running without one");
            return None;
        }
        let cause = match fs::read(&self.path).map(|bytes| format::decode(&bytes, &self.prefix)) {
            Ok(Ok(routes)) => return routes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            Ok(Err(unusable)) => unusable.to_string(),
            Err(error) => format!("it cannot be read ({error})"),
        };
        match fs::rename(&self.path, self.path.with_added_extension("bad")) {
            Ok(()) => tracing::warn!(%file, "the saved routes are set aside as .bad: {cause}"),
            Err(error) => tracing::warn!(%file, %error, "the saved routes are ignored: {cause}"),
        }
        None
    }

    pub(crate) async fn follow(self: &Arc<Self>, feed: &Feed) -> Infallible {
        let mut seen = Weak::new();
        loop {
            feed.changed_since(&seen).await;
            tokio::time::sleep(DELAY).await;
            seen = feed.published().as_ref().map(Arc::downgrade).unwrap_or_default();
            while !self.save(feed).await {
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    /// Saves the published routes if necessary. Returns `false` if the write failed.
    pub(crate) async fn save(self: &Arc<Self>, feed: &Feed) -> bool {
        // Restored routes are not saved again, so that the file keeps its original map id.
        let published = feed.published().filter(|published| published.routes.saved_as.is_none());
        let (Some(published), saved) = (published, self.clone()) else { return true };
        tokio::task::spawn_blocking(move || saved.save_now(&published)).await.unwrap_or(false)
    }

    pub(crate) fn failure(&self) -> Option<SaveFailure> {
        lock(&self.failure).clone()
    }

    fn save_now(&self, published: &Arc<Published>) -> bool {
        let mut written = lock(&self.written);
        if written.ptr_eq(&Arc::downgrade(published)) {
            return true;
        }
        let (outcome, file) = (self.write(published), self.path.display());
        let mut failure = lock(&self.failure);
        let failing_since = failure.take().map(|failure| failure.since);
        match &outcome {
            Ok(()) if failing_since.is_some() => tracing::info!(%file, "saving the routes again"),
            Err(error) if failing_since.is_none() => {
                tracing::error!(%file, %error, "cannot save the routes; routing goes on")
            }
            _ => {}
        }
        match outcome {
            Ok(()) => *written = Arc::downgrade(published),
            Err(error) => {
                let (cause, since) = (
                    format!("cannot write {file}: {error}"),
                    failing_since.unwrap_or_else(clock::now),
                );
                *failure = Some(SaveFailure { cause, since });
            }
        }
        failure.is_none()
    }

    fn write(&self, published: &Published) -> io::Result<()> {
        let Published { id, routes, .. } = published;
        serin_util::replace::state_file(&self.path, |file| {
            lock(&self.encoder).encode(&self.prefix, *id, routes, file)
        })
    }

    fn create_folder(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.path.with_file_name(""))
    }
}
