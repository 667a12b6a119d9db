//! serin's verdict beside a threshold rule, on the same simulated traffic.

use serin_simulation::{Ending, Run, SEEDS, Scenario};

use crate::figures::{quantile, table};

pub(crate) fn run() -> String {
    let rows = Scenario::good().into_iter().chain(Scenario::bad()).map(|scenario| {
        let [ours, thresholds] = [Scenario::run, Scenario::run_by_thresholds]
            .map(|rule| Vec::from_iter(SEEDS.map(|seed| rule(scenario, seed))));
        let count = |runs: &[Run], ending| {
            runs.iter().filter(|run| run.ending == ending).count().to_string()
        };
        let median = |field: fn(&Run) -> f64| {
            format!("{:.0}", quantile(&Vec::from_iter(ours.iter().map(field)), 0.5))
        };
        [
            scenario.to_string(),
            count(&ours, Ending::RolledBack),
            count(&ours, Ending::Undecided),
            median(|run| run.seconds.into()),
            median(|run| run.requests as f64),
            count(&thresholds, Ending::RolledBack),
        ]
    });
    table(
        [
            "Canary",
            "Rolled back, of 1,000",
            "Undecided after 5 min",
            "Median seconds",
            "Median requests that the canary got",
            "Rolled back by thresholds",
        ],
        rows,
    )
}
