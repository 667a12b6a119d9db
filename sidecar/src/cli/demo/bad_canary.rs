//! The demo's second part, in which the verdict that rollouts use catches a bad canary.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serin_verdict::{Step, Tolerances, Verdict, assess};

use super::screen::Screen;
use super::servers::Servers;
use super::store::Store;
use super::traffic::Traffic;
use super::{BAD_VERSION, FRAME, VERSIONS};
use crate::control::rollout::Evidence;
use crate::daemon::Signals;

/// The bad version's weight, in percent.
pub(super) const SHARE: u8 = 10;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs the bad release, and returns `false` if a signal interrupted it.
pub(super) async fn run(
    store: &Store,
    servers: &Servers,
    screen: &Screen,
    stop: &mut Signals,
) -> anyhow::Result<bool> {
    screen.bad_canary();
    let (traffic, started) = (Traffic::start(servers.address()), Instant::now());
    store.try_bad_version(true).await?;
    let Some(caught) = stop.unless(catch(servers, started)).await else { return Ok(false) };
    let evidence = caught?;
    store.try_bad_version(false).await?;
    let Some(applied) = stop.unless(servers.applied(100)).await else { return Ok(false) };
    let took = applied? - started;
    screen.rolled_back(took, &evidence, &traffic.finish().await);
    Ok(true)
}

async fn catch(servers: &Servers, started: Instant) -> anyhow::Result<Evidence> {
    loop {
        tokio::time::sleep(FRAME).await;
        let mut samples = servers.samples();
        let mut take = |id| samples.remove(id).unwrap_or_default();
        let mut step = Step::default();
        (step.canary, step.baseline) = (take(BAD_VERSION), take(VERSIONS[1]));
        let evidence = Evidence::of(&step);
        if let Verdict::Worse(_) = assess(&[step], &Tolerances::default()) {
            return Ok(evidence);
        }
        ensure!(started.elapsed() < TIMEOUT, "{BAD_VERSION} was not caught: {evidence}");
    }
}
