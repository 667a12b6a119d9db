//! Runs releases, and the rollouts that were started with `--detach`, for `serin run --controller`.

use std::convert::Infallible;
use std::sync::Arc;

use super::controller::Controller;
use super::record::Rollout;
use super::store::RolloutStore;
use crate::util::tasks::Tasks;

/// Releases the lock when dropped, so that another sidecar can take over at once.
struct LockHolder(Arc<Controller>);

impl Drop for LockHolder {
    fn drop(&mut self) {
        let controller = self.0.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { controller.leave().await });
        }
    }
}

/// Runs every such rollout. Each controller tries to take each lock; the losers only follow.
pub(crate) async fn run_detached(rollouts: &RolloutStore) -> Infallible {
    let mut watch = rollouts.kv.client.watch_keys(&rollouts.kv.rollouts_folder());
    let (mut tasks, mut told) = (Tasks::default(), None);
    loop {
        match watch.next().await {
            Ok(entries) => {
                told = None;
                let current =
                    rollouts.kv.records(&entries).into_iter().map(|record| record.current);
                let wanted = current.filter(Rollout::is_for_controllers);
                tasks.keep(wanted.map(|rollout| (rollout.app, rollout.id)), |(app, _)| {
                    control(rollouts.clone(), app)
                });
            }
            Err(error) if told.replace(error.to_string()) == Some(error.to_string()) => {}
            Err(error) => tracing::warn!("cannot read the rollouts: {error}"),
        }
    }
}

async fn control(rollouts: RolloutStore, app: String) {
    let LockHolder(controller) = &LockHolder(Arc::new(Controller::new(rollouts, app.clone())));
    let mut last = String::new();
    let outcome = controller.run(|rollout, progress| {
        let line = match (progress, rollout.events.last()) {
            (Some(progress), _) => format!("waiting for {}", progress.waiting_for),
            (None, event) => event.map(ToString::to_string).unwrap_or_default(),
        };
        if line != last {
            tracing::info!(
                app,
                version = rollout.version,
                percent = rollout.percent(),
                "rollout: {}",
                serin_routing::text::printable(&line)
            );
            last = line;
        }
    });
    if let Err(error) = outcome.await {
        tracing::error!(app, "cannot run the rollout: {error}");
    }
}
