//! Secrets whose files may be replaced while they are in use.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

/// How often the files are read. Polling sees every kind of replacement, even a symlink swap.
const REREAD_EVERY: Duration = Duration::from_secs(1);

/// The last good value that a file has held.
#[derive(Debug)]
pub(crate) struct Reloading<T>(Arc<ArcSwap<T>>);

impl<T: PartialEq + Send + Sync + 'static> Reloading<T> {
    pub(super) fn fixed(value: T) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(value)))
    }

    /// Calls `load` periodically on a thread, until the returned value is dropped. `what` and
    /// `file` are for the log.
    pub(super) fn start(
        first: T,
        what: &'static str,
        file: PathBuf,
        load: impl Fn() -> anyhow::Result<T> + Send + 'static,
    ) -> io::Result<Self> {
        let reloading = Self::fixed(first);
        let weak = Arc::downgrade(&reloading.0);
        std::thread::Builder::new().name(what.into()).spawn(move || {
            let mut last_failure = None;
            loop {
                std::thread::sleep(REREAD_EVERY);
                let Some(current) = weak.upgrade() else { return };
                let outcome = load().map(|value| {
                    if value != **current.load() {
                        current.store(Arc::new(value));
                        tracing::info!(file = %file.display(), "using a new {what}");
                    }
                });
                let failure = outcome.err().map(|error| format!("{error:#}"));
                if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
                    tracing::warn!("{failure}; keeping the last {what}");
                }
                last_failure = failure;
            }
        })?;
        Ok(reloading)
    }

    pub(crate) fn get(&self) -> Arc<T> {
        self.0.load_full()
    }
}
