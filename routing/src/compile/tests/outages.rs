//! Changes that could refuse or misdirect requests while healthy instances exist.

use Health::{Critical, Maintenance};

use super::*;

const V1: (&str, &str) = ("web/versions/v1/weight", "100");
const V2_AT_0: (&str, &str) = ("web/versions/v2/weight", "0");
const TYPO: (&str, &str) = ("web/stripPath", "ture");

/// Returns an instance with a node and an address of its own.
fn labelled(number: u8, version: &str, tags: &[&str]) -> Instance {
    Instance {
        meta: [("version".into(), version.into())].into(),
        tags: tags.iter().map(|tag| tag.to_string()).collect(),
        ..instance(&number.to_string(), "web", &format!("192.0.2.{number}"))
    }
}

impl Run {
    fn with_instances(options: Options, pairs: &[(&str, &str)], instances: &[Instance]) -> Self {
        let mut run = Self::with(options);
        run.step(keys(pairs));
        run.step(Input::Catalog([("web".into(), vec!["Edge".into()])].into()));
        run.list(instances);
        run
    }

    fn list(&mut self, instances: &[Instance]) {
        self.step(Input::Instances("web".into(), instances.to_vec()));
    }

    /// Returns the nodes that take the requests which no group claims.
    fn takers(&self) -> String {
        let versions = self.routes.apps["web"].versions().filter(|version| version.part > 0.0);
        versions.flat_map(|it| &it.backends.serving).map(|it| &*it.instance.node).collect()
    }
}

fn exposing() -> Options {
    Options { expose_tag: Some("edge".into()), ..Options::default() }
}

#[test]
fn a_relabelled_instance_serves_with_its_new_version_unless_that_is_disabled() {
    for pairs in [&[V1, V2_AT_0][..], &[V1]] {
        let others = [labelled(2, "v2", &[]), labelled(3, "v3", &[])];
        let with = |first| [&[first], &others[..]].concat();
        let mut run = Run::with_instances(Options::default(), pairs, &with(labelled(1, "v1", &[])));
        run.list(&with(labelled(1, "v2", &[])));
        run.pass(3600);
        assert_eq!((run.takers(), run.web().1), ("12".into(), true));
        run.list(&with(Instance { health: Critical, ..labelled(1, "v2", &[]) }));
        assert_eq!(run.takers(), "2");
        run.step(keys(&[V1, ("web/versions/v2/disabled", "true")]));
        assert_eq!(run.takers(), "");
    }
}

#[test]
fn an_instance_that_is_registered_again_under_another_id_is_the_same_one() {
    let named = |id: &str| Instance { id: id.into(), ..labelled(1, "", &[]) };
    let mut run = Run::with_instances(Options::default(), &[V1, V2_AT_0], &[named("v1")]);
    run.list(&[named("v2")]);
    run.pass(3600);
    assert_eq!(run.takers(), "1");
    run.list(&[Instance { health: Maintenance, ..named("v2") }]);
    assert_eq!(run.takers(), "");
}

#[test]
fn healthy_instances_go_on_serving_below_min_healthy() {
    let (pairs, all) =
        ([V1, ("web/versions/v1/minHealthy", "2")], [1, 2].map(|n| labelled(n, "v1", &[])));
    for second in [None, Some(Critical), Some(Maintenance)] {
        let mut run = Run::with_instances(Options::default(), &pairs, &all);
        let second = second.map(|health| Instance { health, ..all[1].clone() });
        run.list(&Vec::from_iter([all[0].clone()].into_iter().chain(second)));
        run.pass(600);
        assert_eq!((run.takers(), run.web().1), ("1".into(), true));
    }
}

#[test]
fn a_rollback_applies_beside_a_bad_key_and_while_instances_cannot_be_read() {
    let promoted = [("web/versions/v1/weight", "0"), ("web/versions/v2/groups", "default")];
    let both = [labelled(1, "v1", &[]), labelled(2, "v2", &[])];
    for back in [V1, ("web/versions/v1/groups", "default")] {
        let rolled_back =
            [back, ("web/versions/v2/disabled", "true"), TYPO, ("web/hashSalt", "new")];
        let mut run = Run::with_instances(Options::default(), &promoted, &both);
        let mut restarted = Run::with(Options::default());
        restarted
            .compiler
            .restore(&Routes { saved_as: Some(MapId::default()), ..run.routes.clone() });
        restarted.compiler.serve_saved();
        for run in [&mut run, &mut restarted] {
            run.step(keys(&rolled_back));
            assert_eq!((run.takers(), &*run.routes.apps["web"].rules.salt), ("1".into(), ""));
        }
    }
}

#[test]
fn a_bad_switch_enables_nothing() {
    let mut run = Run::with_instances(Options::default(), &[V1], &[labelled(1, "v1", &[])]);
    for key in ["web/disabled", "web/versions/v1/disabled"] {
        for (value, takers) in [("true", ""), ("ture", ""), ("false", "1")] {
            run.step(keys(&[V1, (key, value)]));
            assert_eq!(run.takers(), takers, "{key}={value}");
        }
    }
}

#[test]
fn keys_that_set_a_version_apart_leave_an_exposed_app_to_the_others() {
    let all = [
        labelled(1, "v1", &["edge"]),
        labelled(2, "v2", &["edge"]),
        labelled(3, "v1", &["staging"]),
    ];
    for pairs in [
        &[("web/versions/v2/feature_candidate", "true")][..],
        &[("web/versions/v2/groups", "alice")],
        &[("web/versions/v2/disabled", "true")],
        &[("web/versions/v2/disabled", "true"), TYPO],
        &[V2_AT_0],
    ] {
        let mut run = Run::with_instances(exposing(), &[], &all);
        assert_eq!(run.takers(), "12");
        run.step(keys(pairs));
        assert_eq!((run.takers(), run.web().1), ("1".into(), false), "{pairs:?}");
    }
}

#[test]
fn an_instance_that_loses_the_tag_is_not_held() {
    let pairs = [("web/hosts", "web")];
    let mut run = Run::with_instances(exposing(), &pairs, &[labelled(1, "v1", &["edge"])]);
    run.step(Input::Catalog([("web".into(), Vec::new())].into()));
    run.list(&[labelled(1, "v1", &[]), labelled(2, "v1", &["staging"])]);
    assert_eq!(run.takers(), "");
}

#[test]
fn names_and_tags_are_joined_without_regard_to_case() {
    let mut run = Run::with(exposing());
    run.step(keys(&[V1]));
    run.step(Input::Catalog([("WEB".into(), vec!["EDGE".into()])].into()));
    run.list(&[
        Instance { on_member: true, node: "One".into(), ..labelled(1, "", &["V1"]) },
        labelled(2, "v1", &[]),
    ]);
    assert_eq!((run.apps(), run.takers()), (vec!["web"], "2One".into()));
    run.step(Input::LostNodes(["oNE".to_owned()].into()));
    assert_eq!(run.takers(), "2");
}

#[test]
fn a_held_address_is_dropped_when_it_is_given_away_but_not_when_it_was_shared() {
    let (own, pairs) = (labelled(1, "v1", &[]), [V1, ("admin/versions/v1/weight", "1")]);
    let elsewhere = Instance { node: "other".into(), ..own.clone() };
    let failing = [Instance { health: Critical, ..own.clone() }];
    for (other, shared_for, left, takers) in [
        (&own, 0, &[][..], ""),
        (&own, 300, &[], "1"),
        (&own, 0, &failing, "1"),
        (&elsewhere, 0, &failing, ""),
    ] {
        let mut run = Run::with_instances(Options::default(), &pairs, std::slice::from_ref(&own));
        run.step(Input::Instances("admin".into(), vec![other.clone()]));
        run.pass(shared_for);
        run.list(left);
        assert_eq!(run.takers(), takers, "{} for {shared_for} s", other.node);
        assert_eq!(run.compiler.needs_unrouted_services(), left.is_empty() && takers == "1");
    }
}

#[test]
fn instances_that_no_key_gives_traffic_to_are_named() {
    let canary = ("web/versions/v2/weight", "10");
    let both = [labelled(1, "v1", &[]), labelled(2, "v2", &[])];
    for (pairs, key) in [
        (&[canary][..], Some("web/versions/")),
        (&[canary, ("web/versions/v1/weight", "")], Some("web/versions/v1/weight")),
        (&[canary, ("web/versions/v1/weight", "0")], None),
    ] {
        let run = Run::with_instances(Options::default(), pairs, &both);
        let stranded = &run.routes.apps["web"].stranded;
        assert!(stranded.iter().map(|it| &*it.key).eq(key), "{stranded:?}");
        assert!(
            stranded.iter().all(|it| it.cause.ends_with(r#""web" on node "1" (version "v1")"#))
        );
    }
}
