use super::super::serf::{MAX_SEEN, Seen};
use super::*;
use crate::gossip::keyring::Key;

const LEAVE: [u8; 2] = [kind::USER, serf_kind::LEAVE];
const JOIN: [u8; 2] = [kind::USER, serf_kind::JOIN];
const QUERY: [u8; 2] = [kind::USER, serf_kind::QUERY];
const RESPONSE: [u8; 2] = [kind::USER, serf_kind::RESPONSE];

fn intent(node: &str, l_time: u64) -> Intent<'_> {
    Intent { l_time, node, prune: false }
}

/// Returns a query from `m1`.
pub(super) fn query(name: &str, id: u32) -> Query<'_> {
    Query { l_time: 3, id, addr: Raw(&[10, 0, 0, 2]), port: 8301, name, ..Default::default() }
}

fn ask_keyring(harness: &mut Harness, verb: &str, key: &[u8]) -> KeyResponse {
    harness.effects.clear();
    let payload = encode(&[serf_kind::KEY_REQUEST], &KeyRequest { key: Raw(key) });
    let (name, id) = (format!("_serf_{verb}"), harness.machine.rng.u32(..));
    harness.tell(&QUERY, &Query { payload: Raw(&payload), ..query(&name, id) });
    let [(to, response)] = harness.sent(&RESPONSE)[..] else { panic!("{:?}", harness.effects) };
    assert!(response.len() <= 1025);
    let response: Response = decode(&response[2..]).unwrap();
    assert_eq!((to, response.l_time, response.id, response.from), (address(1), 3, id, "m0"));
    decode(response.payload.0.strip_prefix(&[serf_kind::KEY_RESPONSE]).unwrap()).unwrap()
}

#[test]
fn an_intent_tells_leaving_from_failing() {
    let mut harness = Harness::new(4);
    harness.tell(&LEAVE, &intent("m1", 4));
    harness.tell(&JOIN, &intent("m1", 4));
    harness.tell(&LEAVE, &intent("m2", 4));
    harness.tell(&JOIN, &intent("m2", 5));
    harness.tell(&LEAVE, &intent("m9", 4));
    harness.receive(&alive(&member(9)));
    for (name, expected) in [("m1", Status::Left), ("m2", Status::Failed), ("m9", Status::Left)] {
        assert_eq!(harness.status(name), Some(Status::Alive));
        harness.claim(kind::DEAD, name, 5, name);
        assert_eq!(harness.status(name), Some(expected));
    }
    harness.receive(&alive(&Member { incarnation: 6, ..member(1) }));
    harness.claim(kind::DEAD, "m1", 6, "m3");
    assert_eq!(harness.status("m1"), Some(Status::Failed));
}

#[test]
fn force_leave_ends_a_failed_member_and_prune_erases_it() {
    let mut harness = Harness::new(2);
    harness.claim(kind::DEAD, "m1", 5, "m2");
    harness.tell(&LEAVE, &intent("m1", 4));
    assert_eq!(harness.status("m1"), Some(Status::Left));
    harness.tell(&LEAVE, &Intent { prune: true, ..intent("m1", 5) });
    assert_eq!(harness.status("m1"), None);
}

#[test]
fn a_leave_in_our_name_is_cancelled() {
    for (time, reply) in [(40, 41), (u64::MAX, u64::MAX)] {
        let mut harness = Harness::new(1);
        harness.tell(&LEAVE, &intent("m0", time));
        harness.run(0.3);
        assert_eq!(harness.sent(&[kind::USER])[0].1, encode(&JOIN, &intent("m0", reply)));
    }
    let mut harness = Harness::new(1);
    let (status_l_times, left_members) = (Some([("m0", 7)].into()), Some(vec!["m0"]));
    let serf = SerfState { l_time: 20, status_l_times, left_members, ..Default::default() };
    harness.pull(&push_pull(&[], Some(serf)));
    harness.run(0.3);
    assert_eq!(harness.sent(&[kind::USER])[0].1, encode(&JOIN, &intent("m0", 20)));
}

#[test]
fn leaving_is_an_intent_and_then_a_death_that_is_not_refuted() {
    let mut harness = Harness::new(1);
    harness.machine.leave(harness.now);
    harness.claim(kind::SUSPECT, "m0", 5, "m1");
    harness.run(4.0);
    let dead = encode(&[kind::DEAD], &Claim { incarnation: 5, node: "m0", from: "m0" });
    let send = |message| Effect::Send { to: address(1), message };
    harness.effects.dedup();
    assert_eq!(harness.effects, [send(encode(&LEAVE, &intent("m0", 1))), send(dead), Effect::Left]);
}

#[test]
fn events_and_queries_are_passed_on_once() {
    let mut harness = Harness::new(3);
    for _ in 0..2 {
        for name in ["a", "b"] {
            let event = Event { l_time: 2, name, payload: Raw(b"\xff") };
            harness.tell(&[kind::USER, serf_kind::EVENT], &event);
        }
        harness.tell(&QUERY, &Query { flags: 1, ..query("_serf_ping", 1) });
        harness.tell(&QUERY, &Query { flags: 2, ..query("private", 2) });
        harness.run(2.0);
    }
    let counts = [serf_kind::EVENT, serf_kind::QUERY, serf_kind::RESPONSE];
    assert_eq!(counts.map(|it| harness.sent(&[kind::USER, it]).len()), [8, 4, 1]);

    let mut seen = Seen::default();
    assert!((0..2 * MAX_SEEN as u64).all(|time| seen.is_new(time, 0)));
    assert!(!seen.is_new(1, 1));
}

#[test]
fn filters_choose_who_answers() {
    let tag = |tag, expr| encode(&[1], &TagFilter { tag, expr });
    let cases = [
        (encode(&[0], &["m3", "m0"]), 1),
        (encode(&[0], &["m3"]), 0),
        (tag("dc", "^dc[0-9]$"), 1),
        (tag("role", "node"), 0),
        (tag("dc", "("), 0),
        (vec![], 0),
    ];
    for (filter, answers) in cases {
        let mut harness = Harness::new(1);
        harness
            .tell(&QUERY, &Query { flags: 1, filters: Some(vec![Raw(&filter)]), ..query("q", 1) });
        assert_eq!(harness.sent(&RESPONSE).len(), answers, "{filter:?}");
    }
}

#[test]
fn a_response_also_goes_through_relays() {
    let mut harness = Harness::new(5);
    harness.tell(&QUERY, &Query { flags: 1, relay_factor: 2, ..query("q", 1) });
    let relayed = harness.sent(&[kind::USER, serf_kind::RELAY]);
    assert_eq!(relayed.len(), 2);
    let mut relay = Harness::new(0);
    relay.receive(relayed[0].1);
    assert_eq!(relay.sent(&[]), harness.sent(&RESPONSE));
}

#[test]
fn keys_are_rotated() {
    let mut harness = Harness::new(1);
    assert!(!ask_keyring(&mut harness, "list-keys", &[]).result);
    let (old, new) = ([1; 16], [2; 32]);
    harness.machine.keyring = Some(Keyring::new(Key::new(&old).unwrap()));
    let steps = [
        ("use-key", &new[..], false),
        ("install-key", &new[..5], false),
        ("install-key", &new, true),
        ("use-key", &new, true),
        ("remove-key", &new, false),
        ("remove-key", &old, true),
    ];
    for (verb, key, works) in steps {
        let answer = ask_keyring(&mut harness, verb, key);
        assert_eq!((answer.result, answer.message.is_empty()), (works, works), "{verb}");
        assert_eq!(harness.effects[0] == Effect::KeyringChanged, works, "{verb}");
    }
    let (listing, new) = (ask_keyring(&mut harness, "list-keys", &[]), Key::new(&new).unwrap());
    assert_eq!((listing.keys, listing.primary_key), (vec![new.to_base64()], new.to_base64()));

    (3..60).for_each(|byte| drop(ask_keyring(&mut harness, "install-key", &[byte; 32])));
    assert!(ask_keyring(&mut harness, "list-keys", &[]).message.contains("of 58 keys"));
}
