//! Finds the trouble that the routes alone do not show.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::status::{AppStatus, Of, VersionStatus};
use crate::control::rollout::{Phase, Summary};

/// A version is failing if one request in this many gets an error, as in `SerinVersionErrors`.
const FAILING_ONE_IN: u64 = 20;

/// Fewer errors count only if the version has answered nothing else.
const FEWEST_ERRORS: u64 = 3;

const ROLLBACK_SHOWN_FOR: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub(crate) struct Failing {
    pub(crate) version: String,
    pub(crate) requests: u64,
    pub(crate) errors: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Rollback {
    pub(crate) version: String,
    pub(crate) cause: String,
    #[serde(with = "serin_routing::rfc3339")]
    pub(crate) since: SystemTime,
}

pub(super) fn failing(apps: &BTreeMap<Arc<str>, AppStatus>) -> Vec<Of<Failing>> {
    let all = apps.iter().flat_map(|(name, app)| app.versions.iter().map(move |it| (name, it)));
    let failing = all.filter(|(_, (_, it))| is_failing(it.requests, it.errors));
    failing
        .map(|(app, (id, &VersionStatus { requests, errors, .. }))| Of {
            app: app.clone(),
            it: Failing { version: id.clone(), requests, errors },
        })
        .collect()
}

fn is_failing(requests: u64, errors: u64) -> bool {
    errors >= requests.clamp(1, FEWEST_ERRORS) && errors.saturating_mul(FAILING_ONE_IN) >= requests
}

/// Each app's latest rollout must come before its earlier ones.
pub(super) fn rollbacks(rollouts: &[Summary], now: SystemTime) -> Vec<Of<Rollback>> {
    let mut seen = BTreeSet::new();
    let latest = rollouts.iter().filter(|rollout| seen.insert(&rollout.app));
    let recent = latest.filter(|it| it.phase == Phase::RolledBack).filter_map(|rollout| {
        let event = rollout.events.last().filter(|event| now < event.at + ROLLBACK_SHOWN_FOR)?;
        let (version, cause) = (rollout.version.clone(), event.cause.clone());
        Some(Of {
            app: rollout.app.as_str().into(),
            it: Rollback { version, cause, since: event.at },
        })
    });
    recent.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_error_is_no_failure_and_a_quiet_app_can_fail() {
        let cases = [(0, 0), (10, 1), (1000, 49), (1, 1), (10, 3), (1000, 50)];
        let found = cases.map(|(requests, errors)| is_failing(requests, errors));
        assert_eq!(found, [false, false, false, true, true, true]);
    }
}
