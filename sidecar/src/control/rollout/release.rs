//! Starts a release as soon as its version can take traffic. Trying again is always safe.

use std::time::Duration;

use serin_routing::edit::{AppSnapshot, Edit, Objection};
use serin_routing::routes::State;

use super::controller::Controller;
use super::draft::{Plan, draft};
use super::error::Error;
use super::record::{Phase, Rollout};
use crate::util::clock;

/// The outcome of one attempt to start a release.
pub(crate) enum Attempt {
    /// The release has begun, now or earlier. It is already over if there was nothing to judge.
    Begun(Box<Rollout>),
    /// The version has all traffic.
    Live,
    /// The version's last rollout was rolled back, and it is still disabled.
    RolledBack,
    /// No key and no instance has the version's name yet.
    Unknown(Objection),
    /// The release waits for this, for at most its deadline.
    Waiting(String, Option<Duration>),
}

impl Controller {
    pub(crate) async fn try_release(&self, plan: &Plan) -> Result<Attempt, Error> {
        loop {
            match self.attempt_release(plan).await {
                Ok(Some(attempt)) => return Ok(attempt),
                Err(error) if !error.is_conflict() => return Err(error),
                // Somebody has written, so the app is read again.
                _ => tokio::time::sleep(Duration::from_millis(fastrand::u64(20..100))).await,
            }
        }
    }

    async fn attempt_release(&self, plan: &Plan) -> Result<Option<Attempt>, Error> {
        let (rollouts, app) = (&self.rollouts, &self.app);
        let (stored, current) =
            (rollouts.read(app).await?, rollouts.read_app_for(app, plan).await?);
        let last = stored.as_ref().map(|it| it.record.current.clone());
        if let Some(running) = last.clone().filter(|last| !last.phase.is_over()) {
            // With no controller, nobody has recorded that the last build is gone.
            if let Some(ended) =
                running.after_its_build_left(&current, &current.now(), clock::now())
            {
                rollouts.write(stored, ended, &current, None, &running.author).await?;
                return Ok(None);
            }
            if running.version != plan.version {
                return Err(Error::UnderWay(running.version, running.phase));
            }
            return Ok(Some(Attempt::Begun(Box::new(running))));
        }
        if let Some(attempt) = obstacle(plan, &current, last.as_ref())? {
            return Ok(Some(attempt));
        }
        let current = rollouts.without_zero_percentages(app, plan, current).await?;
        let rollout = draft(app, plan, &rollouts.author, &current, clock::now())?;
        if !plan.detached && !rollout.phase.is_over() {
            self.prepare().await?;
        }
        let rollout = rollouts.write(stored, rollout, &current, None, &rollouts.author).await?;
        Ok(Some(Attempt::Begun(Box::new(rollout))))
    }
}

/// Returns why the release need not or cannot start now, or `None` if it can.
pub(super) fn obstacle(
    plan: &Plan,
    current: &AppSnapshot,
    last: Option<&Rollout>,
) -> Result<Option<Attempt>, Error> {
    let (id, routes) = (&plan.version, current.with_version(&plan.version));
    let wait =
        |cause: String| Ok(Some(Attempt::Waiting(cause, plan.settings_for(&routes).deadline)));
    if let Some(cause) = current.instances_error() {
        return wait(format!("the instances to be readable: {cause}"));
    }
    let naming = Edit { enable: vec![id.clone()], ..Edit::default() };
    let is_unknown =
        |it: &Objection| matches!(it, Objection::UnknownApp(..) | Objection::UnknownVersion(..));
    if let Some(unknown) = naming.try_on(current).objections().into_iter().find(is_unknown) {
        return Ok(Some(Attempt::Unknown(unknown)));
    }
    let Some(version) = routes.version(id) else { return Err(Error::TooManyVersions) };

    let last = last.filter(|last| last.version == *id);
    if let Some(build) = last.and_then(|last| last.build.as_ref()) {
        let instances = current.registrations(version.backends.instances());
        let old = instances.iter().filter(|it| it.create_index <= build.registered_until).count();
        if 0 < old && old < instances.len() {
            return wait(format!("the last build's instances to stop, or to lose the tag {id:?}"));
        }
    }
    let is_alone =
        || routes.versions().all(|it| it.id == id || !it.share.default && it.share.weight == 0);
    match routes.state_of(&version) {
        State::Disabled
            if version.rules.disabled && last.is_some_and(|it| it.phase == Phase::RolledBack) =>
        {
            Ok(Some(Attempt::RolledBack))
        }
        State::Disabled => Err(Error::NotUp(id.clone(), routes.why_down(&version))),
        State::Down => wait(format!("{id:?} to be up: {}", routes.why_down(&version))),
        State::Up if version.share.default || version.part > 0.0 && is_alone() => {
            Ok(Some(Attempt::Live))
        }
        State::Up => Ok(None),
    }
}
