//! Undoes an app's last release, or gives all traffic to an earlier version.

use serin_routing::edit::{AppSnapshot, Edit};

use super::edits::edit;
use super::error::{Error, retry};
use super::record::{Ending, Phase, Rollout};
use super::store::{Instruction, RolloutStore};
use crate::control::history::{self, Entry};
use crate::util::clock;

const CAUSE: &str = "by `serin rollback`";

impl RolloutStore {
    /// Restores the split from before the last release. Returns that release, and whether this
    /// call undid it. Undoing twice never goes back further.
    pub(crate) async fn undo(
        &self,
        app: &str,
        allow_warning: bool,
    ) -> Result<(Rollout, bool), Error> {
        retry(|| async {
            let stored = self.read(app).await?.ok_or(Error::NothingToUndo)?;
            let last = stored.record.current.clone();
            if last.phase == Phase::RolledBack {
                return Ok((last, false));
            }
            let current = self.kv.read_app(app, allow_warning || last.allow_warning).await?;
            let undone = undone(last, &current)?;
            Ok((self.write(Some(stored), undone, &current, None, &self.author).await?, true))
        })
        .await
    }

    /// Gives the version all traffic. A running rollout is aborted first, and the version of the
    /// last promotion is disabled. Returns whether any key changed.
    pub(crate) async fn go_back_to(
        &self,
        app: &str,
        version: &str,
        allow_warning: bool,
    ) -> Result<bool, Error> {
        retry(|| async {
            let last = self.read(app).await?.map(|stored| stored.record.current);
            let mut current = self.kv.read_app(app, allow_warning).await?;
            let edit = all_to(version, last.as_ref(), &current);
            edit.try_on(&current).objections().into_iter().next().map_or(Ok(()), Err)?;
            if let Some(running) = last.as_ref().filter(|last| !last.phase.is_over()) {
                if running.version == version {
                    return Err(Error::UnderWay(running.version.clone(), running.phase));
                }
                self.apply(app, Instruction::Abort).await?;
                current = self.kv.read_app(app, allow_warning).await?;
            }
            let edit = all_to(version, last.as_ref(), &current);
            let trial = edit.try_on(&current);
            if !trial.changes_nothing() {
                let entry = Entry::of(&trial, &self.author, format!("rollback to {version}"));
                self.kv.commit(app, entry, &trial.operations(history::OPERATIONS)).await?;
            }
            Ok(!trial.changes_nothing())
        })
        .await
    }
}

/// Returns the rollout as rolled back, if the earlier split can serve.
pub(super) fn undone(mut rollout: Rollout, current: &AppSnapshot) -> Result<Rollout, Error> {
    let (routes, version) = (current.now(), rollout.version.clone());
    let has_left = routes.version(&version).is_some_and(|it| it.rules.build_has_left);
    if rollout.ending == Some(Ending::Retagged) || has_left {
        return Err(Error::Retagged(version));
    }
    if rollout.baseline().next().is_none() {
        return Err(Error::CannotServe(version, "it was the app's first version".to_owned()));
    }
    // Weights that were written after the release are no part of the earlier split.
    for later in routes.versions().filter(|it| it.share.weight > 0) {
        rollout.before.entry(later.id.to_owned()).or_insert_with(|| "0".to_owned());
    }
    rollout.ending = None;
    let rollout = rollout.entering(Phase::RolledBack, CAUSE.to_owned(), None, clock::now());
    let after = edit(&rollout, &routes).try_on(current).after;
    let cause = match after.unserved().filter(|_| after.fallback_candidates().is_empty()) {
        None => return Ok(rollout),
        Some(unserved) => current
            .instances_error()
            .map_or(unserved.cause, |cause| format!("the instances cannot be read: {cause}")),
    };
    Err(Error::CannotServe(version, cause))
}

fn all_to(version: &str, last: Option<&Rollout>, current: &AppSnapshot) -> Edit {
    let routes = current.now();
    let others = || routes.versions().filter(|it| it.id != version);
    let weights =
        others().filter(|it| it.share.weight > 0).map(|it| (it.id, "0")).chain([(version, "100")]);
    let promoted = last.filter(|last| last.phase == Phase::Promoted).map(|last| &last.version);
    let rejected =
        others().filter(|it| promoted.is_some_and(|id| id == it.id) && !it.rules.build_has_left);
    Edit {
        weights: weights.map(|(id, weight)| (id.to_owned(), weight.to_owned())).collect(),
        disable: rejected.map(|it| it.id.to_owned()).collect(),
        default_to: others().any(|it| it.rules.default).then(|| version.to_owned()),
        ..Edit::default()
    }
}
