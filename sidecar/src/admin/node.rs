//! The services and checks of a member's own node, for the status and the metrics.

use std::sync::{Mutex, OnceLock};

use serin_consul::{CheckStatus, NodeReport, Registrar};

use super::exposition::Exposition;
use crate::util::lock;

#[derive(Default)]
pub(crate) struct Node {
    /// This is set once the node has anything to register or to remove.
    pub(crate) registrar: OnceLock<Registrar>,
    /// The last SIGHUP could not read the agent's files, for this cause.
    pub(crate) reload_failure: Mutex<Option<String>>,
}

impl Node {
    /// Returns `None` if there is nothing to tell.
    pub(super) fn report(&self) -> Option<NodeReport> {
        let mut report = self.registrar.get().map(Registrar::report).unwrap_or_default();
        report.problems.extend(lock(&self.reload_failure).clone());
        Some(report).filter(|it| it.services.len() + it.checks.len() + it.problems.len() > 0)
    }
}

pub(super) fn write_metrics(out: &mut Exposition, report: &NodeReport) {
    out.gauge("node_services", "The services that this member registers.")
        .is(report.services.len());
    out.gauge("node_problems", "What keeps the catalog from having them as they are.")
        .is(report.problems.len());
    let mut statuses = out.gauge("check_status", "1 for the status that each check has, else 0.");
    for check in &report.checks {
        let service = check.service.as_deref().unwrap_or_default();
        for status in CheckStatus::ALL {
            let labels = [("check", &*check.id), ("service", service), ("status", status.word())];
            statuses.sample(&labels, u8::from(check.status == status));
        }
    }
    let mut ages = out.gauge("check_age_seconds", "The time since each check last ended.");
    for check in &report.checks {
        check.seconds_ago.inspect(|age| ages.sample(&[("check", &check.id)], age));
    }
}
