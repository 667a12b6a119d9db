//! Runs one app's rollout, or follows it while another controller has the lock.

use std::time::Duration;

use serin_consul::{Error as ConsulError, Session};
use tokio::time::{Instant, sleep};

use super::counts_reporter::StepCounts;
use super::planner::{NextAction, Observation, Progress, StepPlanner};
use super::record::{Phase, Rollout};
use super::store::{Error, RolloutStore};
use crate::control::fleet::Lease;
use crate::util::clock;

const EVERY: Duration = Duration::from_millis(500);

pub(crate) struct Controller {
    rollouts: RolloutStore,
    app: String,
    lease: Lease,
}

#[derive(Default)]
struct RunState {
    planner: StepPlanner,
    /// The session that has the lock, and when it was last renewed.
    lock: Option<(Session, Instant)>,
    rollout: Option<Rollout>,
}

impl Controller {
    pub(crate) fn new(rollouts: RolloutStore, app: String) -> Self {
        let lease = Lease::new(rollouts.kv.client.clone(), format!("serin rollout {app}"));
        Self { rollouts, app, lease }
    }

    /// Checks that the token may open a session for the lock, before any weight changes.
    pub(crate) async fn prepare(&self) -> Result<(), ConsulError> {
        self.lease.session().await.map(drop)
    }

    /// Returns the rollout once it is over. `show` is called twice a second, and at each change.
    pub(crate) async fn run(
        &self,
        mut show: impl FnMut(&Rollout, Option<&Progress>),
    ) -> Result<Rollout, Error> {
        let mut state = RunState::default();
        loop {
            let progress = match self.poll(&mut state).await {
                Ok(progress) => progress,
                // The next poll sees whatever changed, including a write that may have succeeded.
                Err(Error::Consul(error)) => {
                    state.lock.take_if(|_| matches!(error, ConsulError::RolledBack(_)));
                    Some(Progress::of(format!("Consul: {error}")))
                }
                Err(error) => return Err(error),
            };
            if let Some(rollout) = &state.rollout {
                show(rollout, progress.as_ref());
            }
            if let Some(rollout) = state.rollout.take_if(|rollout| rollout.phase.is_over()) {
                return Ok(rollout);
            }
            sleep(EVERY).await;
        }
    }

    /// Releases the lock at once, without waiting for the session to expire.
    pub(crate) async fn leave(&self) {
        self.lease.end().await;
    }

    async fn poll(&self, state: &mut RunState) -> Result<Option<Progress>, Error> {
        let (RolloutStore { kv: store, .. }, app) = (&self.rollouts, &self.app);
        let stored = self.rollouts.read(app).await?.ok_or_else(|| Error::NoRollout(app.clone()))?;
        let followed = state.rollout.as_ref().map(|rollout| &rollout.id);
        // If the rollout ended and another began between two polls, report how the first ended.
        let ended = stored.record.earlier.iter().find(|earlier| Some(&earlier.id) == followed);
        if let (Some(ended), Some(rollout)) = (ended, &mut state.rollout) {
            rollout.phase = ended.phase;
            rollout.events.extend(ended.events.last().cloned());
            return Ok(None);
        }
        let rollout = state.rollout.insert(stored.record.current.clone()).clone();
        if rollout.phase.is_over() {
            return Ok(None);
        }
        let Some(session) = self.lock(state).await? else {
            return Ok(Some(Progress::of(
                "the lock, which another controller has; a killed one keeps it for up to 20 s",
            )));
        };
        if rollout.phase == Phase::Paused {
            return Ok(Some(Progress::of("`serin rollout resume`, `promote` or `abort`")));
        }

        let current = store.read_app(app, rollout.allow_warning).await?;
        let fleet = store.read(&store.fleet_folder()).await?;
        let observed = Observation {
            app: &current.now(),
            index: current.index(),
            instances_error: current.instances_error(),
            reports: store.reports_among(&fleet),
            step_counts: StepCounts::all(store, app, &fleet),
        };
        match state.planner.next_action(&rollout, &observed, clock::now()) {
            NextAction::Wait(progress) => Ok(Some(progress)),
            NextAction::Write(next) => {
                state.rollout =
                    Some(self.rollouts.write(Some(stored), *next, &current, Some(session)).await?);
                Ok(None)
            }
        }
    }

    /// Takes or renews the lock and returns its session, or `None` if the lock is not available.
    async fn lock(&self, state: &mut RunState) -> Result<Option<Session>, ConsulError> {
        match &state.lock {
            Some((session, renewed_at)) if renewed_at.elapsed() < Session::RENEW_EVERY => {
                return Ok(Some(session.clone()));
            }
            _ => self.lease.renew().await?,
        };
        let session = self.lease.session().await?;
        state.lock = match self
            .rollouts
            .kv
            .client
            .transact(&[self.rollouts.locking(&self.app, session.clone())])
            .await
        {
            Ok(()) => Some((session, Instant::now())),
            Err(ConsulError::RolledBack(_)) => None,
            Err(error) => return Err(error),
        };
        Ok(state.lock.as_ref().map(|(session, _)| session.clone()))
    }
}
