//! `serin run --controller`: running the rollouts that were started with `--detach`.

use std::convert::Infallible;
use std::sync::Arc;

use super::controller::Controller;
use super::desk::Desk;
use crate::util::tasks::Tasks;

/// Frees the lock when its task is ended, so that another sidecar can take over at once.
struct Adopted(Arc<Controller>);

impl Drop for Adopted {
    fn drop(&mut self) {
        let controller = self.0.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { controller.leave().await });
        }
    }
}

/// Every such sidecar tries for each lock, and all but one only follow.
pub(crate) async fn adopt(desk: &Desk) -> Infallible {
    let mut watch = desk.store.client.watch_keys(&desk.store.rollouts_folder());
    let (mut tasks, mut told) = (Tasks::default(), None);
    loop {
        match watch.next().await {
            Ok(entries) => {
                told = None;
                let rollouts =
                    desk.store.records(&entries).into_iter().map(|record| record.current);
                let wanted =
                    rollouts.filter(|rollout| rollout.detached && !rollout.phase.is_over());
                tasks.keep(wanted.map(|rollout| (rollout.app, rollout.id)), |(app, _)| {
                    control(desk.clone(), app)
                });
            }
            Err(error) if told.replace(error.to_string()) == Some(error.to_string()) => {}
            Err(error) => tracing::warn!("cannot read the rollouts: {error}"),
        }
    }
}

async fn control(desk: Desk, app: String) {
    let Adopted(controller) = &Adopted(Arc::new(Controller::new(desk, app.clone())));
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
