//! Tests the plan's two forms. Their bytes are written out, because other releases must read them.

use proptest::prelude::*;
use serin_routemap::host::{Plan, property};

const ENCODED: &[u8] = b"\x01\x01\x03\0\0\0web\x02\x02\0\0\0v1\
    \x03\x07\0\0\0[::1]:1\x03\x07\0\0\0[::1]:2\x04\x01\0\0\0a\x04\x01\0\0\0b\x05\0\0\0\0";

const SEPARATE: [(&str, &str); 5] = [
    ("serin.app", "web"),
    ("serin.version", "v1"),
    ("serin.addresses", "[::1]:1,[::1]:2"),
    ("serin.hosts", "a,b"),
    ("serin.rewrite_host", "true"),
];

fn example() -> Plan<'static> {
    let mut plan = Plan::default();
    (plan.app, plan.version, plan.rewrite_host) = ("web", "v1", true);
    plan.addresses = ["[::1]:1", "[::1]:2"].into_iter().collect();
    plan.hosts = ["a", "b"].into_iter().collect();
    plan
}

#[test]
fn the_encoding_is_fixed() {
    let mut bytes = Vec::new();
    example().encode(&mut bytes);
    assert_eq!(bytes, ENCODED);
    assert_eq!(Plan::decode(ENCODED), Some(example()));
}

#[test]
fn the_separate_properties_are_those_of_the_first_release() {
    assert_eq!(Plan::SEPARATE_PROPERTIES, SEPARATE.map(|(path, _)| path.as_bytes()));
    let mut read = Plan::default();
    for (path, value) in SEPARATE {
        assert_eq!(example().property(path.as_bytes()).unwrap(), value.as_bytes());
        read.set_property(path.as_bytes(), value.as_bytes());
    }
    assert_eq!(read, example());
    assert_eq!(Plan::default().property(property::REWRITE_HOST), None);
}

#[test]
fn a_field_from_a_later_release_is_skipped() {
    let later = [b"\x01\x63\x02\0\0\0\xff\xff", &ENCODED[1..]].concat();
    assert_eq!(Plan::decode(&later), Some(example()));
}

#[test]
fn another_version_or_a_cut_field_sends_the_request_nowhere() {
    for bytes in [&[b"\x02", &ENCODED[1..]].concat(), &ENCODED[..ENCODED.len() - 1], b""] {
        let mut plan = example();
        plan.set_property(property::PLAN, bytes);
        assert!(plan.addresses.is_empty(), "{bytes:?}");
    }
}

proptest! {
    #[test]
    fn a_damaged_plan_is_refused_or_can_be_written_again(at in 0..ENCODED.len(), byte: u8) {
        let (mut damaged, mut again) = (ENCODED.to_vec(), Vec::new());
        damaged[at] = byte;
        if let Some(plan) = Plan::decode(&damaged) {
            plan.encode(&mut again);
            prop_assert_eq!(Plan::decode(&again), Some(plan));
        }
    }
}
