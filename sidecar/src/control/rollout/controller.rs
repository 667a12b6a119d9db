//! Runs one app's rollout, or follows it while another controller has the lock.

use std::time::Duration;

use serin_consul::{Error as ConsulError, Session};
use tokio::time::{Instant, sleep};

use super::counts_reporter::StepCounts;
use super::error::Error;
use super::fleet_view::FleetView;
use super::planner::{NextAction, Observation, StepPlanner};
use super::probes::Probes;
use super::progress::Progress;
use super::record::{Phase, Rollout};
use super::store::RolloutStore;
use crate::control::fleet::Lease;
use crate::util::clock;

/// How often the controller that has the lock judges, and how often the others look.
const JUDGE_EVERY: Duration = Duration::from_millis(250);
pub(super) const FOLLOW_EVERY: Duration = Duration::from_millis(500);

const STORE_PROGRESS_EVERY: Duration = Duration::from_secs(1);
const HAND_OVER_TIME: Duration = Duration::from_millis(1500);

pub(crate) struct Controller {
    pub(super) rollouts: RolloutStore,
    pub(super) app: String,
    lease: Lease,
}

#[derive(Default)]
struct RunState {
    planner: StepPlanner,
    probes: Probes,
    fleet: FleetView,
    /// The progress that was last stored, and when.
    stored_progress: Option<(Vec<u8>, Instant)>,
    /// The session that has the lock, and when it was last renewed.
    lock: Option<(Session, Instant)>,
    /// Whether another controller had the lock at the last poll.
    is_standing_by: bool,
    rollout: Option<Rollout>,
}

impl Controller {
    pub(crate) fn new(rollouts: RolloutStore, app: String) -> Self {
        let lease = Lease::new(&rollouts.kv, format!("serin rollout {app}"));
        Self { rollouts, app, lease }
    }

    /// Takes the lock if it is free. This shows that the token may, before any weight changes.
    pub(crate) async fn prepare(&self) -> Result<(), ConsulError> {
        self.lock(&mut RunState::default()).await.map(drop)
    }

    /// Gives up the lock, and returns whether another controller has it or will take it.
    pub(crate) async fn hand_over(&self) -> Result<bool, ConsulError> {
        let store = &self.rollouts.kv;
        self.leave().await;
        if store.has_controller().await.unwrap_or(false) {
            return Ok(true);
        }
        // Another command that follows the rollout tries for the lock at each poll.
        sleep(HAND_OVER_TIME).await;
        Ok(store.read_key(&store.rollout_lock_key(&self.app)).await?.is_some())
    }

    /// Returns the rollout once it is over. `show` is called after each poll.
    pub(crate) async fn run(
        &self,
        show: impl FnMut(&Rollout, Option<&Progress>),
    ) -> Result<Rollout, Error> {
        self.run_or_stand_by(show, || sleep(FOLLOW_EVERY)).await
    }

    /// Like `run`, but while another controller has the lock, it polls only when `stand_by` ends.
    pub(super) async fn run_or_stand_by<F: Future<Output = ()>>(
        &self,
        mut show: impl FnMut(&Rollout, Option<&Progress>),
        stand_by: impl Fn() -> F,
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
            if std::mem::take(&mut state.is_standing_by) {
                stand_by().await;
                continue;
            }
            let is_running = state.rollout.as_ref().is_some_and(|it| it.phase == Phase::Running);
            sleep(if is_running && state.lock.is_some() { JUDGE_EVERY } else { FOLLOW_EVERY })
                .await;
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
            (rollout.phase, rollout.ending) = (ended.phase, ended.ending);
            rollout.events.extend(ended.events.last().cloned());
            return Ok(None);
        }
        let rollout = state.rollout.insert(stored.record.current.clone()).clone();
        if rollout.phase.is_over() {
            return Ok(None);
        }
        let Some(session) = self.lock(state).await? else {
            let entries = store.read(&store.rollout_progress_key(app)).await?;
            let theirs = store.progress_among(&entries, &rollout).unwrap_or_default();
            let mut waiting_for =
                "the lock, which another controller has; a killed one keeps it for up to 20 s"
                    .to_owned();
            if !theirs.waiting_for.is_empty() {
                waiting_for += &format!(". That one waits for {}", theirs.waiting_for);
            }
            state.is_standing_by = true;
            return Ok(Some(Progress { waiting_for, ..theirs }));
        };
        let current = store.read_app(app, rollout.allow_warning).await?;
        let (routes, now) = (current.now(), clock::now());
        let action = match rollout.after_its_build_left(&current, &routes, now) {
            Some(ended) => NextAction::Write(Box::new(ended)),
            None if rollout.phase == Phase::Paused => {
                NextAction::Wait(Progress::of("`serin rollout resume`, `promote` or `abort`"))
            }
            None => {
                state.fleet.refresh(store, app).await?;
                let fleet = &state.fleet.entries;
                let reports = store.reports_among(fleet);
                let observed = Observation {
                    app: &routes,
                    index: current.index(),
                    instances_error: current.instances_error(),
                    vanished: store.vanished_among(fleet, &reports, Some(app)),
                    reports,
                    interval: state.fleet.interval,
                    step_counts: StepCounts::all(store, app, fleet),
                    answers: state.probes.poll(&rollout, state.planner.awaited, now),
                };
                state.planner.next_action(&rollout, &observed, now)
            }
        };
        match action {
            NextAction::Wait(progress) => {
                self.store_progress(state, progress.encode(&rollout)).await;
                Ok(Some(progress))
            }
            NextAction::Write(next) => {
                let written = self.rollouts.write(
                    Some(stored),
                    *next,
                    &current,
                    Some(session),
                    &rollout.author,
                );
                state.rollout = Some(written.await?);
                Ok(None)
            }
        }
    }

    /// Only displays read the progress, so a failed write is just tried again later.
    async fn store_progress(&self, state: &mut RunState, value: Vec<u8>) {
        let is_due = |(last, at): &(Vec<u8>, Instant)| {
            *last != value && at.elapsed() >= STORE_PROGRESS_EVERY
        };
        if state.stored_progress.as_ref().is_none_or(is_due) {
            let written = self
                .lease
                .set(self.rollouts.kv.rollout_progress_key(&self.app), value.clone())
                .await;
            state.stored_progress = Some((written.map_or(Vec::new(), |()| value), Instant::now()));
        }
    }

    /// Takes or renews the lock and returns its session, or `None` if the lock is not available.
    async fn lock(&self, state: &mut RunState) -> Result<Option<Session>, ConsulError> {
        match &state.lock {
            Some((session, renewed_at)) if renewed_at.elapsed() < Session::RENEW_EVERY => {
                return Ok(Some(session.clone()));
            }
            // The progress was deleted with the session that held it.
            _ if !self.lease.renew().await? => state.stored_progress = None,
            _ => {}
        }
        // Even a refused lock is a Raft write, so the lock is read first.
        let store = &self.rollouts.kv;
        let session = match store.client.lock_holder(&store.rollout_lock_key(&self.app)).await? {
            Some(holder) => Some(holder).filter(|holder| self.lease.owns(holder)),
            None => self.take_lock().await?,
        };
        if session.is_none() {
            self.lease.end().await;
        }
        state.lock = session.clone().map(|session| (session, Instant::now()));
        Ok(session)
    }

    async fn take_lock(&self) -> Result<Option<Session>, ConsulError> {
        let session = self.lease.session().await?;
        let locking = self.rollouts.locking(&self.app, session.clone());
        match self.rollouts.kv.client.transact(&[locking]).await {
            Ok(()) => Ok(Some(session)),
            Err(ConsulError::RolledBack(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
