//! A short-lived cache for a value that is read from Consul on demand.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::util::lock;

const FRESH_FOR: Duration = Duration::from_secs(2);

/// How long a caller waits for Consul. It is short, as the status matters most when Consul is slow.
const MAX_WAIT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct TtlCache<T> {
    asked_at: Mutex<Option<Instant>>,
    known: Arc<Mutex<Known<T>>>,
}

/// The last answer, or the default if there has been none.
#[derive(Clone, Default)]
pub(super) struct Known<T> {
    pub(super) value: T,
    /// Whether the last read from Consul failed or timed out.
    pub(super) is_stale: bool,
}

impl<T: Clone + Default + Send + 'static> TtlCache<T> {
    pub(super) async fn get<E>(
        &self,
        read: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> Known<T> {
        if lock(&self.asked_at).is_none_or(|at| at.elapsed() > FRESH_FOR) {
            self.refresh(read).await;
        }
        lock(&self.known).clone()
    }

    pub(super) async fn refresh<E>(
        &self,
        read: impl Future<Output = Result<T, E>> + Send + 'static,
    ) {
        *lock(&self.asked_at) = Some(Instant::now());
        let known = self.known.clone();
        let ask = tokio::spawn(async move {
            match timeout(FRESH_FOR, read).await {
                Ok(Ok(value)) => *lock(&known) = Known { value, is_stale: false },
                _ => lock(&known).is_stale = true,
            }
        });
        let _ = timeout(MAX_WAIT, ask).await;
    }
}
