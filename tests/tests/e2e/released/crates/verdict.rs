//! `serin-verdict`, as released.

use std::fmt::Debug;
use std::time::Duration;

use serin_routemap::USER_BUCKETS;
use serin_routemap::feed::Counts;
use serin_verdict::{Figures, Measure, Period, Sample, Tolerances, Verdict, judge};

implements!(Period, Sample, Figures, Tolerances => Clone + Default + Send + Sync);
implements!(Measure, Verdict => Copy + Debug + Eq);
implements!(Figures, Tolerances => Copy + Debug);
implements!(Figures, Sample => PartialEq);

fn sample(fails: bool) -> Sample {
    let (mut counts, mut sample) = (Counts::default(), Sample::default());
    (0..50).for_each(|_| counts.record(Duration::from_millis(10), fails, 0));
    (0..USER_BUCKETS).for_each(|bucket| sample.record(bucket, &counts));
    sample
}

fn describe(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Worse(Measure::Errors) => "fails more",
        Verdict::Worse(Measure::Latency) => "slower",
        Verdict::Worse(_) => "worse",
        Verdict::InDoubt(_) => "in doubt",
        Verdict::TooLittleTraffic => "too little traffic",
        Verdict::Healthy => "healthy",
    }
}

#[test]
fn a_canary_is_judged() {
    let mut tolerances = Tolerances::default();
    (tolerances.errors, tolerances.latency, tolerances.min_requests) = (0.01_f64, 0.5_f64, 10_u64);
    let tolerances: Tolerances =
        serde_json::from_value(serde_json::to_value(tolerances).unwrap()).unwrap();
    for (fails, expected) in [(false, "healthy"), (true, "fails more")] {
        let period = Period { canary: sample(fails), baseline: sample(false), borrowed: false };
        let period: Period = serde_json::from_value(serde_json::to_value(period).unwrap()).unwrap();
        assert_eq!(describe(judge(&[period], &tolerances)), expected);
    }

    let mut both = sample(true);
    both.add(&sample(false));
    let Figures { requests, failures, latency_millis, .. } = both.figures();
    assert_eq!((requests, failures), (3200_u64, 1600_u64));
    assert!(latency_millis > 0.0_f64);
}
