//! Push/pull, which joins the pool and repairs what gossip missed, and the other slow chores.

use std::time::{Duration, Instant};

use super::members::MAX_MEMBERS;
use super::wire::{Claim, PushPull, state};
use super::{Effect, Machine, Member, Status};
use crate::msgpack::Malformed;

const INTERVAL: Duration = Duration::from_secs(30);
/// As long as Consul's agents remember them.
const KEEP_FAILED: Duration = Duration::from_secs(72 * 3600);
const KEEP_LEFT: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Chores {
    /// Unset while we are alone, since it depends on the pool's size.
    next_sync: Option<Instant>,
    next_sweep: Instant,
}

impl Chores {
    pub(super) fn new(now: Instant) -> Self {
        Self { next_sync: None, next_sweep: now + INTERVAL }
    }

    pub(super) fn sync_soon(&mut self, now: Instant) {
        self.next_sync = Some(now);
    }
}

/// A push/pull that lists nobody, so it joins nothing.
pub(in crate::gossip) fn peek_request() -> Vec<u8> {
    PushPull::default().encode()
}

/// The members in the reply to a push/pull.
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
    /// It lists only us: whoever has to join knows nothing that is current.
    pub(in crate::gossip) fn join_request(&self) -> Vec<u8> {
        self.push_pull(&[&self.me], true, |_| true)
    }

    /// What we can vouch for.
    pub(super) fn state(&self, now: Instant) -> Vec<u8> {
        let mut members = vec![&self.me];
        if !self.is_cut_off(now) {
            members.extend(self.members.iter().filter(|member| !member.stale));
        }
        self.push_pull(&members, false, |member| !member.is_buried(now))
    }

    /// Serf remembers members for longer than memberlist, whose part has only those `listed`.
    fn push_pull(
        &self,
        members: &[&Member],
        join: bool,
        listed: impl Fn(&Member) -> bool,
    ) -> Vec<u8> {
        let nodes = members.iter().filter(|it| listed(it)).map(|it| it.record()).collect();
        PushPull { nodes, serf: Some(self.serf.state(members)), join }.encode()
    }

    /// The reply to a push/pull of ours.
    pub(super) fn on_pulled(&mut self, theirs: &PushPull, now: Instant) {
        self.name_is_taken = theirs.nodes.iter().any(|node| {
            node.name == self.me.name
                && node.state <= state::SUSPECT
                && node.addr.with_port(node.port) != Some(self.me.address)
        });
        let was_alone = self.members.live() == 0;
        self.contact.reached(now);
        self.merge(theirs, now);
        if was_alone {
            // It is all news to us, and to nobody else.
            self.queue.drop_hearsay();
        }
        // Those who vanished while we were away. A peer that lists only itself knows no better.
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
                // The peer may be the one that was cut off, so its dead get a hearing.
                state::SUSPECT | state::DEAD => {
                    self.on_suspect(&claim(&us), None, now);
                    let is_current = |it: &Member| it.incarnation == node.incarnation;
                    if node.state == state::DEAD
                        && self.members.get(node.name).is_some_and(is_current)
                        && let Some(suspicion) = self.suspicions.get_mut(node.name)
                    {
                        suspicion.cut_short();
                    }
                }
                _ => {}
            }
        }
        if let Some(serf) = &theirs.serf {
            self.merge_serf(serf, now);
        }
    }

    pub(super) fn run_chores(&mut self, now: Instant) {
        if !self.me.leaving {
            self.sync_if_due(now);
        }
        if now >= self.chores.next_sweep {
            self.chores.next_sweep = now + INTERVAL;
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
        match self.chores.next_sync {
            _ if self.members.live() == 0 => self.chores.next_sync = None,
            None => self.chores.next_sync = Some(now + interval.mul_f64(0.5 + self.rng.f64())),
            Some(due) if due <= now => {
                self.chores.next_sync = Some(now + interval);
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

    /// Heals a partition. As in Serf, the whole pool tries each failed server about once a sweep.
    fn redial(&mut self) {
        let is_lost = |member: &Member| member.status == Status::Failed && member.is_server();
        let lost = self.members.iter().filter(|member| is_lost(member)).count();
        if self.speaks_for_itself()
            && self.rng.usize(..self.pool_size()) < lost
            && let Some(to) = self.members.pick(1, &mut self.rng, is_lost).pop()
        {
            self.effects.push_back(Effect::Dial { to, request: self.join_request() });
        }
    }

    /// `unwanted` must spare suspects, whose suspicions would be left behind.
    pub(super) fn forget(&mut self, unwanted: impl Fn(&Member) -> bool) {
        self.members_changed |= self.members.retain(|member| !unwanted(member));
    }
}
