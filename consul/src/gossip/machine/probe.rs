//! Detects failed members, with our own probes and with those that we make for other members.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::wire::{Claim, IndirectPing, Ping, ProbeReply, Raw, encode, kind};
use super::{Effect, Machine, Member, Status, Timing};

/// A helper sends its nack after the probe's timeout, and the nack then needs time to arrive.
const NACK_DELAY: Duration = Duration::from_millis(250);
const HELPERS: usize = 3;
/// The most pings in flight for other members. Further requests are ignored, as if they were lost.
pub(super) const MAX_INDIRECT_PROBES: usize = 256;

pub(super) struct Prober {
    sequence: u32,
    next_probe: Instant,
    probe: Option<Probe>,
    /// The pings in flight for other members, the oldest first.
    indirect_probes: VecDeque<IndirectProbe>,
    /// The last member that acked. It is always asked to help, so we get a nack even when most
    /// others are dead.
    last_responder: Option<SocketAddr>,
}

struct Probe {
    seq_no: u32,
    /// The target as it was when the probe began.
    target: Member,
    /// Whether the target's suspicion has timed out, so that missing this probe makes it dead.
    is_final: bool,
    asked_for_help: bool,
    nacked: bool,
    deadline: Instant,
}

struct IndirectProbe {
    seq_no: u32,
    asker: SocketAddr,
    answer: ProbeReply,
    wants_nack: bool,
    deadline: Instant,
}

impl Prober {
    pub(super) fn new(rng: &mut Rng, now: Instant) -> Self {
        Self {
            sequence: rng.u32(..1 << 30),
            next_probe: now + Timing::default().probe_interval.mul_f64(rng.f64()),
            probe: None,
            indirect_probes: VecDeque::new(),
            last_responder: None,
        }
    }

    pub(super) fn next_deadline(&self) -> Instant {
        let own = self.probe.as_ref().map_or(self.next_probe, |probe| probe.deadline);
        self.indirect_probes.front().map_or(own, |indirect| own.min(indirect.deadline))
    }

    /// Drops the probes in flight, and concludes nothing from them.
    pub(super) fn abandon(&mut self, now: Instant) {
        self.probe = None;
        self.indirect_probes.clear();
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
        is_for_us.then(|| encode(&[kind::ACK], &ProbeReply { seq_no: ping.seq_no }))
    }

    pub(super) fn on_ping(&mut self, ping: &Ping, from: SocketAddr) {
        if let Some(ack) = self.ack_for(ping) {
            let to = ping.source_addr.with_port(ping.source_port).unwrap_or(from);
            self.send_with_gossip(to, vec![ack]);
        }
    }

    pub(super) fn on_indirect_ping(&mut self, ask: &IndirectPing, from: SocketAddr, now: Instant) {
        let Some(target) = ask.target.with_port(ask.port) else { return };
        if self.prober.indirect_probes.len() >= MAX_INDIRECT_PROBES {
            return;
        }
        let seq_no = self.prober.next_seq_no();
        self.prober.indirect_probes.push_back(IndirectProbe {
            seq_no,
            asker: ask.source_addr.with_port(ask.source_port).unwrap_or(from),
            answer: ProbeReply { seq_no: ask.seq_no },
            wants_nack: ask.nack,
            deadline: now + self.options.timing.probe_timeout,
        });
        self.send(target, self.ping(seq_no, ask.node));
    }

    pub(super) fn on_ack(&mut self, seq_no: u32, now: Instant) {
        if let Some(probe) = self.prober.probe.take_if(|probe| probe.seq_no == seq_no) {
            self.local_health.record_ack(now);
            self.local_health.adjust_awareness(-1);
            self.prober.last_responder = Some(probe.target.address);
            if let Some(member) = self.members.get_mut(&probe.target.name) {
                member.stale = false;
            }
            if probe.is_final {
                self.clear_suspicion(&probe.target.name);
            }
        } else if let Some(at) =
            self.prober.indirect_probes.iter().position(|it| it.seq_no == seq_no)
            && let Some(indirect) = self.prober.indirect_probes.remove(at)
        {
            self.send(indirect.asker, encode(&[kind::ACK], &indirect.answer));
        }
    }

    pub(super) fn on_nack(&mut self, seq_no: u32, now: Instant) {
        if let Some(probe) = self.prober.probe.as_mut().filter(|probe| probe.seq_no == seq_no) {
            probe.nacked = true;
            self.local_health.record_answer(now);
        }
    }

    pub(super) fn run_probes(&mut self, now: Instant) {
        while self.prober.indirect_probes.front().is_some_and(|indirect| indirect.deadline <= now) {
            if let Some(indirect) =
                self.prober.indirect_probes.pop_front().filter(|it| it.wants_nack)
            {
                self.send(indirect.asker, encode(&[kind::NACK], &indirect.answer));
            }
        }
        match self.prober.probe.take_if(|probe| probe.deadline <= now) {
            Some(probe) if probe.asked_for_help => self.conclude(&probe, now),
            Some(probe) => self.ask_for_help(probe, now),
            None => {}
        }
        if self.prober.probe.is_none() && now >= self.prober.next_probe {
            self.prober.next_probe =
                now + self.options.timing.probe_interval * self.local_health.slowdown();
            self.start_probe(now);
        }
    }

    fn start_probe(&mut self, now: Instant) {
        if !self.me.is_live() {
            return;
        }
        let overdue = self.overdue_suspect(now).cloned();
        let is_final = overdue.is_some();
        let target = overdue.or_else(|| self.members.next_to_probe(&mut self.rng).cloned());
        let Some(target) = target else { return };
        let seq_no = self.prober.next_seq_no();
        let mut parts = vec![self.ping(seq_no, &target.name)];
        if target.status == Status::Suspect {
            // The suspect is told directly, so that it can refute the suspicion.
            parts.push(encode(&[kind::SUSPECT], &claim(&target, &self.me.name)));
        }
        self.send_with_gossip(target.address, parts);
        let deadline = now + self.options.timing.probe_timeout;
        self.prober.probe = Some(Probe {
            seq_no,
            target,
            is_final,
            asked_for_help: false,
            nacked: false,
            deadline,
        });
    }

    fn ask_for_help(&mut self, probe: Probe, now: Instant) {
        let Probe { seq_no, target, .. } = &probe;
        let can_help = |it: &Member| it.status == Status::Alive && it.name != target.name;
        let mut helpers = self.members.pick(HELPERS, &mut self.rng, can_help);
        let last_responder = self.prober.last_responder;
        helpers.extend(last_responder.filter(|it| *it != target.address && !helpers.contains(it)));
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
        let deadline =
            self.prober.next_probe.max(now + self.options.timing.probe_timeout + NACK_DELAY);
        self.prober.probe = Some(Probe { asked_for_help: true, deadline, ..probe });
    }

    /// Ends a probe whose target has not answered directly, through a helper or over TCP.
    fn conclude(&mut self, probe: &Probe, now: Instant) {
        if !probe.is_final {
            self.local_health.record_miss();
        }
        if !probe.nacked {
            // No helper answered either, so the fault may be ours.
            return self.local_health.record_silence();
        }
        let name = &probe.target.name;
        let moved = self.members.get(name).is_none_or(|it| it.address != probe.target.address);
        if moved || self.is_cut_off(now) {
            return;
        }
        let us = self.me.name.clone();
        if probe.is_final && self.suspicions.contains_key(name) {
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
