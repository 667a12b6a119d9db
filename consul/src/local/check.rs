//! One check's schedule, and the status that follows from its results. The caller supplies the time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::CheckDefinition;
use crate::catalog::{CheckRecord, CheckStatus};

/// The result of running a check once.
pub(super) struct Outcome {
    pub(super) status: CheckStatus,
    pub(super) output: String,
}

pub(super) struct Check {
    pub(super) definition: Arc<CheckDefinition>,
    pub(super) status: CheckStatus,
    pub(super) output: String,
    /// Whether the catalog is believed to have this status.
    pub(super) is_written: bool,
    /// This is `None` while the check runs, and for one that the program itself reports.
    pub(super) runs_at: Option<Instant>,
    pub(super) last_run: Option<Instant>,
    /// The output has changed, and is to be written at this time.
    pub(super) output_due: Option<Instant>,
    critical_since: Option<Instant>,
    successes: u32,
    failures: u32,
}

impl Check {
    /// The first run comes at a random time within the interval, so that checks spread out.
    pub(super) fn new(definition: Arc<CheckDefinition>, now: Instant, rng: &mut Rng) -> Self {
        Self {
            status: definition.first_status,
            output: String::new(),
            is_written: false,
            runs_at: definition
                .probe
                .as_ref()
                .map(|_| now + definition.interval.mul_f64(rng.f64())),
            last_run: None,
            output_due: None,
            critical_since: None,
            // As in Consul, the first result counts at once.
            successes: definition.success_before_passing,
            failures: definition.failures_before_critical,
            definition,
        }
    }

    /// Takes a result. `output_delay` is how long a change of the output alone may wait.
    pub(super) fn conclude(&mut self, outcome: Outcome, now: Instant, output_delay: Duration) {
        let definition = self.definition.clone();
        self.runs_at = definition.probe.as_ref().map(|_| now + definition.interval);
        self.last_run = Some(now);
        let Some(status) = self.count(outcome.status) else { return };
        let output = if definition.discards_output { String::new() } else { outcome.output };
        self.critical_since =
            self.critical_since.or(Some(now)).filter(|_| status == CheckStatus::Critical);
        if status != self.status {
            self.is_written = false;
        } else if output != self.output {
            self.output_due.get_or_insert(now + output_delay);
        }
        (self.status, self.output) = (status, output);
    }

    /// Returns the new status, or `None` while too few results in a row agree.
    fn count(&mut self, result: CheckStatus) -> Option<CheckStatus> {
        let definition = &self.definition;
        if result != CheckStatus::Critical {
            (self.successes, self.failures) = (self.successes.saturating_add(1), 0);
            return (self.successes >= definition.success_before_passing).then_some(result);
        }
        (self.successes, self.failures) = (0, self.failures.saturating_add(1));
        let warns = self.failures >= definition.failures_before_warning;
        let is_critical = self.failures >= definition.failures_before_critical;
        is_critical.then_some(CheckStatus::Critical).or(warns.then_some(CheckStatus::Warning))
    }

    /// Returns when the check's service is to be deregistered, if it stays critical.
    pub(super) fn deregisters_at(&self) -> Option<Instant> {
        let after = self.definition.deregister_after.filter(|_| !self.service_id().is_empty());
        Some(self.critical_since? + after?)
    }

    pub(super) fn service_id(&self) -> &str {
        &self.definition.record.service_id
    }

    /// Returns the record to write, and takes it to be written.
    pub(super) fn write(&mut self) -> CheckRecord {
        (self.is_written, self.output_due) = (true, None);
        let (status, output) = (self.status.word().to_owned(), self.output.clone());
        CheckRecord { status, output, ..self.definition.record.clone() }
    }

    pub(super) fn is_listed_as(&self, listed: &CheckRecord) -> bool {
        let own = &self.definition.record;
        (&own.name, &own.notes, &own.service_id)
            == (&listed.name, &listed.notes, &listed.service_id)
            && listed.status == self.status.word()
            && (listed.output == self.output || self.output_due.is_some())
    }
}
