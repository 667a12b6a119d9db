//! The verdict on simulated traffic.

use serin_tests::simulation::{
    BAD_AND_HIDDEN, BAD_CANARIES, Ending, GOOD_CANARIES, ROLLOUTS, Scenario,
};

fn rolled_back(scenario: Scenario) -> u64 {
    let endings = Vec::from_iter((0..ROLLOUTS).map(|seed| scenario.run(seed).ending));
    let count = |wanted| endings.iter().filter(|ending| **ending == wanted).count() as u64;
    assert!(
        count(Ending::Undecided) <= ROLLOUTS / 100,
        "{}: {} undecided",
        scenario.name,
        count(Ending::Undecided)
    );
    count(Ending::RolledBack)
}

#[test]
fn in_simulation_a_good_canary_passes_and_a_bad_one_is_caught() {
    for scenario in GOOD_CANARIES {
        let count = rolled_back(scenario);
        assert!(count <= ROLLOUTS / 100, "{}: {count} rolled back", scenario.name);
    }
    for scenario in BAD_CANARIES {
        let count = rolled_back(scenario);
        assert!(count >= ROLLOUTS * 99 / 100, "{}: only {count} rolled back", scenario.name);
    }
}

#[test]
fn in_simulation_heavy_users_seldom_hide_a_bad_canary() {
    let count = rolled_back(BAD_AND_HIDDEN);
    assert!(count >= ROLLOUTS * 95 / 100, "only {count} rolled back");
}
