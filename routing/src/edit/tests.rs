use super::*;
use crate::compile::tests::instance;

/// Returns a snapshot of `web`, with one instance of `v1` and one of `v2`.
fn current(pairs: &[(&str, &str)]) -> AppSnapshot {
    let entry = |(index, (key, value)): (u64, &(&str, &str))| KvEntry {
        key: format!("apps/web/{key}"),
        value: value.as_bytes().into(),
        modify_index: index,
    };
    AppSnapshot {
        app: "web".into(),
        prefix: "apps/".into(),
        entries: (1..).zip(pairs).map(entry).collect(),
        instances: vec![(
            "web".into(),
            vec![instance("a", "v1", "one.example").into(), instance("b", "v2", "::1").into()],
        )],
        instances_error: None,
        allow_warning: false,
        expose_tag: None,
        route_tags: Default::default(),
        hint: String::new(),
    }
}

fn weights(pairs: &[(&str, &str)]) -> Edit {
    Edit {
        weights: pairs.iter().map(|(id, it)| (id.to_string(), it.to_string())).collect(),
        ..Edit::default()
    }
}

const THREE: [(&str, &str); 3] =
    [("versions/v1/weight", "9"), ("Versions/v2/Weight", "1"), ("versions/v3/weight", "0")];

#[test]
fn each_mistake_gets_one_objection_that_names_it() {
    let web = current(&THREE);
    for (edit, words, forcible) in [
        (weights(&[("v1", "1"), ("vv2", "1")]), "did you mean \"v2\"", true),
        (weights(&[("v1", "ten"), ("v2", "1")]), "\"ten\" is not a number", false),
        (weights(&[("v1", "5")]), "\"v2\" has weight 1 and was left out", true),
        (weights(&[("v1", "1"), ("v2", "0"), ("v3", "1")]), "no instance of it", true),
        (weights(&[("v1", "0"), ("v2", "0")]), "no version would be left", true),
        (
            Edit { strategy: Some("random_usr".into()), ..Edit::default() },
            "unknown strategy",
            false,
        ),
        (
            Edit { disable: vec!["v2".into()], ..weights(&[("v1", "1"), ("v2", "1")]) },
            "disabled",
            true,
        ),
    ] {
        let objections = edit.try_on(&web).objections();
        let [objection] = &*objections else { panic!("{words}: {objections:?}") };
        assert!(objection.to_string().contains(words), "{objection}");
        assert_eq!(objection.can_be_forced(), forcible, "{objection}");
    }
}

#[test]
fn a_key_is_written_as_it_is_spelt_and_the_others_are_checked() {
    let (web, edit) = (current(&THREE), weights(&[("v1", "9"), ("v2", "3")]));
    let trial = edit.try_on(&web);
    assert_eq!(
        (trial.objections(), trial.after.summary().as_str()),
        (vec![], "v1 75% on 1 instance, v2 25% on 1 instance, v3 down")
    );
    let [Operation::SwapKey { key, index: Some(2), .. }, checks @ ..] = &*trial.operations(0)
    else {
        panic!()
    };
    assert_eq!((key.as_str(), checks.len()), ("apps/web/Versions/v2/Weight", 8));
}

#[test]
fn a_default_group_voids_weights_until_it_is_dropped() {
    let web = current(&[THREE[0], THREE[1], ("versions/v1/groups", "alice, 'default', \\default")]);
    let edit = weights(&[("v1", "0"), ("v2", "1")]);
    assert_eq!(edit.try_on(&web).objections(), [Objection::Void("v1".into())]);

    let edit = Edit { drop_default: true, ..edit };
    let trial = edit.try_on(&web);
    assert_eq!(
        (trial.objections(), &*trial.writes["apps/web/versions/v1/groups"]),
        (vec![], "alice,\\default")
    );
    let [groups, map] = &*trial.warnings() else { panic!() };
    assert!(groups.contains("still send users") && map.contains("rendered map"));
}

#[test]
fn a_bad_value_elsewhere_stops_all_but_the_emergency_switch() {
    let web = current(&[THREE[0], THREE[1], ("upstreamPort", "80 http")]);
    let edit = weights(&[("v1", "1"), ("v2", "1")]);
    assert!(matches!(*edit.try_on(&web).objections(), [Objection::StillBad(..)]));
    let edit = Edit { disable: vec!["v2".into()], ..Edit::default() };
    assert_eq!(
        (edit.try_on(&web).objections(), edit.try_on(&web).operations(0).len()),
        (vec![], 1)
    );
}
