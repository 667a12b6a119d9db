//! What a decision costs, for routes that come from real keys.

use serin_consul::KvEntry;
use serin_routemap::feed::{AppChange, MapId, TargetingByApp, Update};
use serin_routemap::host::direct::Request;
use serin_routemap::{Router, Rule};

use super::instance;
use crate::compile::{Options, preview};

#[test]
fn a_decision_allocates_nothing_whatever_its_keys() {
    let rule = r#"header.a == 1 or cookie.b in ["x"] or query.c is not empty
        or path matches "^/api/v2/" or client_ip in "192.0.2.0/24" or host contains "x""#;
    let keys = [
        ("groupingStrategy", "cookie:id"),
        ("setCookie", "1h"),
        ("versionHeader", "x-version"),
        ("versions/v1/weight", "1"),
        ("versions/v1/lane", "blue"),
        ("versions/v2/match", rule),
        ("versions/v2/mirror", "1%"),
    ];
    let entries = keys.map(|(key, value)| KvEntry {
        key: format!("web/{key}"),
        value: value.into(),
        modify_index: 1,
    });
    let instances = ["v1", "v2"].map(|id| instance("n", id, "127.0.0.1").into()).into();
    let routes = preview(&Options::default(), "web", &entries, &[("web".into(), instances)]);
    let (mut router, mut targeting) = (Router::default(), TargetingByApp::default());
    let change = AppChange::between("web", None, Some(&routes.to_app()));
    router.apply(Update::new(None, MapId::default(), change.into_iter().collect())).unwrap();
    targeting.by_app.insert("web".into(), routes.rules.targeting_for_filters());
    router.apply_targeting(targeting);

    let (mut headers, mut edits) = (Vec::new(), Vec::with_capacity(1000));
    Request::append_header(&mut headers, b"baggage", b"a=1,serin-lane=red");
    let request = Request {
        authority: b"web",
        target: b"/a?b",
        method: b"GET",
        client_ip: b"10.0.0.1",
        headers: &headers,
        ..Request::default()
    };
    let mut rng = fastrand::Rng::with_seed(1);
    let mut decide = || {
        let decision = router.decide(&request, None, &mut rng).unwrap();
        decision.append_edits(&request, &mut edits);
        assert!(decision.rule() == Rule::Weights && decision.sets_cookie());
        assert_eq!(decision.mirrors(&request).count(), 1);
    };
    // A regex builds its states when it first needs them.
    decide();
    assert_eq!(allocation_counter::measure(decide).count_total, 0);
}
