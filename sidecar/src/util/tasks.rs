//! Tasks that are aborted when they are no longer needed.

use std::collections::BTreeMap;

use tokio::task::AbortHandle;

/// A handle that aborts its task when dropped.
pub(crate) struct Task(AbortHandle);

impl Task {
    pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// One task for each key in a changing set.
pub(crate) struct Tasks<K>(BTreeMap<K, Task>);

impl<K> Default for Tasks<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Tasks<K> {
    /// Returns the keys in sorted order.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    /// Starts and aborts tasks so that there is exactly one for each key in `wanted`.
    pub(crate) fn keep<F>(&mut self, wanted: impl Iterator<Item = K>, work: impl Fn(K) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let mut old = std::mem::take(&mut self.0);
        for key in wanted {
            let task = old.remove(&key).unwrap_or_else(|| Task::spawn(work(key.clone())));
            self.0.insert(key, task);
        }
    }
}
