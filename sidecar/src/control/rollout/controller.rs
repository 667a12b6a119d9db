//! Running one app's rollout, or following it while another controller has the lock.

use std::time::Duration;

use serin_consul::{Error as ConsulError, Session};
use tokio::time::{Instant, sleep};

use super::desk::{Desk, Error};
use super::pilot::{Advice, Pilot, Progress, Scene};
use super::record::{Phase, Rollout};
use super::witness::Testimony;
use crate::control::fleet::Lease;
use crate::util::clock;

const EVERY: Duration = Duration::from_millis(500);

pub(crate) struct Controller {
    desk: Desk,
    app: String,
    lease: Lease,
}

#[derive(Default)]
struct Turn {
    pilot: Pilot,
    /// The session that has the lock, and when it was last renewed.
    lock: Option<(Session, Instant)>,
    rollout: Option<Rollout>,
}

impl Controller {
    pub(crate) fn new(desk: Desk, app: String) -> Self {
        let lease = Lease::new(desk.store.client.clone(), format!("serin rollout {app}"));
        Self { desk, app, lease }
    }

    /// Finds out, before any weight has moved, whether the token may hold a lock.
    pub(crate) async fn prepare(&self) -> Result<(), ConsulError> {
        self.lease.session().await.map(drop)
    }

    /// Returns the rollout once it is over. `show` is called twice a second, and at each change.
    pub(crate) async fn run(
        &self,
        mut show: impl FnMut(&Rollout, Option<&Progress>),
    ) -> Result<Rollout, Error> {
        let mut turn = Turn::default();
        loop {
            let progress = match self.look(&mut turn).await {
                Ok(progress) => progress,
                // Whatever changed, the next look sees it. So too for a write that may have landed.
                Err(Error::Consul(error)) => {
                    turn.lock.take_if(|_| matches!(error, ConsulError::RolledBack(_)));
                    Some(Progress::of(format!("Consul: {error}")))
                }
                Err(error) => return Err(error),
            };
            if let Some(rollout) = &turn.rollout {
                show(rollout, progress.as_ref());
            }
            if let Some(rollout) = turn.rollout.take_if(|rollout| rollout.phase.is_over()) {
                return Ok(rollout);
            }
            sleep(EVERY).await;
        }
    }

    /// Frees the lock at once, and not after Consul's wait.
    pub(crate) async fn leave(&self) {
        self.lease.end().await;
    }

    async fn look(&self, turn: &mut Turn) -> Result<Option<Progress>, Error> {
        let (Desk { store, .. }, app) = (&self.desk, &self.app);
        let filed = self.desk.read(app).await?.ok_or_else(|| Error::NoRollout(app.clone()))?;
        let followed = turn.rollout.as_ref().map(|rollout| &rollout.id);
        // It ended and another began between two looks; whoever follows it wants its own ending.
        let ended = filed.record.earlier.iter().find(|earlier| Some(&earlier.id) == followed);
        if let (Some(ended), Some(rollout)) = (ended, &mut turn.rollout) {
            rollout.phase = ended.phase;
            rollout.events.extend(ended.events.last().cloned());
            return Ok(None);
        }
        let rollout = turn.rollout.insert(filed.record.current.clone()).clone();
        if rollout.phase.is_over() {
            return Ok(None);
        }
        let Some(session) = self.lock(turn).await? else {
            return Ok(Some(Progress::of(
                "the lock, which another controller has; a killed one keeps it for up to 20 s",
            )));
        };
        if rollout.phase == Phase::Paused {
            return Ok(Some(Progress::of("`serin rollout resume`, `promote` or `abort`")));
        }

        let current = store.read_app(app, rollout.allow_warning).await?;
        let fleet = store.read(&store.fleet_folder()).await?;
        let scene = Scene {
            app: &current.now(),
            index: current.index(),
            blind: current.blind(),
            reports: store.reports_among(&fleet),
            testimonies: Testimony::all(store, app, &fleet),
        };
        match turn.pilot.advise(&rollout, &scene, clock::now()) {
            Advice::Wait(progress) => Ok(Some(progress)),
            Advice::Become(next) => {
                turn.rollout =
                    Some(self.desk.write(Some(filed), *next, &current, Some(session)).await?);
                Ok(None)
            }
        }
    }

    /// The session that has the lock, if this controller's can.
    async fn lock(&self, turn: &mut Turn) -> Result<Option<Session>, ConsulError> {
        match &turn.lock {
            Some((session, renewed_at)) if renewed_at.elapsed() < Session::RENEW_EVERY => {
                return Ok(Some(session.clone()));
            }
            _ => self.lease.renew().await?,
        };
        let session = self.lease.session().await?;
        turn.lock = match self
            .desk
            .store
            .client
            .transact(&[self.desk.locking(&self.app, session.clone())])
            .await
        {
            Ok(()) => Some((session, Instant::now())),
            Err(ConsulError::RolledBack(_)) => None,
            Err(error) => return Err(error),
        };
        Ok(turn.lock.as_ref().map(|(session, _)| session.clone()))
    }
}
