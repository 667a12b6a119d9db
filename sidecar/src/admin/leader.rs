//! Who leads Consul's servers, found only when somebody wants to know.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::lock;
use crate::watch::Source;

const FRESH_FOR: Duration = Duration::from_secs(2);

/// The status matters most when Consul is slow, so it does not wait long.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Leader {
    asked_at: Mutex<Option<Instant>>,
    address: Arc<Mutex<Option<String>>>,
}

impl Leader {
    pub(super) async fn find(&self, source: &Source) -> Option<String> {
        let client = source.client()?.clone();
        if lock(&self.asked_at).is_none_or(|at| at.elapsed() > FRESH_FOR) {
            *lock(&self.asked_at) = Some(Instant::now());
            let address = self.address.clone();
            let ask = tokio::spawn(async move {
                let answer = timeout(FRESH_FOR, client.leader()).await;
                *lock(&address) = answer.ok().and_then(Result::ok).flatten();
            });
            let _ = timeout(PATIENCE, ask).await;
        }
        lock(&self.address).clone()
    }
}
