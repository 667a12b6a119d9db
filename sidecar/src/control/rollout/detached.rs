//! Runs releases, and the rollouts that were started with `--detach`, for `serin run --controller`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::sleep;

use super::controller::{Controller, FOLLOW_EVERY};
use super::progress::Progress;
use super::record::Rollout;
use super::store::RolloutStore;
use crate::control::fleet::pace::Pace;
use crate::util::tasks::Tasks;

/// The modify index of each lock, by app.
type Locks = BTreeMap<String, u64>;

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

/// Runs every such rollout. One controller takes each lock, and the others stand by.
pub(crate) async fn run_detached(rollouts: &RolloutStore, pace: &Arc<Pace>) -> Infallible {
    let store = &rollouts.kv;
    let mut watch = store.client.watch_tree(&store.rollouts_folder());
    let (mut tasks, mut told) = (Tasks::<(String, String)>::default(), None);
    let locks = watch::Sender::new(Locks::new());
    loop {
        match watch.next().await {
            Ok(entries) => {
                told = None;
                let current =
                    Vec::from_iter(store.records(&entries).into_iter().map(|it| it.current));
                let lock = |rollout: &Rollout| {
                    let key = store.rollout_lock_key(&rollout.app);
                    let at = entries.binary_search_by(|it| it.key.cmp(&key)).ok()?;
                    Some((rollout.app.clone(), entries[at].modify_index))
                };
                locks.send_replace(current.iter().filter_map(lock).collect());
                // The controller that ends a rollout still has to tidy up and to log the outcome.
                let is_ending = |it: &Rollout| {
                    locks.borrow().contains_key(&it.app) && tasks.keys().any(|(_, id)| *id == it.id)
                };
                let wanted =
                    current.into_iter().filter(|it| it.is_for_controllers() || is_ending(it));
                let wanted = Vec::from_iter(wanted.map(|it| (it.app, it.id)));
                tasks.keep(wanted.into_iter(), |(app, _)| {
                    control(rollouts.clone(), app, locks.subscribe(), pace.clone())
                });
            }
            Err(error) if told.replace(error.to_string()) == Some(error.to_string()) => {}
            Err(error) => tracing::warn!("cannot read the rollouts: {error}"),
        }
        // A rollout's progress changes every second, and every controller would read it.
        sleep(pace.jitter()).await;
    }
}

/// Waits until the app's lock may be free.
async fn stand_by(app: &str, mut locks: watch::Receiver<Locks>, pace: &Pace) {
    let known = locks.borrow().get(app).copied();
    match known {
        Some(index) => drop(locks.wait_for(|locks| locks.get(app) != Some(&index)).await),
        // The watch has yet to see the lock, and would miss one that is released before it does.
        None => sleep(FOLLOW_EVERY).await,
    }
    sleep(pace.jitter()).await;
}

async fn control(
    rollouts: RolloutStore,
    app: String,
    locks: watch::Receiver<Locks>,
    pace: Arc<Pace>,
) {
    sleep(pace.jitter()).await;
    let LockHolder(controller) = &LockHolder(Arc::new(Controller::new(rollouts, app.clone())));
    let mut last = String::new();
    let show = |rollout: &Rollout, progress: Option<&Progress>| {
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
    };
    if let Err(error) =
        controller.run_or_stand_by(show, || stand_by(&app, locks.clone(), &pace)).await
    {
        tracing::error!(app, "cannot run the rollout: {error}");
    }
}
