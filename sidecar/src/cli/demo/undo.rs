//! The demo's last part, in which the promoted version is disabled and its fallback takes over.

use std::time::{Duration, Instant};

use anyhow::ensure;

use super::screen::Screen;
use super::servers::Servers;
use super::store::Store;
use super::traffic::Traffic;
use super::{FRAME, MIN_ANSWERS};
use crate::daemon::Signals;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Undoes the release, and returns `false` if a signal interrupted that.
pub(super) async fn run(
    store: &Store,
    servers: &Servers,
    screen: &Screen,
    stop: &mut Signals,
) -> anyhow::Result<bool> {
    let (traffic, started) = (Traffic::start(servers.address()), Instant::now());
    traffic.tally().begin_step();
    store.disable_promoted().await?;
    while traffic.tally().split[0] < MIN_ANSWERS {
        ensure!(started.elapsed() < TIMEOUT, "the fallback did not take the traffic");
        if stop.unless(tokio::time::sleep(FRAME)).await.is_none() {
            return Ok(false);
        }
    }
    let tally = traffic.finish().await;
    screen.undone(&tally);
    ensure!(tally.failed == 0, "{} of the requests failed during the undo", tally.failed);
    Ok(true)
}
