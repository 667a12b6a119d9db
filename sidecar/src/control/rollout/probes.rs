//! Asks a rollout's Prometheus and its gate in the background, so that neither delays a verdict.

use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use hyper::StatusCode;
use serde_json::json;
use tokio::task::JoinHandle;

use super::prometheus::{self, CheckOutcome};
use super::record::Rollout;
use crate::net::Endpoint;

const CHECK_EVERY: Duration = Duration::from_secs(5);

/// The interval while a step is waiting for nothing but the answer.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum GateAnswer {
    Open,
    Refused,
    /// The gate has neither allowed nor refused the step, for this reason.
    Undecided(String),
}

/// The latest answers in this round, each with the time at which it was asked for.
#[derive(Clone, Default)]
pub(super) struct Answers {
    pub(super) checks: Option<(SystemTime, CheckOutcome)>,
    pub(super) gate: Option<(SystemTime, GateAnswer)>,
}

/// Which answer a step is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Awaited {
    Checks,
    Gate,
}

#[derive(Default)]
pub(super) struct Probes {
    marker: String,
    answers: Answers,
    checking: Option<JoinHandle<(SystemTime, CheckOutcome)>>,
    asking_gate: Option<JoinHandle<(SystemTime, GateAnswer)>>,
}

impl Probes {
    /// Starts the requests that are due, and returns the answers so far.
    pub(super) fn poll(
        &mut self,
        rollout: &Rollout,
        awaited: Option<Awaited>,
        now: SystemTime,
    ) -> Answers {
        if self.marker != rollout.marker() {
            *self = Self { marker: rollout.marker(), ..Self::default() };
        }
        let Rollout { app, version, conditions, .. } = rollout;
        if let Some(url) = conditions.prometheus.as_ref().filter(|_| !rollout.is_pending) {
            let every = if awaited == Some(Awaited::Checks) { RETRY } else { CHECK_EVERY };
            let checks =
                conditions.checks.iter().map(|check| prometheus::fill_in(check, app, version));
            ask(&mut self.checking, &mut self.answers.checks, every, now, || {
                prometheus::run(url.clone(), checks.collect())
            });
        }
        if let Some(url) = conditions.gate.as_ref().filter(|_| awaited == Some(Awaited::Gate)) {
            let percent = rollout.steps.percent(rollout.next_step());
            let body =
                json!({"id": rollout.id, "app": app, "version": version, "percent": percent});
            ask(&mut self.asking_gate, &mut self.answers.gate, RETRY, now, || {
                ask_gate(url.clone(), body.to_string())
            });
        }
        self.answers.clone()
    }
}

/// Takes the task's answer if it has one, and starts another task when one is due.
fn ask<F: Future<Output: Send> + Send + 'static>(
    task: &mut Option<JoinHandle<(SystemTime, F::Output)>>,
    answer: &mut Option<(SystemTime, F::Output)>,
    every: Duration,
    now: SystemTime,
    request: impl FnOnce() -> F,
) {
    if let Some(finished) = task.take_if(|task| task.is_finished()) {
        *answer = finished.now_or_never().and_then(Result::ok);
    } else if task.is_none() && answer.as_ref().is_none_or(|(asked, _)| *asked + every <= now) {
        *task = Some(tokio::spawn(request().map(move |answer| (now, answer))));
    }
}

async fn ask_gate(url: String, body: String) -> GateAnswer {
    let status = async {
        anyhow::Ok(
            Endpoint::new("the gate", &url)?.post("application/json", body.into()).await?.status(),
        )
    };
    match status.await {
        Ok(status) if status.is_success() => GateAnswer::Open,
        Ok(StatusCode::CONFLICT) => GateAnswer::Refused,
        Ok(status) => GateAnswer::Undecided(format!("it answered {status}")),
        Err(error) => GateAnswer::Undecided(format!("{error:#}")),
    }
}
