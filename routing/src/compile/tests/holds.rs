use super::*;

const SPLIT: [(&str, &str); 2] = [("web/versions/v1/weight", "9"), ("web/versions/v2/weight", "1")];

use Health::{Critical, Maintenance, Passing};

#[test]
fn a_collapse_keeps_the_instances_of_just_before_it_until_the_timer_ends() {
    for (gap, kept) in [(30, "ab"), (31, "b")] {
        let mut run = Run::new(&SPLIT);
        run.set_v1(Critical, Passing);
        assert_eq!(run.web(), ("b".into(), false));
        run.pass(gap);
        run.set_v1(Critical, Critical);
        run.pass(599);
        assert_eq!(run.web(), (kept.into(), true));
        run.pass(1);
        assert_eq!(run.web(), (String::new(), false));
    }
}

#[test]
fn a_hold_ends_when_data_returns_or_is_accepted() {
    let mut run = Run::new(&SPLIT);
    run.set_v1(Critical, Critical);
    run.set_v1(Passing, Critical);
    assert_eq!(run.web(), ("a".into(), false));

    run.set_v1(Critical, Critical);
    assert!(run.compiler.accept(Some("wbe")).unwrap_err().to_string().contains("\"web\""));
    assert_eq!(run.compiler.accept(Some("web")).unwrap().len(), 1);
    run.compile();
    assert_eq!(run.web(), (String::new(), false));
    assert!(run.compiler.accept(None).unwrap().is_empty());
}

#[test]
fn a_deregistered_address_is_held_for_a_minute_even_while_consul_is_away() {
    let mut run = Run::new(&SPLIT);
    run.set("web", &[("b", "v1", Passing)]);
    run.pass(20);
    run.set("web", &[]);
    run.step(Input::Unreadable("web".into()));
    for (seconds, nodes) in [(39, "ab"), (1, "b"), (19, "b"), (1, "")] {
        run.pass(seconds);
        assert_eq!(run.web(), (nodes.into(), !nodes.is_empty()));
    }
}

#[test]
fn the_timer_waits_while_consul_is_away_or_calls_the_instances_healthy() {
    let mut run = Run::new(&SPLIT);
    run.set_v1(Critical, Critical);
    run.step(Input::Unreadable("web".into()));
    run.pass(3600);
    assert_eq!(run.web(), ("ab".into(), true));
    run.set_v1(Critical, Critical);
    assert_eq!(run.web(), (String::new(), false));

    let backend = Instance { on_member: true, ..instance("a", "v1", "127.0.0.1") };
    run.step(Input::Instances("web".into(), vec![backend]));
    run.step(Input::LostNodes(["a".to_owned()].into()));
    run.pass(3600);
    assert_eq!(run.web(), ("a".into(), true));
}

#[test]
fn weight_for_a_version_that_is_down_is_held_while_instances_follow_health() {
    let mut run = Run::new(&SPLIT);
    run.step(keys(&[("web/versions/v1/weight", "0"), SPLIT[1]]));
    run.pass(3600);
    run.set_v1(Critical, Passing);
    assert_eq!(run.web(), ("b".into(), true));
    assert_eq!(run.routes.apps["web"].summary(), "v1 100% on 1 instance, v2 down");

    run.set("web", &[("b", "v1", Passing), ("c", "v2", Passing)]);
    assert_eq!(run.routes.apps["web"].summary(), "v1 0% on 1 instance, v2 100% on 1 instance");
    assert!(!run.web().1);
}

#[test]
fn disabled_and_maintenance_are_applied_before_and_during_a_hold() {
    for held in [false, true] {
        for key in ["web/disabled", "web/versions/v1/disabled"] {
            let mut run = Run::new(&SPLIT);
            run.set_v1(Critical, if held { Critical } else { Passing });
            run.step(keys(&[SPLIT[0], SPLIT[1], (key, "true")]));
            assert_eq!(run.web(), (String::new(), false));
        }
    }
    let mut run = Run::new(&SPLIT);
    run.set_v1(Critical, Passing);
    run.set_v1(Critical, Maintenance);
    assert_eq!(run.web(), (String::new(), false));

    let mut run = Run::new(&SPLIT);
    run.set_v1(Critical, Critical);
    run.set_v1(Maintenance, Critical);
    assert_eq!(run.web(), ("b".into(), true));
}

#[test]
fn only_the_removal_of_all_or_most_apps_is_held() {
    let names = ["a", "b", "c", "web"].map(|app| format!("{app}/versions/v1/weight"));
    let all = names.each_ref().map(|key| (key.as_str(), "1"));
    for (before, after, routed) in [(1, 0, 1), (3, 1, 1), (4, 2, 2), (4, 1, 4), (4, 0, 4)] {
        let mut run = Run::new(&all[..before]);
        run.step(keys(&all[..after]));
        assert_eq!(run.apps().len(), routed, "{before} to {after}");
    }

    let mut run = Run::new(&all);
    run.step(keys(&[]));
    run.set("a", &[]);
    run.set_v1(Critical, Passing);
    run.pass(599);
    assert_eq!((run.apps().len(), run.web()), (4, ("b".into(), true)));
    run.pass(1);
    assert_eq!(run.apps(), ["b", "c", "web"]);
    run.step(keys(&all[3..]));
    assert_eq!((run.apps().len(), run.web()), (3, ("b".into(), false)));
    run.compiler.accept(None).unwrap();
    run.compile();
    assert_eq!(run.apps(), ["web"]);
}

#[test]
fn an_exposed_service_that_vanishes_is_held_but_not_one_that_loses_its_tag() {
    let catalog = |tag: &str| Input::Catalog([("web".into(), vec![tag.into()])].into());
    let exposed = || {
        let mut run = Run::with(Options { expose_tag: Some("edge".into()), ..Options::default() });
        run.step(keys(&[]));
        run.step(catalog("edge"));
        run.set_v1(Passing, Passing);
        run
    };
    let mut run = exposed();
    run.step(catalog("other"));
    assert!(run.apps().is_empty());

    let mut run = exposed();
    run.step(Input::Catalog(BTreeMap::new()));
    run.set("web", &[]);
    assert_eq!(run.web(), ("ab".into(), true));
    run.pass(60);
    assert!(run.apps().is_empty());
}

#[test]
fn a_hold_keeps_a_host_only_until_another_app_has_it() {
    let mut run = Run::new(&[SPLIT[0], ("web/hosts", "one,two"), ("shop/hosts", "shop")]);
    run.step(keys(&[("web/hashSalt", "x"), ("shop/hosts", "shop")]));
    assert_eq!(run.routes.apps["web"].rules.hosts, ["one", "two"]);
    run.step(keys(&[("web/hashSalt", "x"), ("shop/hosts", "two")]));
    assert_eq!(run.routes.apps["web"].rules.hosts, ["one"]);
}

#[test]
fn restored_routes_wait_for_consul_and_then_are_the_last_good_ones() {
    let saved = Routes { saved_as: Some(MapId::default()), ..Run::new(&SPLIT).routes };
    let mut run = Run::with(Options::default());
    run.compiler.restore(&saved);
    assert!(run.compiler.compile().is_none());
    run.compiler.serve_saved();
    run.compile();
    assert_eq!((run.web(), run.compiler.relies_on_saved()), (("ab".into(), false), true));

    run.step(keys(&[("web/versions/v1/weight", "ten")]));
    assert!(run.routes.saved_as.is_none() && run.compiler.relies_on_saved());
    run.set("web", &[]);
    assert_eq!((run.web(), run.compiler.relies_on_saved()), (("ab".into(), true), false));
}

#[test]
fn an_app_that_cannot_be_read_delays_no_other_but_all_of_them_do() {
    let mut run = Run::with(Options::default());
    run.step(keys(&[SPLIT[0], ("shop/versions/v1/weight", "1")]));
    run.step(Input::Refused("web".into()));
    run.step(Input::Refused("shop".into()));
    assert!(run.apps().is_empty());
    run.set_v1(Passing, Passing);
    assert_eq!(run.apps(), ["shop", "web"]);
}

#[test]
fn apps_beyond_the_limit_are_counted_and_displace_none() {
    let mut run = Run::new(&SPLIT);
    let names = Vec::from_iter((0..=MAX_APPS).map(|number| format!("app-{number}/hashSalt")));
    let pairs = Vec::from_iter(names.iter().map(|key| (key.as_str(), "x")).chain(SPLIT));
    run.compiler.handle(keys(&pairs));
    assert_eq!((run.compiler.surplus(), run.compiler.services().count()), (2, MAX_APPS));
    assert!(run.compiler.needs(&"web".into()));
}

#[test]
fn an_empty_answer_in_the_round_of_falling_back_is_held() {
    let saved = Routes { saved_as: Some(MapId::default()), ..Run::new(&SPLIT).routes };
    let mut run = Run::with(Options::default());
    run.compiler.restore(&saved);
    run.compiler.serve_saved();
    run.step(keys(&[]));
    assert_eq!(run.web(), ("ab".into(), true));
}

#[test]
fn an_instance_that_was_drained_and_deregistered_is_not_held() {
    let mut run = Run::new(&SPLIT);
    run.set_v1(Maintenance, Passing);
    run.set("web", &[("b", "v1", Passing)]);
    run.set("web", &[("b", "v1", Critical)]);
    assert_eq!(run.web(), ("b".into(), true));
}

#[test]
fn a_version_that_is_disabled_in_a_hold_stays_so_when_its_keys_go() {
    let mut run = Run::new(&SPLIT);
    run.set("web", &[("a", "v1", Passing), ("b", "v2", Passing)]);
    run.pass(31);
    run.set("web", &[("a", "v1", Critical), ("b", "v2", Critical)]);
    run.step(keys(&[SPLIT[0], ("web/versions/v2/disabled", "true")]));
    run.step(keys(&[SPLIT[0]]));
    assert_eq!(run.web(), ("a".into(), true));
    run.step(keys(&SPLIT));
    assert_eq!(run.web(), ("ab".into(), true));
}
