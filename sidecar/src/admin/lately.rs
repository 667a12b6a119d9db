//! Something from Consul that is read only when somebody wants to know.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::lock;

const FRESH_FOR: Duration = Duration::from_secs(2);

/// The status matters most when Consul is slow, so it does not wait long.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Lately<T> {
    asked_at: Mutex<Option<Instant>>,
    value: Arc<Mutex<T>>,
}

impl<T: Clone + Default + Send + 'static> Lately<T> {
    /// The default where Consul gives no answer.
    pub(super) async fn get<E>(
        &self,
        read: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> T {
        if lock(&self.asked_at).is_none_or(|at| at.elapsed() > FRESH_FOR) {
            *lock(&self.asked_at) = Some(Instant::now());
            let value = self.value.clone();
            let ask = tokio::spawn(async move {
                let answer = timeout(FRESH_FOR, read).await.ok().and_then(Result::ok);
                *lock(&value) = answer.unwrap_or_default();
            });
            let _ = timeout(PATIENCE, ask).await;
        }
        lock(&self.value).clone()
    }
}
