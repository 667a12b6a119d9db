use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use prost::Message;
use serin_routemap::feed::{AppChange, Update};
use serin_routemap::*;

use crate::fixture::*;

/// The maps are drawn from few values, so that two of them have much in common.
fn any_map() -> impl Strategy<Value = BTreeMap<&'static str, App>> {
    let version = (0..2u64, any::<bool>(), vec("[ab]", 0..2), btree_map(1..6u16, 1..3u64, 0..5))
        .prop_map(|(weight, up, keys, endpoints)| Version {
            share: Share { weight, up, ..Default::default() },
            groups: Arc::new(Groups { exact: keys.clone(), patterns: keys }),
            endpoints: endpoints.into_iter().map(|(port, weight)| endpoint(port, weight)).collect(),
        });
    let app = ("[xy]", btree_map("v[12]", version, 0..3)).prop_map(|(salt, versions)| App {
        settings: Settings { salt, ..Settings::default() },
        versions,
    });
    btree_map(select(&["api", "db", "web"][..]), app, 0..4)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn changes_lead_to_the_same_map_singly_or_together(maps in vec(any_map(), 2..6)) {
        let (mut singly, mut together) = (router(maps[0].clone()), router(maps[0].clone()));
        let mut all = Vec::new();
        for pair in maps.windows(2) {
            let update = Update::new(Some(map_id(1)), map_id(1), changes(&pair[0], &pair[1]));
            all.extend(update.changes.clone());
            singly.apply(Update::decode(&*update.encode_to_vec()).unwrap()).unwrap();
            prop_assert_eq!(singly.to_update(), router(pair[1].clone()).to_update());
        }
        together.apply(Update::new(Some(map_id(1)), map_id(1), all)).unwrap();
        prop_assert_eq!(together.to_update(), singly.to_update());
    }

    #[test]
    fn a_full_map_replaces_everything(old in any_map(), new in any_map()) {
        let (mut replaced, full) = (router(old), router(new).to_update().unwrap());
        replaced.apply(full.clone()).unwrap();
        prop_assert_eq!(replaced.to_update(), Some(full));
    }

    #[test]
    fn a_damaged_update_is_applied_or_leaves_no_trace(map in any_map(), at: usize, byte: u8) {
        let mut router = router(map);
        let before = router.to_update();
        let mut bytes = before.as_ref().unwrap().encode_to_vec();
        let at = at % bytes.len();
        bytes[at] = byte;
        if Update::decode(&*bytes).is_ok_and(|update| router.apply(update).is_ok()) {
            if let Ok(decision) = decide(&router, "web", "a") {
                prop_assert!(decision.pick(&mut fastrand::Rng::with_seed(1), |_| false)[0].is_some());
            }
        } else {
            prop_assert_eq!(router.to_update(), before);
        }
    }
}

#[test]
fn a_refused_update_changes_nothing() {
    let mut router = router([("web", app(&[("v1", 1)]))]);
    let before = router.to_update();
    let removal = AppChange { name: "web".into(), removed: true, ..AppChange::default() };
    let after_removal = |app: App| {
        let change = AppChange::between("new", None, Some(&app)).unwrap();
        Update::new(Some(map_id(1)), map_id(2), vec![removal.clone(), change])
    };
    let (mut bad_pattern, mut bad_key) = (app(&[("v1", 1)]), app(&[]));
    bad_pattern.versions.get_mut("v1").unwrap().groups =
        Arc::new(Groups { exact: vec![], patterns: vec!["(".into()] });
    bad_key.settings.key.kind = 99;

    for (update, cause) in [
        (after_removal(bad_pattern), "pattern"),
        (after_removal(bad_key), "grouping strategy"),
        (Update { protocol: 2, ..after_removal(app(&[])) }, "protocol 2"),
        (Update { base: Some(map_id(7)), ..after_removal(app(&[])) }, "does not have"),
    ] {
        assert!(router.apply(update).unwrap_err().to_string().contains(cause));
        assert_eq!(router.to_update(), before);
    }
}

#[test]
fn unknown_fields_are_ignored() {
    let update = router([("web", app(&[("v1", 1)]))]).to_update().unwrap();
    let field_99 = vec![0x9a, 0x06, 1, 0];
    assert_eq!(Update::decode(&*[update.encode_to_vec(), field_99].concat()), Ok(update));
}

#[test]
fn one_endpoint_among_thousands_travels_alone() {
    let with_ports = |ports: std::ops::Range<u16>| {
        let mut web = app(&[("v1", 1)]);
        web.versions.get_mut("v1").unwrap().endpoints =
            ports.map(|port| endpoint(port, 1)).collect();
        web
    };
    let (old, new) = (with_ports(10_000..20_000), with_ports(10_001..20_001));
    let change = AppChange::between("web", Some(&old), Some(&new)).unwrap();
    assert_eq!(change.versions[0].dropped, ["127.0.0.1:10000"]);
    assert_eq!(change.versions[0].endpoints, [endpoint(20_000, 1)]);
    assert!(change.encoded_len() < 64);
    assert_eq!(AppChange::between("web", Some(&old), Some(&old)), None);
}
