//! `serin demo`: a canary release through the real pipeline and proxy, measured from outside.

mod bad_canary;
mod command;
mod screen;
mod servers;
mod store;
mod tally;
mod traffic;
mod undo;

use std::time::{Duration, Instant};

use anyhow::ensure;
use serin_consul::Client;

use crate::daemon::Signals;
pub(super) use command::{Args, run};
use screen::{Row, Screen};
use servers::Servers;
use store::Store;
use traffic::Traffic;

const VERSIONS: [&str; 2] = ["v1", "v2"];
const BAD_VERSION: &str = "v3";

/// The canary's weight at each step, in percent.
const STEPS: [u8; 7] = [0, 1, 5, 25, 50, 75, 100];

/// A step lasts until it has this many answers, so that its measured split is meaningful.
const MIN_ANSWERS: u64 = 200;

const FRAME: Duration = Duration::from_millis(50);

struct Settings {
    /// The Consul to use, or `None` to use a temporary file.
    consul: Option<Client>,
    pace: Duration,
    keep: bool,
}

async fn show(settings: Settings) -> anyhow::Result<()> {
    let mut stop = Signals::new()?;
    let screen = Screen::detect();
    screen.title();
    let backends = [
        servers::backend(VERSIONS[0]).await?,
        servers::backend(VERSIONS[1]).await?,
        servers::backend(BAD_VERSION).await?,
    ];
    let store = Store::new(settings.consul.clone(), backends)?;
    store.set_canary(STEPS[0]).await?;

    let outcome = run_steps(&settings, &store, &screen, &mut stop).await;
    let removed = store.remove().await;
    match (outcome, removed) {
        (Err(error), Err(leftovers)) => Err(leftovers.context(format!("{error:#}"))),
        (outcome, removed) => outcome.and(removed),
    }
}

async fn run_steps(
    settings: &Settings,
    store: &Store,
    screen: &Screen,
    stop: &mut Signals,
) -> anyhow::Result<()> {
    let servers = Servers::start(store)?;
    let Some(applied) = stop.unless(servers.applied(STEPS[0])).await else { return Ok(()) };
    applied?;
    screen.introduce(store, servers.address());

    let traffic = Traffic::start(servers.address());
    let walked = step_through(settings.pace, store, &servers, &traffic, screen, stop).await;
    let tally = traffic.finish().await;
    let finished = walked?;
    screen.summary(&tally, finished);

    let finished = finished
        && tally.failed == 0
        && bad_canary::run(store, &servers, screen, stop).await?
        && undo::run(store, &servers, screen, stop).await?;
    if finished && settings.keep {
        store.set_canary(50).await?;
        servers.applied(50).await?;
        screen.invitation(store, servers.address(), servers::admin(&servers).await?);
        stop.any().await;
    }
    servers.drain().await;
    let cause = tally.first_failure.unwrap_or_default();
    ensure!(tally.failed == 0, "{} of the requests failed; the first: {cause}", tally.failed);
    Ok(())
}

/// Returns whether the last step finished. A signal never interrupts a write, which could otherwise
/// take effect after the clean-up.
async fn step_through(
    pace: Duration,
    store: &Store,
    servers: &Servers,
    traffic: &Traffic,
    screen: &Screen,
    stop: &mut Signals,
) -> anyhow::Result<bool> {
    for weight in STEPS {
        let (started, failed_before) = (Instant::now(), traffic.tally().failed);
        let mut applied_in = None;
        if weight != STEPS[0] {
            store.set_canary(weight).await?;
            let Some(applied) = stop.unless(servers.applied(weight)).await else {
                return Ok(false);
            };
            applied_in = Some(applied? - started);
        }
        traffic.tally().begin_step();
        loop {
            let stopped = stop.unless(tokio::time::sleep(FRAME)).await.is_none();
            let row = {
                let tally = traffic.tally();
                Row { weight, applied_in, split: tally.split, failed: tally.failed - failed_before }
            };
            let telling = row.split.iter().sum::<u64>() >= MIN_ANSWERS || row.failed > 0;
            let done = stopped || (telling && started.elapsed() >= pace);
            screen.row(&row, done);
            if stopped {
                return Ok(false);
            }
            if done {
                break;
            }
        }
        traffic.tally().end_step();
    }
    Ok(true)
}
