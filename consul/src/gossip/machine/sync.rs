//! Push/pull, which joins the pool and repairs what gossip missed, and the other periodic tasks.

use std::time::{Duration, Instant};

use super::members::MAX_MEMBERS;
use super::wire::{Claim, PushPull, state};
use super::{Effect, Machine, Member, Status};
use crate::msgpack::Malformed;

const INTERVAL: Duration = Duration::from_secs(30);
/// Failed and departed members are remembered for as long as Consul's agents remember them.
const KEEP_FAILED: Duration = Duration::from_secs(72 * 3600);
const KEEP_LEFT: Duration = Duration::from_secs(24 * 3600);

pub(super) struct PeriodicTasks {
    /// This is `None` while we are alone, because the interval depends on the pool's size.
    next_sync: Option<Instant>,
    next_reap: Instant,
}

impl PeriodicTasks {
    pub(super) fn new(now: Instant) -> Self {
        Self { next_sync: None, next_reap: now + INTERVAL }
    }

    pub(super) fn sync_soon(&mut self, now: Instant) {
        self.next_sync = Some(now);
    }
}

/// Returns a push/pull that lists nobody, so it does not join the pool.
pub(in crate::gossip) fn peek_request() -> Vec<u8> {
    PushPull::default().encode()
}

/// Returns the members in the reply to a push/pull.
pub(in crate::gossip) fn read_members(reply: &[u8]) -> Result<Vec<Member>, Malformed> {
    let nodes = PushPull::decode(reply, MAX_MEMBERS)?.nodes;
    let members = nodes.iter().filter_map(|node| {
        let status = match node.state {
            state::ALIVE => Status::Alive,
            state::SUSPECT => Status::Suspect,
            state::DEAD => Status::Failed,
            state::LEFT => Status::Left,
            _ => return None,
        };
        Some(Member { status, ..Member::new(&node.as_alive())? })
    });
    Ok(members.collect())
}

impl Machine {
    /// Returns a push/pull that lists only us, because what a joining member knows of others is out
    /// of date.
    pub(in crate::gossip) fn join_request(&self) -> Vec<u8> {
        self.push_pull(&[&self.me], true, |_| true)
    }

    /// Returns a push/pull with the members whose state we know to be current.
    pub(super) fn state(&self, now: Instant) -> Vec<u8> {
        let mut members = vec![&self.me];
        if !self.is_cut_off(now) {
            members.extend(self.members.iter().filter(|member| !member.stale));
        }
        self.push_pull(&members, false, |member| !member.is_long_dead(now))
    }

    /// Encodes a push/pull. Serf remembers members for longer than memberlist, so memberlist's part
    /// has only those for which `listed` is true.
    fn push_pull(
        &self,
        members: &[&Member],
        join: bool,
        listed: impl Fn(&Member) -> bool,
    ) -> Vec<u8> {
        let nodes = members.iter().filter(|it| listed(it)).map(|it| it.record()).collect();
        PushPull { nodes, serf: Some(self.serf.state(members)), join }.encode()
    }

    /// Handles the reply to a push/pull that we sent.
    pub(super) fn on_pulled(&mut self, theirs: &PushPull, now: Instant) {
        self.name_is_taken = theirs.nodes.iter().any(|node| {
            node.name == self.me.name
                && node.state <= state::SUSPECT
                && node.addr.with_port(node.port) != Some(self.me.address)
        });
        let was_alone = self.members.live() == 0;
        self.local_health.record_ack(now);
        self.merge(theirs, now);
        if was_alone {
            // These members are new only to us, so there is no need to gossip about them.
            self.queue.drop_messages_about_others();
        }
        // Members that are still stale vanished while we were cut off. A peer that lists only
        // itself may be cut off too, so its list shows nothing.
        if theirs.nodes.len() > 1 {
            self.forget(|it| it.stale && it.status == Status::Alive);
        }
    }

    pub(super) fn merge(&mut self, theirs: &PushPull, now: Instant) {
        let us = self.me.name.clone();
        for node in &theirs.nodes {
            let claim = |from| Claim { incarnation: node.incarnation, node: node.name, from };
            match node.state {
                state::ALIVE => self.on_alive(&node.as_alive(), None, now),
                state::LEFT => self.on_dead(&claim(node.name), None, now),
                // The peer may be the one that was cut off, so we only suspect the members that it
                // calls dead.
                state::SUSPECT | state::DEAD => {
                    self.on_suspect(&claim(&us), None, now);
                    let is_current = |it: &Member| it.incarnation == node.incarnation;
                    if node.state == state::DEAD
                        && self.members.get(node.name).is_some_and(is_current)
                        && let Some(suspicion) = self.suspicions.get_mut(node.name)
                    {
                        suspicion.expire();
                    }
                }
                _ => {}
            }
        }
        if let Some(serf) = &theirs.serf {
            self.merge_serf(serf, now);
        }
    }

    pub(super) fn run_periodic_tasks(&mut self, now: Instant) {
        if !self.me.leaving {
            self.sync_if_due(now);
        }
        if now >= self.periodic.next_reap {
            self.periodic.next_reap = now + INTERVAL;
            self.serf.expire_early_intents(now);
            self.forget(|member| {
                let keep = if member.status == Status::Left { KEEP_LEFT } else { KEEP_FAILED };
                member.death.is_some_and(|death| now > death.at + keep)
            });
            self.redial();
        }
    }

    fn sync_if_due(&mut self, now: Instant) {
        // The interval grows with the pool, from 33 members on.
        let doublings = self.pool_size().next_power_of_two().ilog2();
        let interval = INTERVAL * doublings.saturating_sub(4).max(1);
        match self.periodic.next_sync {
            _ if self.members.live() == 0 => self.periodic.next_sync = None,
            None => self.periodic.next_sync = Some(now + interval.mul_f64(0.5 + self.rng.f64())),
            Some(due) if due <= now => {
                self.periodic.next_sync = Some(now + interval);
                let mut peers = self
                    .members
                    .pick(1, &mut self.rng, |it| it.status == Status::Alive && !it.stale);
                if let Some(to) = peers.pop() {
                    self.effects.push_back(Effect::Dial { to, request: self.state(now) });
                }
            }
            Some(_) => {}
        }
    }

    /// Reconnects after a partition. As in Serf, the whole pool tries each failed server about once
    /// in each interval.
    fn redial(&mut self) {
        let is_lost = |member: &Member| member.status == Status::Failed && member.is_server();
        let lost = self.members.iter().filter(|member| is_lost(member)).count();
        if self.may_announce()
            && self.rng.usize(..self.pool_size()) < lost
            && let Some(to) = self.members.pick(1, &mut self.rng, is_lost).pop()
        {
            self.effects.push_back(Effect::Dial { to, request: self.join_request() });
        }
    }

    /// Drops members. `unwanted` must be false for suspects, or their suspicions would be left
    /// behind.
    pub(super) fn forget(&mut self, unwanted: impl Fn(&Member) -> bool) {
        self.members_changed |= self.members.retain(|member| !unwanted(member));
    }
}
