//! Fallbacks, builds under a canary tag, and overrides.

use std::collections::BTreeSet;

use super::run::Run;
use super::*;
use crate::rules::Build;

/// An instance's node, its meta `version` or else with `#` its tag, its create index and its health.
type Listed<'a> = (&'a str, &'a str, u64, Health);

const UP: Health = Health::Passing;

/// Each key has its path below `web/`, its value and its index.
fn web(keys: &[(&str, &str, u64)]) -> Run {
    let mut run = Run::with(Options::default());
    run.keys(keys);
    run
}

impl Run {
    fn keys(&mut self, keys: &[(&str, &str, u64)]) {
        let entry = |&(key, value, modify_index): &(&str, &str, u64)| KvEntry {
            key: format!("web/{key}"),
            value: value.into(),
            modify_index,
        };
        self.step(Input::Keys(keys.iter().map(entry).collect()));
    }

    fn register(&mut self, instances: &[Listed]) -> String {
        let registered = |&(node, name, create_index, health): &Listed| {
            let mut instance =
                Instance { health, ..instance(node, "web", &format!("10.0.0.{create_index}")) };
            match name.strip_prefix('#') {
                Some(tag) => instance.tags.push(tag.into()),
                None => _ = instance.meta.insert("version".into(), name.into()),
            }
            Registered { instance: instance.into(), create_index }
        };
        self.step(Input::Registered("web".into(), instances.iter().map(registered).collect()));
        self.with_traffic()
    }

    /// Returns the nodes that get the requests which no group claims.
    fn with_traffic(&self) -> String {
        let used = self.routes.apps["web"].versions().filter(|version| version.part > 0.0);
        used.flat_map(|it| &it.backends.serving).map(|it| &*it.instance.node).collect()
    }

    fn set_override(&mut self, weights: &[(&str, f64)], disable: &[&str]) -> String {
        let change = Override {
            weights: weights.iter().map(|(id, weight)| (id.to_string(), *weight)).collect(),
            disable: BTreeSet::from_iter(disable.iter().map(|id| id.to_string())),
            since: self.compiler.now,
            until: self.compiler.now + Duration::from_secs(60),
            by: String::new(),
            reason: String::new(),
            fleet: false,
        };
        self.step(Input::Override("web".into(), Arc::new(change)));
        self.with_traffic()
    }
}

const PROMOTED: [(&str, &str, u64); 3] =
    [("versions/v1/weight", "0", 50), ("versions/v2/weight", "100", 50), ("fallback", "v1", 50)];

#[test]
fn the_fallback_comes_before_failing_instances_and_is_held_in_its_turn() {
    let (mut run, down) = (web(&PROMOTED), Health::Critical);
    assert_eq!(run.register(&[("a", "v1", 1, UP), ("b", "v2", 2, UP), ("c", "v3", 3, UP)]), "b");
    assert_eq!(run.register(&[("a", "v1", 1, UP), ("b", "v2", 2, down), ("c", "v3", 3, UP)]), "a");
    assert!(
        run.routes.apps["web"].hold.is_none() && run.routes.apps["web"].fallback_since.is_some()
    );
    assert!(
        run.register(&[("a", "v1", 1, down), ("b", "v2", 2, down)]).contains('a') && run.web().1
    );

    // The fallback's weights are not the last good rules.
    run.keys(&[&PROMOTED[..], &[("stripPath", "ture", 60)]].concat());
    assert_eq!(run.register(&[("a", "v1", 1, UP), ("b", "v2", 2, UP)]), "b");
    assert!(run.routes.apps["web"].fallback_since.is_none());
}

#[test]
fn auto_falls_back_on_any_version_that_is_not_disabled() {
    let keys = [("releases", "auto", 1), ("versions/v0/disabled", "true", 1)];
    let mut run = web(&[&PROMOTED[..], &keys].concat());
    assert_eq!(run.register(&[("a", "v1", 1, UP), ("c", "v3", 3, UP), ("z", "v0", 4, UP)]), "a");
    assert_eq!(run.register(&[("c", "v3", 3, UP), ("z", "v0", 4, UP)]), "c");
}

fn build() -> String {
    Build::new(20, vec!["live".into()], "1-3".into()).to_string()
}

#[test]
fn a_promotion_stays_with_its_instances_and_the_next_canary_wins_nothing() {
    let build = build();
    let keys = |weight_index| {
        [
            ("versions/live/weight", "0", 50),
            ("versions/canary/weight", "100", weight_index),
            ("versions/canary/weightFor", &*build, 50),
        ]
    };
    let (mut run, old) = (web(&keys(50)), ("a", "#live", 10, UP));
    assert_eq!(run.register(&[old, ("b", "#canary", 20, UP), ("c", "#canary", 60, UP)]), "b");
    assert_eq!(run.register(&[]), "b", "a hold keeps it while the catalog is empty");
    assert_eq!(run.register(&[old, ("b", "#live", 20, UP)]), "ab");
    assert_eq!(run.register(&[("b", "#live", 20, UP), ("c", "#canary", 60, UP)]), "b");
    assert!(run.routes.apps["web"].unapplied.is_none() && !run.web().1);

    run.keys(&keys(70));
    assert_eq!(run.with_traffic(), "c", "a person has written the weight since");
}

#[test]
fn a_rollback_disables_only_its_own_build() {
    let build = build();
    let keys = |index| {
        [
            ("versions/live/weight", "1", 50),
            ("versions/canary/disabled", "true", index),
            ("versions/canary/disabledFor", &*build, 50),
        ]
    };
    let mut run = web(&keys(50));
    run.register(&[("a", "#live", 10, UP), ("b", "#canary", 20, UP)]);
    assert_eq!(run.web().0, "a");
    run.register(&[("a", "#live", 10, UP), ("c", "#canary", 60, UP)]);
    assert_eq!((run.web().0, run.with_traffic()), ("ca".into(), "a".into()));
    run.keys(&keys(70));
    assert_eq!(run.web().0, "a");
}

#[test]
fn an_override_ends_on_time_and_gives_way_rather_than_cause_an_outage() {
    let mut run = web(&PROMOTED);
    let all = [("a", "v1", 1, UP), ("b", "v2", 2, UP), ("c", "v3", 3, UP)];
    run.register(&all);
    assert_eq!(run.set_override(&[], &["v2"]), "a");
    assert_eq!(run.set_override(&[("v3", 1.0)], &[]), "c");
    assert_eq!(
        run.routes.apps["web"].without_override().summary(),
        "v1 0% on 1 instance, v2 100% on 1 instance"
    );
    assert_eq!([run.register(&all[..2]), run.register(&all)], ["b", "c"]);
    run.pass(60);
    assert_eq!(run.with_traffic(), "b");
}
