//! Handles the messages that say that a member is alive, suspect or dead.
//!
//! Each handler also gets the original bytes, if there are any, so that it can pass them on
//! unchanged.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::members::{Death, MAX_NAME};
use super::queue::Topic;
use super::serf::Phase;
use super::wire::{Alive, Claim, encode, kind};
use super::{Effect, Machine, Member, Status, Timing};

/// A suspicion has its shortest timeout once this many other members have confirmed it.
const CONFIRMATIONS: usize = 2;
/// An unconfirmed suspicion lasts this many times longer.
const UNCONFIRMED_FACTOR: f64 = 6.0;

pub(super) struct Suspicion {
    since: Instant,
    reporters: Vec<String>,
    /// The number of reporters above which more make no difference.
    enough: usize,
    shortest: Duration,
}

impl Suspicion {
    fn new(reporter: &str, pool_size: usize, timing: Timing, now: Instant) -> Self {
        Self {
            since: now,
            reporters: vec![reporter.into()],
            enough: if pool_size < CONFIRMATIONS + 2 { 1 } else { CONFIRMATIONS + 1 },
            shortest: (timing.probe_interval * timing.suspicion_mult)
                .mul_f64((pool_size as f64).log10().max(1.0)),
        }
    }

    /// Adds a reporter, and returns whether that shortened the timeout.
    fn confirm(&mut self, reporter: &str) -> bool {
        let counts =
            self.reporters.len() < self.enough && self.reporters.iter().all(|it| it != reporter);
        if counts {
            self.reporters.push(reporter.into());
        }
        counts
    }

    pub(super) fn restart(&mut self, now: Instant) {
        self.since = now;
    }

    /// Ends the timeout now. Another member has already declared the suspect dead, so one probe can
    /// decide.
    pub(super) fn expire(&mut self) {
        self.shortest = Duration::ZERO;
    }

    fn deadline(&self) -> Instant {
        let certainty = match self.enough {
            1 => 1.0,
            enough => (self.reporters.len() as f64).log(enough as f64),
        };
        self.since
            + self.shortest.mul_f64(UNCONFIRMED_FACTOR - certainty * (UNCONFIRMED_FACTOR - 1.0))
    }
}

impl Machine {
    pub(super) fn on_alive(&mut self, alive: &Alive, original: Option<&[u8]>, now: Instant) {
        if alive.node == self.me.name {
            return self.on_own_record(alive);
        }
        let address = alive.addr.with_port(alive.port);
        let mut intent = None;
        if let Some(known) = self.members.get_mut(alive.node) {
            let is_newer = if known.stale || known.is_long_dead(now) {
                true
            } else if address == Some(known.address) {
                alive.incarnation > known.incarnation
            } else {
                known.death.is_some_and(|death| death.voluntary)
            };
            if !is_newer {
                return;
            }
            intent = Some((known.intent_time, known.leaving && known.is_live()));
        }
        let Some(mut member) = Member::new(alive).filter(|it| !self.is_foreign(it)) else { return };
        (member.intent_time, member.leaving) =
            intent.or_else(|| self.serf.take_early_intent(alive.node)).unwrap_or_default();
        let was_known = |known: &Member| known.is_live() && known.record() == member.record();
        let is_repeat = self.members.get(alive.node).is_some_and(was_known);
        if self.members.insert(member) && !is_repeat {
            self.suspicions.remove(alive.node);
            self.broadcast(alive.node, kind::ALIVE, alive, original);
        }
    }

    /// Consul refuses members of another datacenter, so we must not bring any in.
    fn is_foreign(&self, member: &Member) -> bool {
        let is_elsewhere = member.tags != self.me.tags
            && self.me.tags.get("dc").is_some_and(|ours| member.tags.get("dc") != Some(ours));
        is_elsewhere || !self.options.allows(member.address.ip())
    }

    fn on_own_record(&mut self, alive: &Alive) {
        let Some(address) = alive.addr.with_port(alive.port) else { return };
        if address != self.me.address {
            self.effects.push_back(Effect::Conflict { address });
        } else if alive.incarnation > self.me.incarnation || alive.meta != self.me.tags.raw() {
            self.refute(alive.incarnation);
        }
    }

    pub(super) fn on_suspect(&mut self, claim: &Claim, original: Option<&[u8]>, now: Instant) {
        if claim.node == self.me.name {
            return self.on_claim_about_us(claim);
        }
        let pool_size = self.pool_size();
        let Some(member) = self.members.get_mut(claim.node) else { return };
        if !member.is_live()
            || claim.incarnation < member.incarnation
            || claim.from.len() > MAX_NAME
        {
            return;
        }
        member.incarnation = claim.incarnation;
        member.status = Status::Suspect;
        match self.suspicions.get_mut(claim.node).map(|it| it.confirm(claim.from)) {
            Some(false) => return,
            Some(true) => {}
            None => {
                self.suspicions.insert(
                    claim.node.into(),
                    Suspicion::new(claim.from, pool_size, self.options.timing, now),
                );
            }
        }
        self.broadcast(claim.node, kind::SUSPECT, claim, original);
    }

    pub(super) fn on_dead(&mut self, claim: &Claim, original: Option<&[u8]>, now: Instant) {
        if claim.node == self.me.name {
            return self.on_claim_about_us(claim);
        }
        let death = Death { at: now, voluntary: claim.from == claim.node };
        if self.members.mark_dead(claim.node, claim.incarnation, death) {
            self.suspicions.remove(claim.node);
            self.broadcast(claim.node, kind::DEAD, claim, original);
        }
    }

    fn on_claim_about_us(&mut self, claim: &Claim) {
        if claim.incarnation >= self.me.incarnation {
            self.local_health.adjust_awareness(1);
            self.refute(claim.incarnation);
        }
    }

    /// Announces a higher incarnation to override a claim about us, unless that claim is already
    /// outdated.
    pub(super) fn refute(&mut self, incarnation: u32) {
        if incarnation >= self.me.incarnation && self.may_announce() {
            self.me.incarnation = incarnation.saturating_add(1);
            self.queue.push(Topic::OwnState, &encode(&[kind::ALIVE], &self.me.record().as_alive()));
        }
    }

    /// Returns false once we are leaving, and while another member has our name.
    pub(super) fn may_announce(&self) -> bool {
        self.phase == Phase::Running && !self.name_is_taken
    }

    /// Drops a suspicion without gossiping that, because only the suspect itself can refute it to
    /// others.
    pub(super) fn clear_suspicion(&mut self, name: &str) {
        self.suspicions.remove(name);
        if let Some(member) = self.members.get_mut(name).filter(|it| it.status == Status::Suspect) {
            member.status = Status::Alive;
            self.members_changed = true;
        }
    }

    /// Returns the member whose suspicion timed out first, if any has.
    pub(super) fn overdue_suspect(&self, now: Instant) -> Option<&Member> {
        let deadlines = self.suspicions.iter().map(|(name, it)| (it.deadline(), name));
        let (deadline, name) = deadlines.min()?;
        self.members.get(name).filter(|_| deadline <= now && !self.is_cut_off(now))
    }

    fn broadcast(&mut self, name: &str, kind: u8, body: &impl Serialize, original: Option<&[u8]>) {
        self.members_changed = true;
        let topic = Topic::State(name.into());
        match original {
            Some(message) => self.queue.push(topic, message),
            None => self.queue.push(topic, &encode(&[kind], body)),
        }
    }
}
