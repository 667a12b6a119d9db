//! Tasks that end when they are no longer wanted.

use std::collections::BTreeMap;

use tokio::task::AbortHandle;

/// Ends its task when dropped.
pub(super) struct Task(AbortHandle);

impl Task {
    pub(super) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// One task for each of a changing set of names.
#[derive(Default)]
pub(super) struct Tasks(BTreeMap<String, Task>);

impl Tasks {
    /// Starts and ends tasks so that just those for `wanted`, which is in order, are running.
    pub(super) fn keep<'w, F>(
        &mut self,
        wanted: impl Iterator<Item = &'w String> + Clone,
        work: impl Fn(String) -> F,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        if self.0.keys().eq(wanted.clone()) {
            return;
        }
        let mut old = std::mem::take(&mut self.0);
        for name in wanted {
            let task = old.remove(name).unwrap_or_else(|| Task::spawn(work(name.clone())));
            self.0.insert(name.clone(), task);
        }
    }
}
