use super::super::members::MAX_MEMBERS;
use super::super::queue::{MAX_QUEUED, Topic};
use super::*;

fn moved(id: usize, incarnation: u32) -> Member {
    Member { name: format!("m{id}"), incarnation, ..member(99) }
}

#[test]
fn a_change_is_passed_on_unaltered_a_limited_number_of_times() {
    let mut harness = Harness::new(3);
    let mapped = Ipv4Addr::new(10, 0, 0, 8).to_ipv6_mapped().octets();
    let newcomer = Member { ip: mapped.into(), versions: [1, 6, 3, 2, 6, 5], ..member(7) };
    // The message has a field that we do not know.
    let mut message = [&alive(&newcomer)[..], b"\xa1X\x01"].concat();
    message[1] += 1;
    for _ in 0..2 {
        harness.receive(&message);
        harness.run(3.0);
    }
    assert_eq!(harness.sent(&message).len(), 4);
    assert_eq!(harness.machine.members.get("m7").unwrap().address, address(7));
    assert!(harness.effects.contains(&Effect::MembersChanged));
    let state = harness.machine.state(harness.now);
    assert!(PushPull::decode(&state, 9).unwrap().nodes.contains(&newcomer.record()));
}

#[test]
fn the_incarnation_decides_between_claims() {
    use Status::*;
    let mut harness = Harness::new(3);
    let steps = [
        (kind::SUSPECT, 4, Alive),
        (kind::DEAD, 4, Alive),
        (kind::SUSPECT, 5, Suspect),
        (kind::ALIVE, 5, Suspect),
        (kind::ALIVE, 6, Alive),
        (kind::DEAD, 6, Failed),
        (kind::SUSPECT, 7, Failed),
        (kind::ALIVE, 6, Failed),
        (kind::ALIVE, 7, Alive),
    ];
    for (kind, incarnation, expected) in steps {
        match kind {
            kind::ALIVE => harness.receive(&alive(&Member { incarnation, ..member(1) })),
            _ => drop(harness.claim(kind, "m1", incarnation, "m2")),
        }
        assert_eq!(harness.status("m1"), Some(expected), "type {kind} at {incarnation}");
    }
}

#[test]
fn a_name_moves_once_it_has_left_or_is_long_dead() {
    let mut harness = Harness::new(3);
    let try_move = |harness: &mut Harness, id, incarnation| {
        harness.receive(&alive(&moved(id, incarnation)));
        harness.machine.members.get(&format!("m{id}")).unwrap().address == address(99)
    };
    assert!(!try_move(&mut harness, 1, 9));
    harness.claim(kind::DEAD, "m1", 5, "m3");
    harness.claim(kind::DEAD, "m2", 5, "m2");
    assert!(!try_move(&mut harness, 1, 9));
    assert!(try_move(&mut harness, 2, 1));
    harness.run(31.0);
    assert!(try_move(&mut harness, 1, 1));
}

#[test]
fn what_is_said_of_us_is_refuted() {
    let us = |incarnation| Member { incarnation, ..member(0) };
    let about_us =
        |kind, incarnation| encode(&[kind], &Claim { incarnation, node: "m0", from: "m1" });
    let cases = [
        (about_us(kind::SUSPECT, 4), None),
        (about_us(kind::SUSPECT, 5), Some(6)),
        (about_us(kind::DEAD, 8), Some(9)),
        (about_us(kind::DEAD, u32::MAX), Some(u32::MAX)),
        (alive(&us(5)), None),
        (alive(&us(7)), Some(8)),
        (alive(&Member { tags: member(9).tags, ..us(5) }), Some(6)),
        (push_pull(&[(&us(20), state::LEFT)], None), Some(21)),
    ];
    for (message, expected) in cases {
        let mut harness = Harness::new(1);
        if message[0] == kind::PUSH_PULL {
            harness.pull(&message)
        } else {
            harness.receive(&message)
        }
        harness.run(0.3);
        let sent = harness.sent(&[kind::ALIVE]).first().map(|(_, message)| message.to_vec());
        assert_eq!(sent, expected.map(|incarnation| alive(&us(incarnation))));
    }
}

#[test]
fn the_owner_of_our_name_is_not_contradicted() {
    let mut harness = Harness::new(0);
    harness.pull(&push_pull(&[(&member(1), state::ALIVE), (&moved(0, 1), state::ALIVE)], None));
    harness.machine.announce(harness.now);
    harness.machine.leave(harness.now);
    harness.run(5.0);
    assert!(harness.effects.contains(&Effect::Conflict { address: address(99) }));
    assert!(harness.effects.contains(&Effect::Left));
    assert_eq!(harness.sent(&[]), []);
}

#[test]
fn members_of_another_datacenter_are_kept_out() {
    let mut harness = Harness::new(1);
    let tags = Tags::new(&[("dc".into(), "dc2".into())].into());
    harness.receive(&alive(&Member { tags, ..member(2) }));
    assert_eq!(harness.status("m2"), None);
}

#[test]
fn the_dead_of_a_push_pull_are_probed_first() {
    let mut harness = Harness::new(4);
    harness.down = vec![2];
    harness.pull(&push_pull(&[(&member(1), state::DEAD), (&member(2), state::DEAD)], None));
    assert_eq!(harness.status("m2"), Some(Status::Suspect));
    harness.run(5.0);
    assert_eq!(
        [harness.status("m1"), harness.status("m2")],
        [Status::Alive, Status::Failed].map(Some)
    );
}

#[test]
fn state_is_exchanged_and_a_failed_server_is_redialled() {
    let mut harness = Harness::new(4);
    harness.claim(kind::DEAD, "m1", 5, "m2");
    harness.claim(kind::DEAD, "m4", 5, "m2");
    harness.run(600.0);
    let (joins, syncs): (Vec<_>, Vec<_>) =
        harness.push_pulls().into_iter().partition(|it| it.1.join);
    assert!(!joins.is_empty() && joins.iter().all(|(to, _)| *to == address(1)));
    assert!((19..=20).contains(&syncs.len()));
    assert_eq!(syncs[5].1.nodes.iter().map(|it| it.name).collect::<Vec<_>>(), ["m0", "m2", "m3"]);
}

#[test]
fn the_gone_are_reaped() {
    let mut harness = Harness::new(2);
    harness.tell(&[kind::USER, serf_kind::LEAVE], &Intent { l_time: 1, node: "m1", prune: false });
    harness.claim(kind::DEAD, "m1", 5, "m1");
    harness.claim(kind::DEAD, "m2", 5, "m1");
    for (hours, remaining) in [(23, 2), (25, 1), (71, 1), (73, 0)] {
        harness.machine.handle_timeout(harness.now + Duration::from_secs(hours * 3600));
        assert_eq!(harness.machine.members().count(), remaining);
    }
}

#[test]
fn the_members_are_capped_and_the_gone_make_room() {
    let mut harness = Harness::new(0);
    let template = member(1);
    for id in 1..=MAX_MEMBERS {
        harness.machine.members.insert(Member { name: format!("n{id}"), ..template.clone() });
    }
    harness.receive(&alive(&template));
    assert_eq!(harness.status("m1"), None);
    harness.claim(kind::DEAD, "n1", 5, "n2");
    harness.receive(&alive(&template));
    assert_eq!([harness.status("m1"), harness.status("n1")], [Some(Status::Alive), None]);
}

#[test]
fn a_flood_is_capped_and_does_not_delay_a_refutation() {
    let mut queue = Queue::default();
    queue.push(Topic::OwnState, b"own");
    (0..2 * MAX_QUEUED).for_each(|_| queue.push(Topic::Other, b"x"));
    let mut sent = Vec::new();
    while !queue.is_empty() {
        let mut parts = Vec::new();
        queue.fill(&mut parts, 9, 4);
        assert_eq!(unpack(&compound(parts.clone())), parts);
        sent.extend(parts);
    }
    assert_eq!((&sent[0][..], sent.len()), (&b"own"[..], 4 * MAX_QUEUED));
}
