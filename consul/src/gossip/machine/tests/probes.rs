use super::super::probe::MAX_ERRANDS;
use super::*;

fn indirect_ping(seq_no: u32, target: &Member) -> Vec<u8> {
    let (node, port, target) = (&*target.name, target.address.port(), Raw(&target.ip));
    let ask = IndirectPing { seq_no, target, port, node, nack: true, ..Default::default() };
    encode(&[kind::INDIRECT_PING], &ask)
}

/// The whole seconds until `m1` has failed.
fn time_to_fail(bench: &mut Bench) -> Option<u32> {
    (1..100).find(|_| {
        bench.run(1.0);
        bench.status("m1") == Some(Status::Failed)
    })
}

#[test]
fn only_pings_for_us_are_acked() {
    for (node, acked) in [("m0", true), ("", true), ("m9", false)] {
        let mut bench = Bench::new(0);
        let ping = bench.tell(&[kind::PING], &Ping { seq_no: 7, node, ..Default::default() });
        let ack = acked.then(|| encode(&[kind::ACK], &Answer { seq_no: 7 }));
        assert_eq!(bench.sent(&[]).pop(), ack.as_deref().map(|ack| (address(1), ack)));
        assert_eq!(bench.machine.handle_stream(&ping, bench.now), Ok(ack));
    }
}

#[test]
fn an_indirect_ping_gets_an_ack_or_a_nack() {
    let mut bench = Bench::new(3);
    bench.down = vec![3];
    bench.receive(&indirect_ping(70, &member(2)));
    (0..2 * MAX_ERRANDS).for_each(|_| bench.receive(&indirect_ping(71, &member(3))));
    bench.run(0.49);
    assert_eq!(bench.sent(&[]), [(address(1), &encode(&[kind::ACK], &Answer { seq_no: 70 })[..])]);
    bench.run(0.02);
    assert_eq!(bench.sent(&encode(&[kind::NACK], &Answer { seq_no: 71 })).len(), MAX_ERRANDS);
}

#[test]
fn an_ack_over_tcp_is_enough() {
    let mut bench = Bench::new(2);
    bench.down = vec![1];
    let mut peer = machine(1, 0, bench.now);
    for _ in 0..200 {
        bench.run(0.1);
        if let Some(Effect::Dial { request, .. }) = bench.effects.pop() {
            let reply = peer.handle_stream(&request, bench.now).unwrap().unwrap();
            bench.pull(&reply);
        }
        assert_eq!(bench.status("m1"), Some(Status::Alive));
    }
}

#[test]
fn a_silent_member_is_suspected_and_then_declared_dead() {
    let mut bench = Bench::new(2);
    bench.down = vec![1];
    assert!(matches!(time_to_fail(&mut bench), Some(6..=10)));
    bench.run(1.0);
    for kind in [kind::SUSPECT, kind::DEAD] {
        let claim = encode(&[kind], &Claim { incarnation: 5, node: "m1", from: "m0" });
        assert!(!bench.sent(&claim).is_empty());
    }
}

#[test]
fn confirmations_shorten_a_suspicion() {
    for (accusers, expected) in
        [(["m0"; 3], 25..=28), (["m0", "m2", "m2"], 12..=15), (["m0", "m2", "m3"], 5..=8)]
    {
        let mut bench = Bench::new(5);
        bench.down = vec![1];
        for from in accusers {
            bench.claim(kind::SUSPECT, "m1", 5, from);
        }
        let time = time_to_fail(&mut bench).unwrap();
        assert!(expected.contains(&time), "{accusers:?}: {time}");
    }
}

#[test]
fn a_suspect_that_answers_is_acquitted_even_if_its_refutation_was_lost() {
    let mut bench = Bench::new(2);
    bench.claim(kind::SUSPECT, "m1", 5, "m2");
    assert_eq!(time_to_fail(&mut bench), None);
    assert_eq!(bench.status("m1"), Some(Status::Alive));
}

#[test]
fn one_who_is_cut_off_accuses_nobody_and_vouches_for_nobody() {
    for peers in [1, 2, 20] {
        let mut bench = Bench::new(peers);
        bench.run(3.0);
        assert!(!bench.machine.is_cut_off(bench.now));
        bench.down = (1..=peers).collect();
        bench.run(8.0);
        assert!(bench.machine.is_cut_off(bench.now));
        bench.run(120.0);
        bench.down.clear();
        bench.run(3.0);
        assert!(!bench.machine.is_cut_off(bench.now));
        assert!(bench.machine.members().all(|member| member.status == Status::Alive));
        assert!(bench.sent(&[kind::SUSPECT]).is_empty() && bench.sent(&[kind::DEAD]).is_empty());
        assert!(!bench.sent(&alive(&Member { incarnation: 6, ..member(0) })).is_empty());
        // Itself, and the one that answered.
        assert_eq!(bench.push_pulls().last().unwrap().1.nodes.len(), 2);
    }
}

#[test]
fn after_a_long_absence_the_pool_is_believed() {
    let mut bench = Bench::new(3);
    bench.now += seconds(300.0);
    let restarted = Member { name: "m2".into(), incarnation: 1, ..member(99) };
    bench.pull(&push_pull(&[(&member(1), state::ALIVE), (&restarted, state::ALIVE)], None));
    let known: Vec<_> = bench.machine.members().map(|member| member.address).collect();
    assert_eq!(known, [address(1), address(99)]);
}

#[test]
fn a_freeze_slows_probes_down_and_does_not_count_against_suspects() {
    let mut bench = Bench::new(2);
    bench.down = vec![1];
    bench.claim(kind::SUSPECT, "m1", 5, "m2");
    bench.now += seconds(4.5);
    bench.machine.handle_timeout(bench.now);
    assert_eq!(bench.machine.contact.slowdown(), 3);
    bench.collect();
    assert!(matches!(time_to_fail(&mut bench), Some(5..)));
    bench.run(10.0);
    assert_eq!(bench.machine.contact.slowdown(), 1);
}
