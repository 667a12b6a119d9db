//! memberlist and Serf as a state machine. It takes messages and the time, and returns effects.
//!
//! It is more cautious than memberlist. It suspects a member, and later declares it dead, only
//! after a probe that the member missed and that another member answered.

mod claims;
#[cfg(fuzzing)]
pub(super) mod fuzzing;
mod local_health;
mod members;
mod probe;
mod query;
mod queue;
mod serf;
mod sync;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Instant;

use fastrand::Rng;

use self::claims::Suspicion;
use self::local_health::LocalHealth;
use self::members::Members;
pub(super) use self::members::{Member, Status, Tags};
use self::probe::Prober;
use self::queue::Queue;
use self::serf::{Phase, Serf};
use self::sync::PeriodicTasks;
pub(super) use self::sync::{peek_request, read_members};
use self::wire::{ProbeReply, PushPull, UserHeader, decode, kind};
use super::event::UserEvent;
use super::keyring::Keyring;
use super::{GossipOptions, Timing};
use crate::msgpack::{self, Malformed};

/// Consul does not nest compounds at all.
const MAX_NESTING: u8 = 2;
/// Serf allows an event 9 KiB, and a query less.
const MAX_SERF_MESSAGE: usize = 64 << 10;

/// The identity of this member.
pub(super) struct Local {
    pub(super) name: String,
    pub(super) address: SocketAddr,
    pub(super) tags: BTreeMap<String, String>,
    pub(super) incarnation: u32,
}

/// An action for the caller to carry out. The caller must take all effects after each call.
#[derive(Debug, PartialEq)]
pub(super) enum Effect {
    /// Sends a datagram, which has room left for encryption and a checksum.
    Send {
        to: SocketAddr,
        message: Vec<u8>,
    },
    /// Makes a TCP exchange, whose reply goes to [`Machine::handle_reply`].
    Dial {
        to: SocketAddr,
        request: Vec<u8>,
    },
    /// Saves the keyring. This comes before the `Send` that confirms the change.
    KeyringChanged,
    MembersChanged,
    /// Another member has sent a user event.
    Event(UserEvent),
    /// Another member claims our name.
    Conflict {
        address: SocketAddr,
    },
    /// The pool has been told that we are leaving.
    Left,
}

pub(super) struct Machine {
    me: Member,
    members: Members,
    suspicions: BTreeMap<String, Suspicion>,
    queue: Queue,
    prober: Prober,
    local_health: LocalHealth,
    serf: Serf,
    phase: Phase,
    periodic: PeriodicTasks,
    keyring: Option<Keyring>,
    options: GossipOptions,
    /// Whether the last member that we asked knows our name at another address.
    name_is_taken: bool,
    next_gossip: Instant,
    rng: Rng,
    effects: VecDeque<Effect>,
    members_changed: bool,
}

impl Machine {
    pub(super) fn new(local: Local, keyring: Option<Keyring>, seed: u64, now: Instant) -> Self {
        let mut rng = Rng::with_seed(seed);
        let ip = local.address.ip().to_canonical();
        Self {
            me: Member {
                name: local.name,
                address: (ip, local.address.port()).into(),
                tags: Tags::new(&local.tags),
                status: Status::Alive,
                ip: wire::octets(ip).into(),
                versions: wire::VERSIONS,
                incarnation: local.incarnation,
                death: None,
                intent_time: 0,
                leaving: false,
                stale: false,
            },
            members: Members::default(),
            suspicions: BTreeMap::new(),
            queue: Queue::default(),
            prober: Prober::new(&mut rng, now),
            local_health: LocalHealth::new(now),
            serf: Serf::default(),
            phase: Phase::Running,
            periodic: PeriodicTasks::new(now),
            keyring,
            options: GossipOptions::default(),
            name_is_taken: false,
            next_gossip: now + Timing::default().gossip_interval.mul_f64(rng.f64()),
            rng,
            effects: VecDeque::new(),
            members_changed: false,
        }
    }

    pub(super) fn with_options(self, options: GossipOptions) -> Self {
        let local_health = self.local_health.with_timing(options.timing);
        Self { options, local_health, ..self }
    }

    /// Handles a datagram whose encryption, checksum and compression have been removed.
    pub(super) fn handle_packet(
        &mut self,
        from: SocketAddr,
        message: &[u8],
        now: Instant,
    ) -> Result<(), Malformed> {
        self.update_local_health(now);
        self.dispatch(from, message, 0, now)
    }

    fn dispatch(
        &mut self,
        from: SocketAddr,
        message: &[u8],
        depth: u8,
        now: Instant,
    ) -> Result<(), Malformed> {
        let (kind, body) = wire::split(message)?;
        match kind {
            kind::PING => self.on_ping(&decode(body)?, from),
            kind::INDIRECT_PING => self.on_indirect_ping(&decode(body)?, from, now),
            kind::ACK => self.on_ack(decode::<ProbeReply>(body)?.seq_no, now),
            kind::NACK => self.on_nack(decode::<ProbeReply>(body)?.seq_no, now),
            kind::ALIVE => self.on_alive(&decode(body)?, Some(message), now),
            kind::SUSPECT => self.on_suspect(&decode(body)?, Some(message), now),
            kind::DEAD => self.on_dead(&decode(body)?, Some(message), now),
            kind::USER => self.on_serf(message, now)?,
            kind::COMPOUND if depth < MAX_NESTING => {
                // A bad part does not spoil the others.
                let mut outcome = Ok(());
                for part in wire::parts(body)? {
                    outcome = outcome.and(self.dispatch(from, part, depth + 1, now));
                }
                return outcome;
            }
            other => return Err(wire::unexpected(other)),
        }
        Ok(())
    }

    /// Handles a whole incoming TCP message. Returns the reply, if it has one.
    pub(super) fn handle_stream(
        &mut self,
        request: &[u8],
        now: Instant,
    ) -> Result<Option<Vec<u8>>, Malformed> {
        self.update_local_health(now);
        match wire::split(request)? {
            (kind::PING, body) => Ok(self.ack_for(&decode(body)?)),
            (kind::USER, mut body) => {
                let header: UserHeader = msgpack::decode(&mut body)?;
                wire::within(header.user_msg_len, MAX_SERF_MESSAGE, "bytes in a Serf message")?;
                let message = body.get(..header.user_msg_len).ok_or_else(wire::cut_short)?;
                self.on_serf(&[&[kind::USER], message].concat(), now).map(|()| None)
            }
            _ => {
                let theirs = PushPull::decode(request, members::MAX_MEMBERS)?;
                let ours = self.state(now);
                self.merge(&theirs, now);
                Ok(Some(ours))
            }
        }
    }

    /// Handles the reply to an [`Effect::Dial`] or to [`Self::join_request`].
    pub(super) fn handle_reply(&mut self, reply: &[u8], now: Instant) -> Result<(), Malformed> {
        self.update_local_health(now);
        match wire::split(reply)? {
            (kind::ACK, body) => self.on_ack(decode::<ProbeReply>(body)?.seq_no, now),
            _ => self.on_pulled(&PushPull::decode(reply, members::MAX_MEMBERS)?, now),
        }
        Ok(())
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        self.update_local_health(now);
        self.run_probes(now);
        if now >= self.next_gossip {
            self.next_gossip = now + self.options.timing.gossip_interval;
            self.continue_leaving(now);
            self.run_periodic_tasks(now);
            self.gossip(now);
        }
    }

    /// Returns when to call [`Self::handle_timeout`]. Any other call can make it sooner.
    pub(super) fn next_deadline(&self) -> Instant {
        self.next_gossip.min(self.prober.next_deadline())
    }

    pub(super) fn poll_effect(&mut self) -> Option<Effect> {
        let effect = self.effects.pop_front();
        effect
            .or_else(|| std::mem::take(&mut self.members_changed).then_some(Effect::MembersChanged))
    }

    /// Returns every member except this one.
    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter()
    }

    pub(super) fn keyring(&self) -> Option<&Keyring> {
        self.keyring.as_ref()
    }

    fn pool_size(&self) -> usize {
        self.members.live() + 1
    }

    fn gossip(&mut self, now: Instant) {
        if self.queue.is_empty() {
            return;
        }
        // Members that failed recently are included, so that they can refute their death.
        let listens = |member: &Member| member.status != Status::Left && !member.is_long_dead(now);
        for to in self.members.pick(self.options.timing.gossip_nodes, &mut self.rng, listens) {
            self.send_with_gossip(to, Vec::new());
        }
    }

    fn send_with_gossip(&mut self, to: SocketAddr, mut parts: Vec<Vec<u8>>) {
        let size = self.pool_size();
        self.queue.fill(&mut parts, size, self.options.timing.retransmit_mult);
        if !parts.is_empty() {
            self.send(to, wire::compound(parts));
        }
    }

    fn send(&mut self, to: SocketAddr, message: Vec<u8>) {
        if message.len() <= wire::MAX_PACKET {
            self.effects.push_back(Effect::Send { to, message });
        }
    }
}
