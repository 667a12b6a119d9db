//! The figures of both sides in one step, for people.

use std::fmt;

use serde::{Deserialize, Serialize};
use serin_routing::text::percent;
use serin_verdict::{Figures, Step};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Evidence {
    pub(crate) canary: Figures,
    pub(crate) baseline: Figures,
}

impl Evidence {
    pub(crate) fn of(step: &Step) -> Self {
        Self { canary: step.canary.figures(), baseline: step.baseline.figures() }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |it: &Figures| {
            let part = |count: u64| percent(count as f64 / it.requests.max(1) as f64);
            let others = [(it.unanswered, "unanswered"), (it.client_errors, "4xx")].into_iter();
            let others = others
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!(", {} {what}", part(count)));
            let others: String = others.collect();
            format!(
                "{} of {} failed{others}, {:.1} ms",
                part(it.failures),
                it.requests,
                it.latency_millis
            )
        };
        write!(f, "canary {}; baseline {}", side(&self.canary), side(&self.baseline))
    }
}
