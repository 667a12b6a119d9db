//! Waiting for conditions.

use std::thread;
use std::time::{Duration, Instant};

use crate::RUNTIME;

/// This limit only turns a hang into a failure. No test depends on its length.
pub(crate) const WAIT_LIMIT: Duration = Duration::from_secs(60);

/// Polls until `attempt` succeeds. Its last error explains a failure.
#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> anyhow::Result<T>) -> T {
    wait_within(WAIT_LIMIT, what, attempt)
}

/// Like [`wait_for`], where the manual promises a deadline or the usual limit is too short.
#[track_caller]
pub fn wait_within<T>(
    deadline: Duration,
    what: &str,
    mut attempt: impl FnMut() -> anyhow::Result<T>,
) -> T {
    let start = Instant::now();
    let mut pause = Duration::from_millis(2);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if start.elapsed() > deadline => {
                panic!("gave up waiting for {what}: {error:#}")
            }
            Err(_) => thread::sleep(pause),
        }
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || {
        anyhow::ensure!(condition(), "it never happened");
        Ok(())
    });
}

pub(crate) fn block_on<T>(future: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    RUNTIME.block_on(async { tokio::time::timeout(WAIT_LIMIT, future).await? })
}
