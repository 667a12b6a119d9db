use std::time::Duration;

use serin_routemap::feed::Counts;

use super::*;

/// Returns a sample whose first `buckets` each have `requests` that took `millis`, of which
/// `errors` failed.
fn sample(buckets: usize, requests: u64, errors: u64, millis: u64) -> Sample {
    let (mut sample, mut counts) = (Sample::default(), Counts::default());
    (0..requests)
        .for_each(|number| counts.record(Duration::from_millis(millis), number < errors, 0));
    (0..buckets).for_each(|bucket| sample.record(bucket, &counts));
    sample
}

fn verdict(periods: &[(Sample, Sample)]) -> Verdict {
    let period = |(canary, baseline): &(Sample, Sample)| Period {
        canary: canary.clone(),
        baseline: baseline.clone(),
        borrowed: false,
    };
    judge(&Vec::from_iter(periods.iter().map(period)), &Tolerances::default())
}

#[test]
fn each_outcome_has_its_case() {
    let fine = || sample(32, 50, 0, 20);
    for (canary, expected) in [
        (fine(), Verdict::Healthy),
        (sample(20, 1, 1, 20), Verdict::Worse(Measure::Errors)),
        (sample(32, 5, 0, 40), Verdict::Worse(Measure::Latency)),
        (sample(32, 3, 0, 20), Verdict::TooLittleTraffic),
        (sample(3, 1000, 0, 20), Verdict::TooLittleTraffic),
        (Sample::default(), Verdict::TooLittleTraffic),
    ] {
        assert_eq!(verdict(&[(canary, fine())]), expected);
    }
    let mut some_users = fine();
    some_users.add(&sample(7, 50, 50, 20));
    assert_eq!(verdict(&[(some_users, fine())]), Verdict::InDoubt(Measure::Errors));
}

#[test]
fn one_heavy_user_who_always_fails_proves_nothing() {
    let mut canary = sample(32, 10, 0, 20);
    canary.add(&sample(1, 5000, 5000, 900));
    assert_eq!(verdict(&[(canary, sample(32, 90, 0, 20))]), Verdict::Healthy);
}

#[test]
fn heavy_users_who_fail_on_either_side_do_not_hide_a_bad_canary() {
    let (mut canary, mut baseline) = (sample(32, 100, 5, 20), sample(32, 100, 0, 20));
    canary.add(&sample(2, 2000, 500, 20));
    baseline.add(&sample(5, 2000, 1000, 20));
    assert_eq!(verdict(&[(canary, baseline)]), Verdict::Worse(Measure::Errors));
}

#[test]
fn an_outage_of_both_is_nobodys_fault_though_the_canary_had_more_of_its_traffic_then() {
    let calm = (sample(32, 10, 0, 20), sample(32, 90, 0, 20));
    let outage = (sample(32, 50, 40, 500), sample(32, 50, 40, 500));
    assert_eq!(verdict(&[calm, outage]), Verdict::Healthy);
}

#[test]
fn a_millisecond_is_no_failure_and_nor_is_a_lucky_small_baseline() {
    assert_eq!(verdict(&[(sample(32, 500, 0, 2), sample(32, 500, 0, 1))]), Verdict::Healthy);
    assert_eq!(
        verdict(&[(sample(32, 1000, 50, 20), sample(32, 1, 0, 20))]),
        Verdict::TooLittleTraffic
    );
}

#[test]
fn a_faint_sign_holds_a_step_only_while_requests_are_few_and_more_can_come() {
    let with = |requests, borrowed| {
        let mut canary = sample(32, requests, 0, 20);
        canary.add(&sample(4, requests / 2, requests / 2, 20));
        let period = Period { canary, baseline: sample(32, 90, 0, 20), borrowed };
        judge(&[period], &Tolerances::default())
    };
    assert_eq!(with(10, false), Verdict::InDoubt(Measure::Errors));
    assert_eq!([with(40, false), with(10, true)], [Verdict::Healthy; 2]);
}
