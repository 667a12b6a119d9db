use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serin_consul::KvEntry;
use serin_routemap::feed::Counts;
use serin_routing::edit::AppSnapshot;
use serin_routing::rules::{AppKey, BadSteps, RolloutSettings, Steps};
use serin_verdict::Sample;

use super::counts_reporter::StepCounts;
use super::planner::{NextAction, Observation, StepPlanner};
use super::record::{FORMAT, Record};
use super::*;
use crate::control::fleet::Report;
use crate::control::history::Author;
use crate::pipeline::tests::instance;

/// Returns the app `web` with these keys, one instance of `v1` and one of `v2`.
fn current(pairs: &[(&str, &str)]) -> AppSnapshot {
    let entry = |(modify_index, (key, value)): (u64, &(&str, &str))| KvEntry {
        key: format!("apps/web/{key}"),
        value: value.as_bytes().into(),
        modify_index,
    };
    let mut current = AppSnapshot::new("apps/", "web", (1..).zip(pairs).map(entry).collect());
    let instances =
        vec![instance("a", "v1", "one.example").into(), instance("b", "v2", "::1").into()];
    current.instances.push(("web".into(), instances));
    current
}

fn plan(version: &str, steps: &str) -> Plan {
    let (steps, step_time) = (steps.parse().ok(), Some(Duration::from_secs(5)));
    let settings = RolloutSettings { steps, step_time, ..RolloutSettings::default() };
    Plan { version: version.into(), settings, ..Plan::default() }
}

fn draft(app: &str, plan: Plan, current: &AppSnapshot) -> Result<Rollout, Error> {
    draft::draft(app, &plan, &Author::default(), current, SystemTime::UNIX_EPOCH)
}

/// A rollout from `v1` to `v2`, with a simulated fleet.
struct Run {
    rollout: Rollout,
    planner: StepPlanner,
    seconds: u64,
    /// The heartbeat of each sidecar that has a report, by id. An id is a name and a number.
    beats: BTreeMap<&'static str, u64>,
    silent: Vec<&'static str>,
    /// The requests to each version and the canary's errors, in each bucket of each sidecar.
    counts: (u64, u64),
    down: &'static [&'static str],
}

impl Run {
    fn new() -> Self {
        let web = current(&[("versions/v1/weight", "1"), ("versions/v2/weight", "0")]);
        let rollout = draft("web", plan("v2", "10,100"), &web).unwrap();
        let beats = [("a1", 0), ("b1", 0)].into();
        Self {
            rollout,
            planner: StepPlanner::default(),
            seconds: 0,
            beats,
            silent: Vec::new(),
            counts: (10, 0),
            down: &[],
        }
    }

    /// Runs for `seconds`, or until the rollout ends or pauses, and returns what it last waited
    /// for.
    fn pass(&mut self, seconds: u64) -> String {
        let mut waiting_for = String::new();
        for _ in 0..seconds {
            if self.rollout.phase != Phase::Running {
                break;
            }
            match self.poll() {
                NextAction::Wait(progress) => waiting_for = progress.waiting_for,
                NextAction::Write(next) => self.rollout = *next,
            }
        }
        waiting_for
    }

    fn poll(&mut self) -> NextAction {
        self.seconds += 1;
        self.beats
            .iter_mut()
            .filter(|(id, _)| !self.silent.contains(id))
            .for_each(|(_, beat)| *beat += 1);
        let mut keys = Vec::from_iter(
            self.rollout
                .weights()
                .into_iter()
                .map(|(id, it)| (format!("versions/{id}/weight"), it)),
        );
        keys.push((AppKey::Rollout.name().into(), self.rollout.marker()));
        keys.extend(self.down.iter().map(|id| (format!("versions/{id}/minHealthy"), "2".into())));
        let web = current(&Vec::from_iter(keys.iter().map(|(key, value)| (&**key, &**value))));

        let sample = |errors| {
            let mut sample = Sample::default();
            (0..32).for_each(|bucket| {
                sample.record(
                    bucket,
                    &Counts { requests: self.counts.0, errors, ..Counts::default() },
                )
            });
            sample
        };
        let versions =
            BTreeMap::from([("v1".into(), sample(0)), ("v2".into(), sample(self.counts.1))]);
        let counts = |beat| StepCounts {
            diverted: BTreeMap::new(),
            format: FORMAT,
            marker: self.rollout.marker(),
            beat,
            interval_millis: 0,
            versions: versions.clone(),
            outcomes: BTreeMap::new(),
            is_complete: true,
        };
        let observed = Observation {
            app: &web.now(),
            index: 1,
            answers: Default::default(),
            instances_error: None,
            interval: Duration::from_secs(1),
            vanished: Vec::new(),
            reports: self
                .beats
                .keys()
                .map(|id| (id.to_string(), Report::sample(&id[..1], 1)))
                .collect(),
            step_counts: self
                .beats
                .iter()
                .map(|(id, beat)| (id.to_string(), counts(*beat)))
                .collect(),
        };
        self.planner.next_action(
            &self.rollout,
            &observed,
            SystemTime::UNIX_EPOCH + Duration::from_secs(self.seconds),
        )
    }

    fn place(&self) -> (Phase, f64) {
        (self.rollout.phase, self.rollout.percent())
    }
}

#[test]
fn each_step_gets_its_whole_time_from_whoever_controls_it() {
    let mut run = Run::new();
    run.pass(6);
    run.planner = StepPlanner::default();
    run.pass(6);
    assert_eq!(run.place(), (Phase::Running, 10.0));
    run.pass(1);
    assert_eq!(run.place(), (Phase::Running, 100.0));
    run.pass(7);
    assert_eq!((run.place(), run.rollout.periods.len()), ((Phase::Promoted, 100.0), 0));
}

#[test]
fn too_little_traffic_and_no_reports_never_promote() {
    let mut run = Run { counts: (1, 0), ..Run::new() };
    assert!(run.pass(100).contains("enough traffic"));
    let mut run = Run { beats: BTreeMap::new(), ..Run::new() };
    assert!(run.pass(100).contains("any sidecar"));
}

#[test]
fn a_killed_sidecar_is_missed_until_it_returns_and_one_that_stops_is_not() {
    let mut run = Run::new();
    run.pass(2);
    run.silent.push("b1");
    run.pass(10);
    run.beats.remove("b1");
    run.planner = StepPlanner::default();
    assert!(run.pass(100).contains("missing reports of b"));
    assert_eq!(run.place(), (Phase::Running, 10.0));

    run.beats.insert("b2", 0);
    run.pass(10);
    assert_eq!(run.place(), (Phase::Running, 100.0));
    run.beats.remove("a1");
    run.pass(10);
    assert_eq!(run.place().0, Phase::Promoted);
}

#[test]
fn a_failing_canary_goes_back_unless_there_is_nothing_to_go_back_to() {
    for (counts, down, phase) in [
        ((10, 10), &[][..], Phase::RolledBack),
        ((10, 0), &["v2"], Phase::RolledBack),
        ((10, 10), &["v1"], Phase::Paused),
        ((10, 0), &["v1", "v2"], Phase::Running),
    ] {
        let mut run = Run { counts, down, ..Run::new() };
        run.pass(100);
        assert_eq!(run.rollout.phase, phase, "{counts:?} {down:?}");
    }
}

#[test]
fn the_others_keep_their_ratios_and_no_user_leaves_the_canary() {
    let web = current(&[
        ("versions/v1/weight", "60%"),
        ("versions/v2/weight", "20%"),
        ("versions/v3/weight", "20%"),
        ("versions/v4/weight", "0%"),
    ]);
    let rollout = draft("web", plan("v2", "5,50,100"), &web).unwrap();
    let weights =
        Vec::from_iter(rollout.weights().into_iter().map(|(id, weight)| format!("{id}={weight}")));
    assert_eq!(weights, ["v1=50", "v3=16.666666667", "v4=0", "v2=50"]);
    assert_eq!(rollout.before["v1"], "60%");

    let web = current(&[
        ("versions/v1/weight", "1"),
        ("versions/v2/groups", "x"),
        ("scaleMode", "exponential"),
    ]);
    assert_eq!(draft("web", plan("v2", ""), &web).unwrap().steps.all()[..3], [1.0, 2.0, 4.0]);
}

#[test]
fn steps_must_rise_to_100() {
    assert_eq!(" 0.5%, 100 ,".parse::<Steps>().unwrap().all(), [0.5, 100.0]);
    for (text, error) in [
        ("5,5,100", BadSteps::NotRising),
        ("1,5", BadSteps::Unfinished),
        ("100", BadSteps::NoBaseline),
        ("nan,100", BadSteps::NotAShare("NaN".into())),
    ] {
        assert_eq!(text.parse::<Steps>(), Err(error));
    }
}

/// The file is a record as format 1 was first written. Every later release must read it.
#[test]
fn format_1_opens_whole() {
    let text = include_str!("format-1.json");
    let record: Record = serde_json::from_str(text).unwrap();
    assert_eq!(
        (record.current.percent(), record.current.periods[0].canary.figures().requests),
        (50.0, 160)
    );
    assert_eq!(
        serde_json::to_value(record).unwrap(),
        serde_json::from_str::<serde_json::Value>(text).unwrap()
    );
}
