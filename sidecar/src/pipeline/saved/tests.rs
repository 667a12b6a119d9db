use serde_json::Value;
use serin_routing::compile::{Compiler, Options};

use super::format::{Encoder, Unusable, decode};
use super::*;

/// A file as format 1 was first written. Every later release must be able to read it.
const FORMAT_1: &str = include_str!("format-1.json");

fn served(saved: &Routes) -> Routes {
    let mut compiler = Compiler::new(Options {
        prefix: "canary/apps/".into(),
        hold_timeout: Duration::MAX,
        ..Options::default()
    });
    compiler.restore(saved);
    compiler.serve_saved();
    compiler.compile().unwrap()
}

#[test]
fn format_1_opens_whole() {
    let saved = decode(FORMAT_1.as_bytes(), "canary/apps/").unwrap().unwrap();
    let routes = served(&saved);
    assert_eq!(routes.apps["web"].summary(), "v1 99.75% on 1 instance, v2 0.25% on 1 instance");
    assert_eq!(routes.apps["web"].to_app().versions["v2"].endpoints[0].name, "two.example");

    let mut again = Vec::new();
    Encoder::default()
        .encode("canary/apps/", saved.saved_as.unwrap(), &routes, &mut again)
        .unwrap();
    assert!(decode(&again, "canary/apps/").is_ok());
    let json = |bytes| serde_json::from_slice::<Value>(bytes).unwrap()["routes"].take();
    assert_eq!(json(&again), json(FORMAT_1.as_bytes()));
}

#[test]
fn no_cut_or_changed_byte_goes_unnoticed() {
    let whole = FORMAT_1.trim_end().as_bytes();
    for at in 0..whole.len() {
        assert!(decode(&whole[..at], "canary/apps/").is_err(), "cut at {at}");
        let mut changed = whole.to_vec();
        changed[at] ^= 2;
        assert!(decode(&changed, "canary/apps/").is_err(), "changed at {at}");
    }
    assert!(matches!(decode(br#"{"format":2}"#, ""), Err(Unusable::TooNew(2))));
}

#[test]
fn the_routes_of_another_prefix_are_not_used() {
    assert!(decode(FORMAT_1.as_bytes(), "other/").unwrap().is_none());
}

#[test]
fn a_later_save_has_each_changed_app_anew() {
    let saved = decode(FORMAT_1.as_bytes(), "canary/apps/").unwrap().unwrap();
    let bytes = |encoder: &mut Encoder, routes: &Routes| {
        let mut bytes = Vec::new();
        encoder.encode("", saved.saved_as.unwrap(), routes, &mut bytes).unwrap();
        bytes
    };
    let (mut encoder, mut routes) = (Encoder::default(), saved.clone());
    let (name, app) = saved.apps.first_key_value().unwrap();
    let mut emptied = (**app).clone();
    emptied.backends.clear();
    for (name, app) in [("!", app), (name, &Arc::new(emptied)), ("~", app)] {
        let before = bytes(&mut encoder, &routes);
        routes.apps.insert(name.into(), app.clone());
        let after = bytes(&mut encoder, &routes);
        assert!(after != before && after == bytes(&mut Encoder::default(), &routes), "{name}");
    }
}
