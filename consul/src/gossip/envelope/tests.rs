use super::*;

fn hex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

fn ring(length: u8) -> Keyring {
    Keyring::new(Key::new(&Vec::from_iter(0..length)).unwrap())
}

/// Feeds the bytes one at a time.
fn read(keyring: Option<&Keyring>, bytes: &[u8]) -> Result<Option<Vec<u8>>, Unreadable> {
    let mut reader = StreamReader::default();
    bytes.chunks(1).find_map(|byte| reader.push(keyring, byte).transpose()).transpose()
}

fn compressed(plain: &[u8]) -> Vec<u8> {
    let packed = weezl::encode::Encoder::new(weezl::BitOrder::Lsb, 8).encode(plain).unwrap();
    let mut message = vec![COMPRESSED];
    msgpack::encode(
        &std::collections::BTreeMap::from([("Buf", serde_bytes::Bytes::new(&packed))]),
        &mut message,
    );
    message
}

#[test]
fn an_ack_from_consul_is_opened_and_a_key_problem_is_named() {
    let wire = hex(
        "0a000000400133c04120fe4a32ecf469ad3685610d549bae018c61b2ae014a811368eaea3c57dc1a4d740d\
             4a84c9b7aeecdf6edb7ed6ea6afa39b4aaaf91d983a9ffdb3aa6",
    );
    let ack = hex("0282a75061796c6f6164c0a55365714e6f07");
    assert_eq!(read(Some(&ring(16)), &wire), Ok(Some(ack.clone())));
    assert_eq!(read(None, &compressed(&ack)), Ok(Some(ack.clone())));
    assert_eq!(read(Some(&ring(32)), &wire), Err(Unreadable::WrongKey));
    assert_eq!(read(None, &wire), Err(Unreadable::KeyNeeded));
    assert_eq!(read(Some(&ring(16)), &ack), Err(Unreadable::NotEncrypted));
}

#[test]
fn what_is_sealed_opens_under_any_installed_key() {
    for length in [16, 24, 32] {
        let (sender, mut receiver) = (ring(length), Keyring::new(Key::new(&[7; 16]).unwrap()));
        receiver.install(sender.primary().clone());
        let packet = seal_packet(Some(&sender), vec![0, 0xc0]).unwrap();
        assert_eq!(open_packet(Some(&receiver), &packet), Ok(vec![0, 0xc0]));
        let stream = seal_stream(Some(&sender), vec![0, 0xc0]).unwrap();
        assert_eq!(read(Some(&receiver), &stream), Ok(Some(vec![0, 0xc0])));
    }
}

#[test]
fn a_plaintext_push_pull_ends_after_its_nodes_and_state() {
    let mut message = vec![PUSH_PULL];
    msgpack::encode(
        &serde_json::json!({"Nodes": 2, "UserStateLen": 3, "Join": false}),
        &mut message,
    );
    message.extend([0x80, 0x80, 0xc1, 0xc1, 0xc1]);
    assert_eq!(read(None, &message[..message.len() - 1]), Ok(None));
    assert_eq!(read(None, &message), Ok(Some(message)));
}

#[test]
fn damage_and_bombs_are_refused() {
    let bomb = compressed(&vec![0; 1 << 20]);
    assert_eq!(open_packet(None, &bomb), Err(Unreadable::TooLarge(MAX_PACKET_BYTES)));
    assert_eq!(
        read(Some(&ring(16)), b"\x0a\xff\xff\xff\xff"),
        Err(Unreadable::TooLarge(MAX_STREAM_BYTES))
    );
    let claim = b"\x08\x81\xaaUserMsgLen\xce\xff\xff\xff\xff";
    assert_eq!(read(None, claim), Err(Unreadable::TooLarge(MAX_STREAM_BYTES)));
    assert!(open_packet(None, &bomb[..bomb.len() - 1]).is_err());

    let mut checked = [&[CHECKSUMMED][..], &crc32fast::hash(b"\0a").to_be_bytes(), b"\0a"].concat();
    assert_eq!(open_packet(None, &checked), Ok(b"\0a".to_vec()));
    checked[6] ^= 1;
    assert!(open_packet(None, &checked).is_err());
}
