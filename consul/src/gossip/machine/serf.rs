//! Serf's clocks, and its intents. An intent announces a join or a leave, so that a leave is not
//! mistaken for a failure.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use super::members::{Death, MAX_NAME};
use super::probe::claim;
use super::queue::Topic;
use super::wire::{self, Event, Intent, Raw, SerfState, decode, encode, kind, serf_kind};
use super::{Effect, Machine, Member, Status};
use crate::gossip::event::UserEvent;
use crate::msgpack::Malformed;

/// How many events, and how many queries, are remembered. Anything older counts as seen.
pub(super) const MAX_SEEN: usize = 1024;
/// The most intents that are kept for members that we do not know yet.
const MAX_EARLY_INTENTS: usize = 1024;
const KEEP_EARLY_INTENTS: Duration = Duration::from_secs(300);
/// The longest that each of the two steps of leaving may take.
const LEAVE_STEP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Running,
    BroadcastingIntent { until: Instant },
    BroadcastingDeath { until: Instant },
    Left,
}

/// A Lamport clock.
#[derive(Default)]
struct Clock(u64);

impl Clock {
    fn observe(&mut self, time: u64) {
        self.0 = self.0.max(time.saturating_add(1));
    }

    fn catch_up(&mut self, other: u64) {
        self.0 = self.0.max(other);
    }
}

/// The events or the queries that this member has received.
#[derive(Default)]
pub(super) struct Seen {
    clock: Clock,
    latest: BTreeSet<(u64, u64)>,
}

impl Seen {
    pub(super) fn is_new(&mut self, time: u64, id: u64) -> bool {
        self.clock.observe(time);
        self.latest.insert((time, id))
            && (self.latest.len() <= MAX_SEEN || self.latest.pop_first() != Some((time, id)))
    }
}

struct EarlyIntent {
    time: u64,
    leaving: bool,
    heard: Instant,
}

#[derive(Default)]
pub(super) struct Serf {
    clock: Clock,
    events: Seen,
    pub(super) queries: Seen,
    early_intents: HashMap<String, EarlyIntent>,
}

impl Serf {
    pub(super) fn state<'a>(&self, members: &[&'a Member]) -> SerfState<'a> {
        let left = members.iter().filter(|member| member.status == Status::Left);
        // Serf ignores a time of zero, unless the member has left.
        let timed = members.iter().filter(|it| it.intent_time > 0);
        SerfState {
            l_time: self.clock.0,
            status_l_times: Some(timed.map(|it| (it.name.as_str(), it.intent_time)).collect()),
            left_members: Some(left.map(|member| member.name.as_str()).collect()),
            event_l_time: self.events.clock.0,
            query_l_time: self.queries.clock.0,
        }
    }

    /// Returns the time of a member's early intent, and whether the intent is to leave.
    pub(super) fn take_early_intent(&mut self, name: &str) -> Option<(u64, bool)> {
        self.early_intents.remove(name).map(|intent| (intent.time, intent.leaving))
    }

    pub(super) fn expire_early_intents(&mut self, now: Instant) {
        self.early_intents.retain(|_, intent| now < intent.heard + KEEP_EARLY_INTENTS);
    }

    /// Stores an intent, and returns whether to pass it on. One that cannot be stored is not passed
    /// on, or it would circulate for ever.
    fn keep_early_intent(&mut self, intent: &Intent, leaving: bool, now: Instant) -> bool {
        let is_newer = match self.early_intents.get(intent.node) {
            Some(known) => intent.l_time > known.time,
            None => self.early_intents.len() < MAX_EARLY_INTENTS && intent.node.len() <= MAX_NAME,
        };
        if is_newer {
            let early = EarlyIntent { time: intent.l_time, leaving, heard: now };
            self.early_intents.insert(intent.node.into(), early);
        }
        is_newer
    }
}

impl Machine {
    /// Tells the pool that we have joined. Call it after the reply to a join.
    pub(in crate::gossip) fn announce(&mut self, _now: Instant) {
        if self.may_announce() {
            self.queue.push(Topic::OwnState, &encode(&[kind::ALIVE], &self.me.record().as_alive()));
            self.declare(serf_kind::JOIN);
        }
    }

    /// Starts to leave. [`Effect::Left`] follows within about four seconds.
    pub(in crate::gossip) fn leave(&mut self, now: Instant) {
        if self.phase != Phase::Running {
            return;
        }
        self.me.leaving = true;
        // If another member has our name, a leave would announce that member's departure.
        if self.members.live() == 0 || self.name_is_taken {
            return self.finish_leaving();
        }
        self.declare(serf_kind::LEAVE);
        self.phase = Phase::BroadcastingIntent { until: now + LEAVE_STEP };
    }

    pub(super) fn continue_leaving(&mut self, now: Instant) {
        let was_sent = |topic, until| now >= until || !self.queue.holds(&topic);
        match self.phase {
            Phase::BroadcastingIntent { until } if was_sent(Topic::OwnIntent, until) => {
                self.me.death = Some(Death { at: now, voluntary: true });
                let dead = encode(&[kind::DEAD], &claim(&self.me, &self.me.name));
                self.queue.push(Topic::OwnState, &dead);
                self.phase = Phase::BroadcastingDeath { until: now + LEAVE_STEP };
            }
            Phase::BroadcastingDeath { until } if was_sent(Topic::OwnState, until) => {
                self.finish_leaving();
            }
            _ => {}
        }
    }

    /// Sends an event, and returns the number of live members.
    ///
    /// Gossip alone may miss a member while many others are failing, so each gets a copy at once.
    pub(in crate::gossip) fn send_event(&mut self, event: &UserEvent) -> usize {
        let (name, payload) = (event.name.as_str(), Raw(&event.payload));
        let event = Event { l_time: self.serf.events.clock.0.max(1), name, payload };
        self.serf.events.is_new(event.l_time, digest(&event));
        let message = encode(&[kind::USER, serf_kind::EVENT], &event);
        self.queue.push(Topic::Other, &message);
        let live =
            Vec::from_iter(self.members.iter().filter(|it| it.is_live()).map(|it| it.address));
        live.iter().for_each(|to| self.send(*to, message.clone()));
        live.len()
    }

    fn finish_leaving(&mut self) {
        self.phase = Phase::Left;
        self.effects.push_back(Effect::Left);
    }

    fn declare(&mut self, intent_kind: u8) {
        let l_time = self.serf.clock.0.max(1);
        self.serf.clock.observe(l_time);
        self.me.intent_time = l_time;
        let intent = Intent { l_time, node: &self.me.name, prune: false };
        self.queue.push(Topic::OwnIntent, &encode(&[kind::USER, intent_kind], &intent));
    }

    /// Handles a Serf message, which starts with memberlist's type byte.
    pub(super) fn on_serf(&mut self, message: &[u8], now: Instant) -> Result<(), Malformed> {
        let (serf_kind, body) = wire::split(wire::split(message)?.1)?;
        match serf_kind {
            serf_kind::JOIN | serf_kind::LEAVE => {
                let intent: Intent = decode(body)?;
                if self.on_intent(&intent, serf_kind == serf_kind::LEAVE, now) {
                    self.queue.push(Topic::Intent(intent.node.into()), message);
                }
            }
            serf_kind::EVENT => {
                let event: Event = decode(body)?;
                if self.serf.events.is_new(event.l_time, digest(&event)) {
                    self.queue.push(Topic::Other, message);
                    let event = UserEvent::new(event.name, event.payload.0);
                    self.effects.extend(event.map(Effect::Event));
                }
            }
            serf_kind::QUERY => self.on_query(&decode(body)?, message),
            serf_kind::RELAY => self.on_relay(body)?,
            // We send no queries, so the response is for an earlier owner of this address.
            serf_kind::RESPONSE => {}
            other => return Err(Malformed(format!("Serf message type {other} is unknown"))),
        }
        Ok(())
    }

    /// Handles an intent, and returns whether to pass it on.
    fn on_intent(&mut self, intent: &Intent, leaving: bool, now: Instant) -> bool {
        self.serf.clock.observe(intent.l_time);
        if intent.node == self.me.name {
            // A leave in our name comes from `consul force-leave`, or from an earlier run.
            if leaving && intent.l_time > self.me.intent_time && self.may_announce() {
                self.declare(serf_kind::JOIN);
            }
            return false;
        }
        let Some(member) = self.members.get_mut(intent.node) else {
            return self.serf.keep_early_intent(intent, leaving, now);
        };
        if intent.l_time <= member.intent_time {
            return false;
        }
        member.intent_time = intent.l_time;
        member.leaving = leaving;
        if leaving && !member.is_live() {
            self.members_changed |= member.status != Status::Left;
            member.status = Status::Left;
            if intent.prune {
                self.forget(|member| member.name == intent.node);
                self.serf.keep_early_intent(intent, leaving, now);
            }
        }
        true
    }

    pub(super) fn merge_serf(&mut self, theirs: &SerfState, now: Instant) {
        self.serf.clock.catch_up(theirs.l_time);
        self.serf.events.clock.catch_up(theirs.event_l_time);
        self.serf.queries.clock.catch_up(theirs.query_l_time);
        let Some(times) = &theirs.status_l_times else { return };
        let left: BTreeSet<_> = theirs.left_members.iter().flatten().collect();
        for (node, &time) in times {
            let is_open = |member: &Member| member.status != Status::Left;
            if *node == self.me.name || self.members.get(node).is_some_and(is_open) {
                // As in Serf, a leave is taken to be later than the time listed for it.
                let leaving = left.contains(node);
                let l_time = time.saturating_add(leaving.into());
                self.on_intent(&Intent { l_time, node, prune: false }, leaving, now);
            }
        }
    }
}

fn digest(event: &Event) -> u64 {
    let mut hasher = DefaultHasher::new();
    (event.name, event.payload.0).hash(&mut hasher);
    hasher.finish()
}
