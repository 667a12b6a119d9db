//! serin's verdict beside a threshold rule, on the same simulated traffic.

use serin_tests::simulation::{
    BAD_AND_HIDDEN, BAD_CANARIES, Ending, GOOD_CANARIES, ROLLOUTS, Run, Scenario,
};

use crate::figures::{quantile, table};

type Rule = fn(Scenario, u64) -> Run;

pub(crate) fn run() -> String {
    let rules: [(_, Rule); 2] =
        [("serin", Scenario::run), ("Thresholds", Scenario::run_by_thresholds)];
    let scenarios = GOOD_CANARIES.into_iter().chain(BAD_CANARIES).chain([BAD_AND_HIDDEN]);
    let rows = scenarios.flat_map(|scenario| {
        rules.map(|(rule, run)| {
            let runs = Vec::from_iter((0..ROLLOUTS).map(|seed| run(scenario, seed)));
            let count = |ending| runs.iter().filter(|run| run.ending == ending).count().to_string();
            let median = |field: fn(&Run) -> f64| {
                format!("{:.0}", quantile(&Vec::from_iter(runs.iter().map(field)), 0.5))
            };
            let [rolled_back, undecided] = [Ending::RolledBack, Ending::Undecided].map(count);
            [
                scenario.name.to_owned(),
                rule.to_owned(),
                rolled_back,
                undecided,
                median(|run| run.seconds.into()),
                median(|run| run.failed as f64),
            ]
        })
    });
    table(
        [
            "Canary",
            "Rule",
            "Rolled back, of 1,000",
            "Undecided after 5 min",
            "Median seconds",
            "Median requests that the canary failed",
        ],
        rows,
    )
}
