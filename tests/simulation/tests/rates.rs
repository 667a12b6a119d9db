//! The rates of error that the manual promises.

use serin_simulation::{Ending, SEEDS, Scenario};

/// Returns the scenarios that end otherwise than `expected` in over 1 % of the rollouts.
fn misjudged(scenarios: Vec<Scenario>, expected: Ending) -> Vec<String> {
    let wrong = |scenario: Scenario| {
        let wrong = SEEDS.filter(|seed| scenario.run(*seed).ending != expected).count();
        (wrong * 100 > SEEDS.count()).then(|| format!("{scenario}: {wrong}"))
    };
    assert!(scenarios.len() > 8);
    scenarios.into_iter().filter_map(wrong).collect()
}

#[test]
fn a_good_canary_is_promoted_whatever_the_traffic() {
    assert_eq!(misjudged(Scenario::good(), Ending::Promoted), [""; 0]);
}

#[test]
fn each_kind_of_bad_canary_is_caught_even_among_bursts_and_heavy_users() {
    assert_eq!(misjudged(Scenario::bad(), Ending::RolledBack), [""; 0]);
}
