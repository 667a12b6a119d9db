//! The keys that each phase of a rollout writes.

use serin_routing::edit::{AppSnapshot, Edit, Objection};
use serin_routing::routes::AppRoutes;
use serin_routing::rules::{AppKey, Build, Fallback, VersionKey};

use super::error::Error;
use super::record::{Ending, Phase, Rollout};

/// Checks the rollout's edit for objections. Only the canary has to be up.
pub(super) fn check(rollout: &Rollout, current: &AppSnapshot) -> Result<(), Error> {
    // A first step that is waiting is checked as if it had begun.
    let edit = edit(&Rollout { is_pending: false, ..rollout.clone() }, &current.now());
    let matters = |it: &Objection| !matches!(it, Objection::NotUp(id, _) if *id != rollout.version);
    edit.try_on(current).objections().into_iter().find(matters).map_or(Ok(()), |it| Err(it.into()))
}

/// Returns the edit that the rollout's phase needs. A pause changes no keys, and a deleted version
/// is not recreated, except for the canary of a rollout that goes forward.
pub(super) fn edit(rollout: &Rollout, app: &AppRoutes) -> Edit {
    if rollout.phase == Phase::Paused {
        return Edit::default();
    }
    let (canary, has_gone_back) = (&rollout.version, rollout.has_gone_back());
    let stays = |id: &String| app.version(id).is_some() || (id == canary && !has_gone_back);
    let mut edit = Edit { weights: rollout.weights(), ..Edit::default() };
    edit.weights.retain(|(id, _)| stays(id));
    let is_rejected = rollout.phase == Phase::RolledBack
        && !matches!(rollout.ending, Some(Ending::Undecided | Ending::Cancelled));
    edit.disable.extend(Some(canary.clone()).filter(|id| is_rejected && stays(id)));

    // The group `default` would void the weights, so it is away while the rollout runs.
    if let Some(holder) = rollout
        .release
        .as_ref()
        .and_then(|it| it.default_holder.as_ref())
        .filter(|_| !rollout.is_pending)
    {
        let winner = if has_gone_back { holder } else { canary };
        edit.default_to = Some(winner.clone()).filter(|id| rollout.phase.is_over() && stays(id));
        edit.drop_default = true;
    }

    let replaced = Vec::from_iter(rollout.baseline().cloned());
    if let Some(build) = rollout.build.as_ref().filter(|_| !replaced.is_empty()) {
        let value =
            Build::new(build.registered_until, replaced.clone(), rollout.marker()).to_string();
        if !has_gone_back {
            edit.keys.push((VersionKey::WeightFor.of(canary), value));
        } else if !edit.disable.is_empty() {
            edit.keys.push((VersionKey::DisabledFor.of(canary), value));
        }
    }

    let was_promoted = rollout.events.iter().any(|event| event.phase == Phase::Promoted);
    let fallback = match rollout.phase {
        _ if app.rules.fallback == Some(Fallback::Any) || replaced.is_empty() => None,
        Phase::Promoted if !has_gone_back => Some(Fallback::Versions(replaced).to_string()),
        Phase::RolledBack if was_promoted => Some(rollout.fallback_before.clone()),
        _ => None,
    };
    edit.keys.extend(fallback.map(|value| (AppKey::Fallback.name().to_owned(), value)));
    edit
}
