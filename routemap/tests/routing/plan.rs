//! Tests the plan's two forms. Their bytes are written out, because other releases must read them.

use std::time::Duration;

use proptest::prelude::*;
use serin_routemap::Request as _;
use serin_routemap::host::direct::{Event, Moment, Reply, Request};
use serin_routemap::host::{Instance, Plan, property};

const ENCODED: &[u8] = b"\x01\x01\x03\0\0\0web\x02\x02\0\0\0v1\x04\0\0\0\0\
    \x03\x1b\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\x01\0\x07[::1]:1a\
    \x03\x1d\0\0\0\0\0\0\0\0\0\0\0\0\0\xff\xff\x01\x02\x03\x04\x02\0\x091.2.3.4:2b";

const SEPARATE: [(&str, &str); 5] = [
    ("serin.app", "web"),
    ("serin.version", "v1"),
    ("serin.addresses", "[::1]:1,1.2.3.4:2"),
    ("serin.hosts", "a,b"),
    ("serin.rewrite_host", "true"),
];

fn example() -> Plan<'static> {
    let mut plan = Plan::default();
    (plan.app, plan.version, plan.rewrite_host) = ("web", "v1", true);
    let instances = [("[::1]:1", "a"), ("1.2.3.4:2", "b")].into_iter();
    plan.instances = instances.flat_map(|(address, host)| Instance::parse(address, host)).collect();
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
fn the_balancing_keys_have_a_field_each() {
    let (mut plan, mut bytes) = (Plan::default(), Vec::new());
    (plan.timeout, plan.http2, plan.tls_name) = (Some(Duration::from_millis(300)), true, Some("a"));
    (plan.attempts, plan.retry_on) = (Some(2), [503, 429, 418].into_iter().collect());
    plan.encode(&mut bytes);
    let fields = b"\x06\x04\0\0\0\x2c\x01\0\0\x08\0\0\0\0\x09\x01\0\0\0a\x05\x01\0\0\0\x02\x07\x01\0\0\0\x09";
    assert_eq!((&bytes[11..], Plan::decode(&bytes)), (&fields[..], Some(plan)));
    assert!(plan.retry_on.iter().eq([429, 503]));
}

#[test]
fn a_direct_call_reads_as_it_was_written() {
    let event = Event {
        ticket: 7,
        at: Duration::from_micros(9),
        moment: Moment::Response,
        status: 200,
        grpc_status: Some(0),
        attempts: 2,
        flags: 64,
        is_empty: Some(false),
        only_logged: true,
        ..Event::default()
    };
    let mut input = event.encode().to_vec();
    assert_eq!(input, b"\x07\0\0\0\x09\0\0\0\0\0\0\0\xc8\0\x40\0\0\0\0\x02\x64");
    Request { authority: b"web", client_ip: b"::ffff:1.2.3.4", ..Request::default() }
        .encode(&mut input);
    for (name, value) in [("Cookie", "a=1"), ("X-Id", "first"), ("cookie", "b=2"), ("x-id", "2")] {
        Request::append_header(&mut input, name.as_bytes(), value.as_bytes());
    }
    let mut rest = &input[..];
    assert_eq!(Event::take(&mut rest), Some(event));
    let request = Request::decode(rest).unwrap();
    let parts = [
        request.header(":authority"),
        request.header("x-id"),
        request.cookie("b"),
        request.client_ip(),
    ];
    assert_eq!(parts.map(Option::unwrap).join(&b' '), b"web first 2 1.2.3.4");

    let (reply, mut output) =
        (Reply { ticket: 1, is_urgent: true, status: 0, target: b"/", body: ENCODED }, Vec::new());
    reply.encode(&mut output);
    assert_eq!(Reply::decode(&output), Some(reply));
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
        assert!(plan.instances.is_empty(), "{bytes:?}");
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
