//! A node's services and checks, for display.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::state::State;
use crate::catalog::CheckStatus;

/// What a [`Registrar`](super::Registrar) keeps in the catalog.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NodeReport {
    /// The IDs of the services. One that was critical for too long is no longer among them.
    pub services: Vec<String>,
    /// The checks, sorted by ID.
    pub checks: Vec<CheckReport>,
    /// Each sentence says why the catalog may differ from this.
    pub problems: Vec<String>,
}

/// One check, and its last result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CheckReport {
    /// The check's ID.
    pub id: String,
    /// The ID of its service, or `None` for a check of the whole node.
    pub service: Option<String>,
    /// Its status, which a single result may be too little to change.
    pub status: CheckStatus,
    /// The output of the result that last set the status.
    pub output: String,
    /// The seconds since it last ended, or `None` until it has.
    pub seconds_ago: Option<f64>,
}

impl State {
    pub(super) fn report(&self, now: Instant) -> NodeReport {
        let checks = self.checks.iter().map(|(id, check)| CheckReport {
            id: id.clone(),
            service: Some(check.service_id().to_owned()).filter(|id| !id.is_empty()),
            status: check.status,
            output: check.output.clone(),
            seconds_ago: check.last_run.map(|at| now.duration_since(at).as_secs_f64()),
        });
        let problems =
            self.failures.iter().map(|(subject, cause)| format!("cannot write {subject}: {cause}"));
        NodeReport {
            services: self.services.keys().cloned().collect(),
            checks: checks.collect(),
            problems: problems.collect(),
        }
    }
}
