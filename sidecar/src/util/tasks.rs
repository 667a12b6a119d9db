//! Tasks that end when they are no longer wanted.

use std::collections::BTreeMap;

use tokio::task::AbortHandle;

/// Ends its task when dropped.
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

/// One task for each of a changing set of things.
pub(crate) struct Tasks<K>(BTreeMap<K, Task>);

impl<K> Default for Tasks<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Tasks<K> {
    /// In order.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    /// Starts and ends tasks so that just those for `wanted` are running.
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
