use super::super::probe::MAX_INDIRECT_PROBES;
use super::*;

fn indirect_ping(seq_no: u32, target: &Member) -> Vec<u8> {
    let (node, port, target) = (&*target.name, target.address.port(), Raw(&target.ip));
    let ask = IndirectPing { seq_no, target, port, node, nack: true, ..Default::default() };
    encode(&[kind::INDIRECT_PING], &ask)
}

/// Returns the whole seconds until `m1` has failed.
fn time_to_fail(harness: &mut Harness) -> Option<u32> {
    (1..100).find(|_| {
        harness.run(1.0);
        harness.status("m1") == Some(Status::Failed)
    })
}

#[test]
fn only_pings_for_us_are_acked() {
    for (node, acked) in [("m0", true), ("", true), ("m9", false)] {
        let mut harness = Harness::new(0);
        let ping = harness.tell(&[kind::PING], &Ping { seq_no: 7, node, ..Default::default() });
        let ack = acked.then(|| encode(&[kind::ACK], &ProbeReply { seq_no: 7 }));
        assert_eq!(harness.sent(&[]).pop(), ack.as_deref().map(|ack| (address(1), ack)));
        assert_eq!(harness.machine.handle_stream(&ping, harness.now), Ok(ack));
    }
}

#[test]
fn an_indirect_ping_gets_an_ack_or_a_nack() {
    let mut harness = Harness::new(3);
    harness.down = vec![3];
    harness.receive(&indirect_ping(70, &member(2)));
    (0..2 * MAX_INDIRECT_PROBES).for_each(|_| harness.receive(&indirect_ping(71, &member(3))));
    harness.run(0.49);
    assert_eq!(
        harness.sent(&[]),
        [(address(1), &encode(&[kind::ACK], &ProbeReply { seq_no: 70 })[..])]
    );
    harness.run(0.02);
    assert_eq!(
        harness.sent(&encode(&[kind::NACK], &ProbeReply { seq_no: 71 })).len(),
        MAX_INDIRECT_PROBES
    );
}

#[test]
fn an_ack_over_tcp_is_enough() {
    let mut harness = Harness::new(2);
    harness.down = vec![1];
    let mut peer = machine(1, 0, harness.now);
    for _ in 0..200 {
        harness.run(0.1);
        if let Some(Effect::Dial { request, .. }) = harness.effects.pop() {
            let reply = peer.handle_stream(&request, harness.now).unwrap().unwrap();
            harness.pull(&reply);
        }
        assert_eq!(harness.status("m1"), Some(Status::Alive));
    }
}

#[test]
fn a_silent_member_is_suspected_and_then_declared_dead() {
    let mut harness = Harness::new(2);
    harness.down = vec![1];
    assert!(matches!(time_to_fail(&mut harness), Some(6..=10)));
    harness.run(1.0);
    for kind in [kind::SUSPECT, kind::DEAD] {
        let claim = encode(&[kind], &Claim { incarnation: 5, node: "m1", from: "m0" });
        assert!(!harness.sent(&claim).is_empty());
    }
}

#[test]
fn confirmations_shorten_a_suspicion() {
    for (reporters, expected) in
        [(["m0"; 3], 25..=28), (["m0", "m2", "m2"], 12..=15), (["m0", "m2", "m3"], 5..=8)]
    {
        let mut harness = Harness::new(5);
        harness.down = vec![1];
        for from in reporters {
            harness.claim(kind::SUSPECT, "m1", 5, from);
        }
        let time = time_to_fail(&mut harness).unwrap();
        assert!(expected.contains(&time), "{reporters:?}: {time}");
    }
}

#[test]
fn a_suspect_that_answers_is_cleared_even_if_its_refutation_was_lost() {
    let mut harness = Harness::new(2);
    harness.claim(kind::SUSPECT, "m1", 5, "m2");
    assert_eq!(time_to_fail(&mut harness), None);
    assert_eq!(harness.status("m1"), Some(Status::Alive));
}

#[test]
fn a_member_that_is_cut_off_suspects_nobody_and_lists_nobody() {
    for peers in [1, 2, 20] {
        let mut harness = Harness::new(peers);
        harness.run(3.0);
        assert!(!harness.machine.is_cut_off(harness.now));
        harness.down = (1..=peers).collect();
        harness.run(8.0);
        assert!(harness.machine.is_cut_off(harness.now));
        harness.run(120.0);
        harness.down.clear();
        harness.run(3.0);
        assert!(!harness.machine.is_cut_off(harness.now));
        assert!(harness.machine.members().all(|member| member.status == Status::Alive));
        assert!(
            harness.sent(&[kind::SUSPECT]).is_empty() && harness.sent(&[kind::DEAD]).is_empty()
        );
        assert!(!harness.sent(&alive(&Member { incarnation: 6, ..member(0) })).is_empty());
        // It lists only itself and the member that answered.
        assert_eq!(harness.push_pulls().last().unwrap().1.nodes.len(), 2);
    }
}

#[test]
fn after_a_long_absence_the_pool_is_believed() {
    let mut harness = Harness::new(3);
    harness.now += seconds(300.0);
    let restarted = Member { name: "m2".into(), incarnation: 1, ..member(99) };
    harness.pull(&push_pull(&[(&member(1), state::ALIVE), (&restarted, state::ALIVE)], None));
    let known: Vec<_> = harness.machine.members().map(|member| member.address).collect();
    assert_eq!(known, [address(1), address(99)]);
}

#[test]
fn a_freeze_slows_probes_down_and_does_not_count_against_suspects() {
    let mut harness = Harness::new(2);
    harness.down = vec![1];
    harness.claim(kind::SUSPECT, "m1", 5, "m2");
    harness.now += seconds(4.5);
    harness.machine.handle_timeout(harness.now);
    assert_eq!(harness.machine.local_health.slowdown(), 3);
    harness.collect();
    assert!(matches!(time_to_fail(&mut harness), Some(5..)));
    harness.run(10.0);
    assert_eq!(harness.machine.local_health.slowdown(), 1);
}

#[test]
fn slower_timing_delays_a_failure_and_is_not_taken_for_being_cut_off() {
    let seconds_with = |timing| {
        let mut harness = Harness::new(2);
        harness.machine =
            harness.machine.with_options(GossipOptions { timing, ..Default::default() });
        harness.down = vec![1];
        time_to_fail(&mut harness).unwrap()
    };
    let usual = Timing::default();
    assert!(seconds_with(usual) <= 8);
    assert!(seconds_with(Timing { suspicion_mult: 20, ..usual }) > 20);
    assert!(seconds_with(Timing { probe_interval: seconds(13.0), ..usual }) > 52);
}
