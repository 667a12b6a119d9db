//! Tests one machine under scripted input, and whole pools on a simulated network.

mod membership;
mod messages;
mod network;
mod probes;
mod serf;
mod simulation;

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::Serialize;

use super::wire::*;
use super::*;

const FIRST_IP: u32 = 0x0a00_0001;

fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

fn address(id: usize) -> SocketAddr {
    (Ipv4Addr::from(FIRST_IP + id as u32), 8301).into()
}

/// Returns member `id`, named `m{id}`. The first three are servers.
fn machine(id: usize, seed: u64, now: Instant) -> Machine {
    let tags = [("dc", "dc1"), ("role", if id < 3 { "consul" } else { "node" })];
    let tags = tags.map(|(name, value)| (name.into(), value.into())).into();
    let local = Local { name: format!("m{id}"), address: address(id), tags, incarnation: 5 };
    Machine::new(local, None, seed, now)
}

fn member(id: usize) -> Member {
    machine(id, 0, Instant::now()).me
}

fn alive(member: &Member) -> Vec<u8> {
    encode(&[kind::ALIVE], &member.record().as_alive())
}

fn push_pull(members: &[(&Member, u8)], serf: Option<SerfState>) -> Vec<u8> {
    let nodes = members.iter().map(|&(member, state)| NodeState { state, ..member.record() });
    PushPull { nodes: nodes.collect(), serf, join: false }.encode()
}

fn unpack(packet: &[u8]) -> Vec<&[u8]> {
    if packet[0] == kind::COMPOUND { parts(&packet[1..]).unwrap() } else { vec![packet] }
}

/// The member `m0`, whose peers answer its probes and say nothing else.
struct Harness {
    machine: Machine,
    now: Instant,
    /// The peers that do not answer.
    down: Vec<usize>,
    /// Every effect except probes over UDP. Compound packets are split into their parts.
    effects: Vec<Effect>,
}

impl Harness {
    fn new(peers: usize) -> Self {
        let now = Instant::now();
        let mut machine = machine(0, 1, now);
        for id in 1..=peers {
            machine.members.insert(member(id));
        }
        Self { machine, now, down: Vec::new(), effects: Vec::new() }
    }

    fn receive(&mut self, packet: &[u8]) {
        self.machine.handle_packet(address(1), packet, self.now).unwrap();
        self.collect();
    }

    fn tell(&mut self, kinds: &[u8], body: &impl Serialize) -> Vec<u8> {
        let message = encode(kinds, body);
        self.receive(&message);
        message
    }

    fn claim(&mut self, kind: u8, node: &str, incarnation: u32, from: &str) -> Vec<u8> {
        self.tell(&[kind], &Claim { incarnation, node, from })
    }

    fn pull(&mut self, reply: &[u8]) {
        self.machine.handle_reply(reply, self.now).unwrap();
        self.collect();
    }

    fn run(&mut self, duration: f64) {
        let end = self.now + seconds(duration);
        while self.machine.next_deadline() <= end {
            self.now = self.now.max(self.machine.next_deadline());
            self.machine.handle_timeout(self.now);
            self.collect();
        }
        self.now = end;
    }

    fn collect(&mut self) {
        while let Some(effect) = self.machine.poll_effect() {
            let Effect::Send { to, message } = effect else {
                self.effects.push(effect);
                continue;
            };
            assert!(message.len() <= MAX_PACKET);
            let is_up = self.down.iter().all(|&id| address(id) != to);
            for part in unpack(&message) {
                let answer = match part[0] {
                    kind::PING => kind::ACK,
                    kind::INDIRECT_PING => kind::NACK,
                    _ => {
                        self.effects.push(Effect::Send { to, message: part.into() });
                        continue;
                    }
                };
                if is_up {
                    let answer = encode(&[answer], &decode::<ProbeReply>(&part[1..]).unwrap());
                    self.machine.handle_packet(to, &answer, self.now).unwrap();
                }
            }
        }
    }

    fn status(&self, name: &str) -> Option<Status> {
        Some(self.machine.members.get(name)?.status)
    }

    /// Returns the messages sent that start with `prefix`.
    fn sent(&self, prefix: &[u8]) -> Vec<(SocketAddr, &[u8])> {
        let sent = self.effects.iter().filter_map(|effect| match effect {
            Effect::Send { to, message } if message.starts_with(prefix) => {
                Some((*to, &message[..]))
            }
            _ => None,
        });
        sent.collect()
    }

    fn push_pulls(&self) -> Vec<(SocketAddr, PushPull<'_>)> {
        let dials = self.effects.iter().filter_map(|effect| match effect {
            Effect::Dial { to, request } => {
                Some((*to, PushPull::decode(request, usize::MAX).ok()?))
            }
            _ => None,
        });
        dials.collect()
    }
}
