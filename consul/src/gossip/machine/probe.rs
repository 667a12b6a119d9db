//! Failure detection: our own probes, and those that we make for others.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::wire::{Answer, Claim, IndirectPing, Ping, Raw, encode, kind};
use super::{Effect, Machine, Member, Status};

const INTERVAL: Duration = Duration::from_secs(1);
const ACK_WAIT: Duration = Duration::from_millis(500);
/// A helper waits [`ACK_WAIT`] before its nack, which then has to travel.
const HELP_WAIT: Duration = Duration::from_millis(750);
const HELPERS: usize = 3;
/// Pings under way for others. More are ignored, which the asker takes for loss.
pub(super) const MAX_ERRANDS: usize = 256;

pub(super) struct Prober {
    sequence: u32,
    next_probe: Instant,
    probe: Option<Probe>,
    /// Oldest first.
    errands: VecDeque<Errand>,
    /// The last member to ack. It can vouch for us even when most others are dead.
    witness: Option<SocketAddr>,
}

struct Probe {
    seq_no: u32,
    /// As it was when the probe began.
    target: Member,
    /// Its suspicion has run out, and this is its last chance.
    decisive: bool,
    asked_for_help: bool,
    nacked: bool,
    deadline: Instant,
}

struct Errand {
    seq_no: u32,
    asker: SocketAddr,
    answer: Answer,
    wants_nack: bool,
    deadline: Instant,
}

impl Prober {
    pub(super) fn new(rng: &mut Rng, now: Instant) -> Self {
        Self {
            sequence: rng.u32(..1 << 30),
            next_probe: now + INTERVAL.mul_f64(rng.f64()),
            probe: None,
            errands: VecDeque::new(),
            witness: None,
        }
    }

    pub(super) fn next_deadline(&self) -> Instant {
        let own = self.probe.as_ref().map_or(self.next_probe, |probe| probe.deadline);
        self.errands.front().map_or(own, |errand| own.min(errand.deadline))
    }

    /// Drops what is under way, without a conclusion.
    pub(super) fn abandon(&mut self, now: Instant) {
        self.probe = None;
        self.errands.clear();
        self.next_probe = now;
    }

    fn next_seq_no(&mut self) -> u32 {
        self.sequence = self.sequence.wrapping_add(1);
        self.sequence
    }
}

impl Machine {
    pub(super) fn ack_for(&self, ping: &Ping) -> Option<Vec<u8>> {
        let is_for_us = ping.node.is_empty() || ping.node == self.me.name;
        is_for_us.then(|| encode(&[kind::ACK], &Answer { seq_no: ping.seq_no }))
    }

    pub(super) fn on_ping(&mut self, ping: &Ping, from: SocketAddr) {
        if let Some(ack) = self.ack_for(ping) {
            let to = ping.source_addr.with_port(ping.source_port).unwrap_or(from);
            self.send_with_gossip(to, vec![ack]);
        }
    }

    pub(super) fn on_indirect_ping(&mut self, ask: &IndirectPing, from: SocketAddr, now: Instant) {
        let Some(target) = ask.target.with_port(ask.port) else { return };
        if self.prober.errands.len() >= MAX_ERRANDS {
            return;
        }
        let seq_no = self.prober.next_seq_no();
        self.prober.errands.push_back(Errand {
            seq_no,
            asker: ask.source_addr.with_port(ask.source_port).unwrap_or(from),
            answer: Answer { seq_no: ask.seq_no },
            wants_nack: ask.nack,
            deadline: now + ACK_WAIT,
        });
        self.send(target, self.ping(seq_no, ask.node));
    }

    pub(super) fn on_ack(&mut self, seq_no: u32, now: Instant) {
        if let Some(probe) = self.prober.probe.take_if(|probe| probe.seq_no == seq_no) {
            self.contact.reached(now);
            self.contact.strain(-1);
            self.prober.witness = Some(probe.target.address);
            if let Some(member) = self.members.get_mut(&probe.target.name) {
                member.stale = false;
            }
            if probe.decisive {
                self.acquit(&probe.target.name);
            }
        } else if let Some(at) = self.prober.errands.iter().position(|it| it.seq_no == seq_no)
            && let Some(errand) = self.prober.errands.remove(at)
        {
            self.send(errand.asker, encode(&[kind::ACK], &errand.answer));
        }
    }

    pub(super) fn on_nack(&mut self, seq_no: u32, now: Instant) {
        if let Some(probe) = self.prober.probe.as_mut().filter(|probe| probe.seq_no == seq_no) {
            probe.nacked = true;
            self.contact.answered(now);
        }
    }

    pub(super) fn run_probes(&mut self, now: Instant) {
        while self.prober.errands.front().is_some_and(|errand| errand.deadline <= now) {
            if let Some(errand) = self.prober.errands.pop_front().filter(|it| it.wants_nack) {
                self.send(errand.asker, encode(&[kind::NACK], &errand.answer));
            }
        }
        match self.prober.probe.take_if(|probe| probe.deadline <= now) {
            Some(probe) if probe.asked_for_help => self.conclude(&probe, now),
            Some(probe) => self.ask_for_help(probe, now),
            None => {}
        }
        if self.prober.probe.is_none() && now >= self.prober.next_probe {
            self.prober.next_probe = now + INTERVAL * self.contact.slowdown();
            self.start_probe(now);
        }
    }

    fn start_probe(&mut self, now: Instant) {
        if !self.me.is_live() {
            return;
        }
        let overdue = self.overdue_suspect(now).cloned();
        let decisive = overdue.is_some();
        let target = overdue.or_else(|| self.members.next_to_probe(&mut self.rng).cloned());
        let Some(target) = target else { return };
        let seq_no = self.prober.next_seq_no();
        let mut parts = vec![self.ping(seq_no, &target.name)];
        if target.status == Status::Suspect {
            // Tell it first-hand, so that it can refute.
            parts.push(encode(&[kind::SUSPECT], &claim(&target, &self.me.name)));
        }
        self.send_with_gossip(target.address, parts);
        let deadline = now + ACK_WAIT;
        self.prober.probe = Some(Probe {
            seq_no,
            target,
            decisive,
            asked_for_help: false,
            nacked: false,
            deadline,
        });
    }

    fn ask_for_help(&mut self, probe: Probe, now: Instant) {
        let Probe { seq_no, target, .. } = &probe;
        let can_help = |it: &Member| it.status == Status::Alive && it.name != target.name;
        let mut helpers = self.members.pick(HELPERS, &mut self.rng, can_help);
        let witness = self.prober.witness;
        helpers.extend(witness.filter(|it| *it != target.address && !helpers.contains(it)));
        let ask = IndirectPing {
            seq_no: *seq_no,
            target: Raw(&target.ip),
            port: target.address.port(),
            node: &target.name,
            nack: true,
            source_addr: Raw(&self.me.ip),
            source_port: self.me.address.port(),
            source_node: &self.me.name,
        };
        let ask = encode(&[kind::INDIRECT_PING], &ask);
        for helper in helpers {
            self.send(helper, ask.clone());
        }
        let request = self.ping(*seq_no, &target.name);
        self.effects.push_back(Effect::Dial { to: target.address, request });
        let deadline = self.prober.next_probe.max(now + HELP_WAIT);
        self.prober.probe = Some(Probe { asked_for_help: true, deadline, ..probe });
    }

    /// The target has not answered by any route.
    fn conclude(&mut self, probe: &Probe, now: Instant) {
        if !probe.decisive {
            self.contact.missed();
        }
        if !probe.nacked {
            // Nor has anyone else, so the fault may well be ours.
            return self.contact.met_silence();
        }
        let name = &probe.target.name;
        let moved = self.members.get(name).is_none_or(|it| it.address != probe.target.address);
        if moved || self.is_cut_off(now) {
            return;
        }
        let us = self.me.name.clone();
        if probe.decisive && self.suspicions.contains_key(name) {
            self.on_dead(&claim(&probe.target, &us), None, now);
        } else {
            self.on_suspect(&claim(&probe.target, &us), None, now);
        }
    }

    fn ping(&self, seq_no: u32, node: &str) -> Vec<u8> {
        let (source_addr, source_port) = (Raw(&self.me.ip), self.me.address.port());
        let ping = Ping { seq_no, node, source_addr, source_port, source_node: &self.me.name };
        encode(&[kind::PING], &ping)
    }
}

pub(super) fn claim<'a>(about: &'a Member, from: &'a str) -> Claim<'a> {
    Claim { incarnation: about.incarnation, node: &about.name, from }
}
