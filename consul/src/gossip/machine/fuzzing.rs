//! The fuzz target's entry point to the envelope and the machine. Nothing is sent anywhere.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use super::wire::{self, Raw, kind};
use super::{Effect, Local, Machine, read_members};
use crate::gossip::envelope::{self, StreamReader};
use crate::gossip::keyring::{Key, Keyring};

// The two lowest bits of a step's first byte say how the message arrives. The others choose its
// layers.
const DATAGRAM: u8 = 0;
const REQUEST: u8 = 1;
const REPLY: u8 = 2;
const CHECKSUM: u8 = 4;
const COMPRESS: u8 = 8;
const ENCRYPT: u8 = 16;
const LEAVE: u8 = 32;

const TICK: Duration = Duration::from_millis(250);

/// Feeds steps to one member. The layers are added here, so that any input gets past them.
pub fn gossip<'s>(steps: impl Iterator<Item = &'s [u8]>) {
    let address = |host| SocketAddr::from((Ipv4Addr::new(127, 0, 0, host), 8301));
    let keyring = Key::new(&[7; 16]).ok().map(Keyring::new);
    let tags = [("dc".into(), "dc1".into())].into();
    let local = Local { name: "m1".into(), address: address(1), tags, incarnation: 1 };
    let mut now = Instant::now();
    let mut machine = Machine::new(local, keyring.clone(), 1, now);
    for (&how, message) in steps.filter_map(<[u8]>::split_first) {
        let keyring = keyring.as_ref().filter(|_| how & ENCRYPT != 0);
        let packed = if how & COMPRESS == 0 { message.to_vec() } else { compressed(message) };
        match how & 3 {
            DATAGRAM => {
                if let Some(opened) = by_datagram(keyring, packed, how & CHECKSUM != 0) {
                    assert!(how & COMPRESS == 0 || opened == message);
                    let _ = machine.handle_packet(address(2), &opened, now);
                }
            }
            REQUEST => {
                let request = by_stream(keyring, packed);
                if let Some(Ok(Some(reply))) = request.map(|it| machine.handle_stream(&it, now)) {
                    check_stream(reply);
                }
            }
            REPLY => drop(by_stream(keyring, packed).map(|it| machine.handle_reply(&it, now))),
            _ => {
                for _ in 0..message.first().copied().unwrap_or(1) {
                    now += TICK;
                    machine.handle_timeout(now);
                    assert!(machine.next_deadline() > now, "its driver would spin");
                }
            }
        }
        if how & LEAVE != 0 {
            machine.leave(now);
        }
        check(&mut machine);
    }
}

fn compressed(plain: &[u8]) -> Vec<u8> {
    let packed = weezl::encode::Encoder::new(weezl::BitOrder::Lsb, 8).encode(plain);
    wire::encode(&[kind::COMPRESSED], &BTreeMap::from([("Buf", Raw(&packed.unwrap_or_default()))]))
}

fn by_datagram(keyring: Option<&Keyring>, mut packet: Vec<u8>, checksum: bool) -> Option<Vec<u8>> {
    if checksum {
        let sum = crc32fast::hash(&packet).to_be_bytes();
        packet = [&[kind::CHECKSUMMED][..], &sum, &packet].concat();
    }
    if keyring.is_some() {
        assert!(envelope::open_packet(keyring, &packet).is_err(), "a forgery was opened");
    }
    envelope::open_packet(keyring, &envelope::seal_packet(keyring, packet)?).ok()
}

/// Sends a message through a stream, and checks that the size of the reads makes no difference.
fn by_stream(keyring: Option<&Keyring>, message: Vec<u8>) -> Option<Vec<u8>> {
    let bytes = envelope::seal_stream(keyring, message)?;
    let read = |size| {
        let mut reader = StreamReader::default();
        bytes.chunks(size).find_map(|chunk| reader.push(keyring, chunk).transpose())
    };
    let whole = read(usize::MAX);
    assert_eq!(whole, read(7));
    whole?.ok()
}

/// Checks that we can read a message that we wrote.
fn check_stream(message: Vec<u8>) {
    if message[0] == kind::PUSH_PULL {
        assert!(read_members(&message).is_ok_and(|members| members[0].name == "m1"));
    }
    assert_eq!(by_stream(None, message.clone()), Some(message));
}

fn check(machine: &mut Machine) {
    while let Some(effect) = machine.poll_effect() {
        match effect {
            Effect::Send { to, message } => {
                assert!(to.port() != 0 && !to.ip().is_unspecified() && !to.ip().is_multicast());
                assert!(message.len() <= wire::MAX_PACKET);
                assert!(message[0] != kind::COMPOUND || wire::parts(&message[1..]).is_ok());
            }
            Effect::Dial { request, .. } => check_stream(request),
            _ => {}
        }
    }
    let Machine { me, members, suspicions, .. } = machine;
    let mut names = BTreeSet::from([&me.name]);
    for member in members.iter() {
        assert!(names.insert(&member.name), "two members have one name");
        assert!(members.get(&member.name).is_some_and(|found| found.name == member.name));
    }
    assert_eq!(members.live(), members.iter().filter(|member| member.is_live()).count());
    assert!(suspicions.keys().all(|name| members.get(name).is_some_and(|it| it.is_live())));
}
