use super::*;

fn hex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

#[test]
fn consuls_own_ping_and_ack_are_understood() {
    let ping = hex(concat!(
        "0085a44e6f6465a473696465a55365714e6f02aa536f7572636541646472a47f000a01",
        "aa536f757263654e6f6465a26731aa536f75726365506f7274cd5209"
    ));
    let mut harness = Harness::new(0);
    harness.machine.me.name = "side".into();
    harness.receive(&ping);
    assert_eq!(
        harness.sent(&[]),
        [("127.0.10.1:21001".parse().unwrap(), &b"\x02\x81\xa5SeqNo\x02"[..])]
    );
    let ack = hex("0282a75061796c6f6164c0a55365714e6f07");
    assert_eq!(decode(&ack[1..]), Ok(ProbeReply { seq_no: 7 }));
}

#[test]
fn fields_have_gos_names() {
    fn fields(body: &impl Serialize) -> String {
        let bytes = encode(&[], body);
        let map: BTreeMap<&str, serde::de::IgnoredAny> = decode(&bytes).unwrap();
        map.into_keys().collect::<Vec<_>>().join(" ")
    }
    assert_eq!(fields(&Alive::default()), "Addr Incarnation Meta Node Port Vsn");
    assert_eq!(fields(&PushPullHeader::default()), "Join Nodes UserStateLen");
    assert_eq!(
        fields(&SerfState::default()),
        "EventLTime LTime LeftMembers QueryLTime StatusLTimes"
    );
    assert_eq!(fields(&Response::default()), "Flags From ID LTime Payload");
    assert_eq!(fields(&KeyResponse::default()), "Keys Message PrimaryKey Result");
    assert_eq!(fields(&UdpAddr::default()), "IP Port Zone");
}

#[test]
fn bytes_come_as_text_as_binary_or_as_nil() {
    assert_eq!(decode(b"\xa2\xff\x00"), Ok(Raw(b"\xff\x00")));
    assert_eq!(decode(b"\xd9\x01a"), Ok(Raw(b"a")));
    assert_eq!(decode(b"\xc4\x01a"), Ok(Raw(b"a")));
    assert_eq!(decode(b"\xc0"), Ok(Raw(b"")));
}

#[test]
fn a_peek_learns_the_members_and_adds_none() {
    let mut harness = Harness::new(2);
    harness.claim(kind::DEAD, "m2", 5, "m1");
    let reply = harness.machine.handle_stream(&peek_request(), harness.now).unwrap().unwrap();
    let members = read_members(&reply).unwrap();
    let statuses: Vec<_> = members.iter().map(|member| member.status).collect();
    assert_eq!(statuses, [Status::Alive, Status::Alive, Status::Failed]);
    assert_eq!((members[1].tags.get("role"), members[1].tags.get("port")), (Some("consul"), None));
    assert_eq!(harness.machine.members().count(), 2);

    let refusal = encode(&[kind::ERROR], &ErrorReply { error: "too busy".into() });
    assert!(read_members(&refusal).unwrap_err().0.contains("too busy"));
}

#[test]
fn a_bad_part_does_not_spoil_a_compound_and_nesting_is_limited() {
    let mut harness = Harness::new(0);
    let mixed = compound(vec![vec![99], alive(&member(1))]);
    let nested = (0..9).fold(alive(&member(2)), |inner, _| compound(vec![inner, vec![]]));
    for packet in [mixed, nested] {
        assert!(harness.machine.handle_packet(address(1), &packet, harness.now).is_err());
    }
    assert_eq!([harness.status("m1"), harness.status("m2")], [Some(Status::Alive), None]);
}

#[test]
fn no_damaged_message_causes_a_panic() {
    let mut harness = Harness::new(4);
    let (l_time, incarnation) = (u64::MAX, u32::MAX);
    let times = Some([("m0", l_time), ("m1", l_time)].into());
    let state =
        SerfState { status_l_times: times, left_members: Some(vec!["m0"]), ..Default::default() };
    let query = Query { l_time, flags: 1, relay_factor: 255, ..serf::query("_serf_use-key", 1) };
    let mut samples = vec![
        alive(&Member { incarnation, ..member(2) }),
        encode(&[kind::SUSPECT], &Claim { incarnation, node: "m0", from: "m1" }),
        encode(&[kind::DEAD], &Claim { incarnation, node: "m3", from: "m1" }),
        encode(&[kind::USER, serf_kind::LEAVE], &Intent { l_time, node: "m3", prune: true }),
        encode(&[kind::USER, serf_kind::QUERY], &query),
        encode(&[kind::USER], &UserHeader { user_msg_len: usize::MAX }),
        encode(&[kind::PUSH_PULL], &PushPullHeader { nodes: usize::MAX, ..Default::default() }),
        push_pull(&[(&member(1), state::DEAD), (&member(4), state::ALIVE)], Some(state)),
    ];
    samples.push(compound(samples[..5].to_vec()));
    let mut rng = Rng::with_seed(7);
    for _ in 0..10_000 {
        let mut message = rng.choice(&samples).unwrap().clone();
        for _ in 0..rng.usize(..3) {
            let at = rng.usize(..message.len());
            message[at] = rng.u8(..);
        }
        message.truncate(rng.usize(..message.len() * 8));
        let _ = harness.machine.handle_packet(address(1), &message, harness.now);
        let _ = harness.machine.handle_stream(&message, harness.now);
        let _ = harness.machine.handle_reply(&message, harness.now);
        harness.run(0.01);
        harness.effects.clear();
    }
}

#[test]
fn what_would_take_long_to_read_is_refused_unread() {
    let mut harness = Harness::new(1);
    let push_pull = |nodes, user_state_len| {
        let header = PushPullHeader { nodes, user_state_len, join: false };
        [encode(&[kind::PUSH_PULL], &header), vec![0; nodes + user_state_len]].concat()
    };
    assert!(
        harness.machine.handle_stream(&push_pull(MAX_RECORDS, MAX_SERF_STATE), harness.now).is_ok()
    );
    for request in [
        push_pull(MAX_RECORDS + 1, 0),
        push_pull(0, MAX_SERF_STATE + 1),
        encode(&[kind::USER], &UserHeader { user_msg_len: MAX_SERF_MESSAGE + 1 }),
    ] {
        let refusal = harness.machine.handle_stream(&request, harness.now).unwrap_err();
        assert!(refusal.0.contains("over the limit"), "{refusal}");
    }

    let any = encode(&[1], &TagFilter { tag: "dc", expr: "." });
    for count in [16, 17] {
        let filters = Some(vec![Raw(&any); count]);
        let query = Query { filters, flags: 1, ..serf::query("any", count as _) };
        harness.tell(&[kind::USER, serf_kind::QUERY], &query);
        assert_eq!(harness.sent(&[kind::USER, serf_kind::RESPONSE]).len(), 1);
    }
}
