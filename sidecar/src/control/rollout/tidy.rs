//! Keeps old versions from piling up in an app's keys.

use std::cmp::Reverse;

use serin_routing::edit::{AppSnapshot, Edit};
use serin_routing::rules::{Fallback, VersionKey};

use super::draft::Plan;
use super::error::Error;
use super::record::Rollout;
use super::store::RolloutStore;
use crate::control::history::{self, Entry};

/// The keys of this many versions fit in one transaction.
const VERSIONS_AT_ONCE: usize = 8;

/// Up to this many weights of `0%` are rewritten together with a rollout's first step.
const FEW_PERCENTAGES: usize = 16;

impl RolloutStore {
    /// Removes the keys of unused versions after a release, beyond those that it is to keep.
    pub(super) async fn tidy(&self, rollout: &Rollout, keep: usize) -> Result<(), Error> {
        let current = self.kv.read_app(&rollout.app, rollout.allow_warning).await?;
        for batch in unused(&current, rollout, keep).chunks(VERSIONS_AT_ONCE) {
            let current = self.kv.read_app(&rollout.app, rollout.allow_warning).await?;
            let mut remove = unused(&current, rollout, 0);
            remove.retain(|id| batch.contains(id));
            let edit = Edit { remove, ..Edit::default() };
            let trial = edit.try_on(&current);
            let entry = Entry::of(&trial, &rollout.author, "removed unused versions".to_owned());
            self.kv.commit(&rollout.app, entry, &trial.operations(history::OPERATIONS)).await?;
        }
        Ok(())
    }

    /// Rewrites each weight of `0%` as `0`, if there are many. That changes no route.
    pub(super) async fn without_zero_percentages(
        &self,
        app: &str,
        plan: &Plan,
        mut current: AppSnapshot,
    ) -> Result<AppSnapshot, Error> {
        loop {
            let routes = current.now();
            let ids =
                routes.backends.keys().filter(|id| current.written_weight(id, 0.0).contains('%'));
            let keys = ids.map(|id| (VersionKey::Weight.of(id), "0".to_owned()));
            let edit = Edit { keys: keys.take(2 * FEW_PERCENTAGES).collect(), ..Edit::default() };
            if edit.keys.len() <= FEW_PERCENTAGES {
                return Ok(current);
            }
            self.kv.client.transact(&edit.try_on(&current).operations(0)).await?;
            current = self.read_app_for(app, plan).await?;
        }
    }
}

/// Returns the versions with no traffic, groups, `match`, `mirror` or instances, except the `keep` latest.
pub(super) fn unused(current: &AppSnapshot, rollout: &Rollout, keep: usize) -> Vec<String> {
    let routes = current.now();
    let is_fallback = |id: &str| matches!(&routes.rules.fallback, Some(Fallback::Versions(ids)) if ids.iter().any(|it| it == id));
    let mut unused = Vec::from_iter(routes.versions().filter(|it| {
        current.instances_error().is_none()
            && it.share.weight == 0
            && !it.rules.claims_requests()
            && it.backends.instances().next().is_none()
    }));
    unused.sort_by_cached_key(|version| Reverse(current.index_of(version.id)));
    let old = unused.into_iter().skip(keep).map(|version| version.id.to_owned());
    // An undo needs the versions that this release replaced.
    old.filter(|id| !is_fallback(id) && !rollout.baseline().any(|it| it == id)).collect()
}
