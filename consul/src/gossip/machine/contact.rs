//! Telling our own trouble from that of others.

use std::time::{Duration, Instant};

use super::Machine;

/// Silence for this long, over two whole probes, means that we are cut off.
const SILENCE: Duration = Duration::from_secs(5);
/// Longer than the slowest probe: after this much silence no probe is needed to know.
const LONG_SILENCE: Duration = Duration::from_secs(12);
/// So many members missing in a row mean that the few who answer are cut off with us.
const MAX_MISSES: u32 = 8;
/// After this long away, the pool may have forgotten members that we think alive.
const LONG_ABSENCE: Duration = Duration::from_secs(20);
/// A timer this late means that the process was frozen or starved.
const STALL: Duration = Duration::from_secs(1);
/// Probes are at most eight times slower than usual.
const MAX_STRAIN: u32 = 7;

pub(super) struct Contact {
    /// Only an answer proves that both directions work.
    last_answer: Instant,
    /// Probes in a row to which nobody at all answered.
    silent_probes: u32,
    /// Probes in a row that their target missed.
    misses: u32,
    /// Lifeguard's awareness score.
    strain: u32,
    link: Link,
}

#[derive(Clone, Copy)]
enum Link {
    Up,
    Down { since: Instant },
    LongDown,
}

impl Contact {
    pub(super) fn new(now: Instant) -> Self {
        Self { last_answer: now, silent_probes: 0, misses: 0, strain: 0, link: Link::Up }
    }

    /// Somebody answered, if only with a nack.
    pub(super) fn answered(&mut self, now: Instant) {
        self.last_answer = now;
        self.silent_probes = 0;
    }

    /// The member that we asked for answered.
    pub(super) fn reached(&mut self, now: Instant) {
        self.answered(now);
        self.misses = 0;
    }

    pub(super) fn missed(&mut self) {
        self.misses = self.misses.saturating_add(1);
    }

    pub(super) fn met_silence(&mut self) {
        self.silent_probes = self.silent_probes.saturating_add(1);
        self.strain(1);
    }

    pub(super) fn strain(&mut self, by: i32) {
        self.strain = self.strain.saturating_add_signed(by).min(MAX_STRAIN);
    }

    /// By how much to stretch a probe. One who is cut off accuses nobody, and keeps looking.
    pub(super) fn slowdown(&self) -> u32 {
        if matches!(self.link, Link::Up) { self.strain + 1 } else { 1 }
    }

    fn is_lost(&self, now: Instant) -> bool {
        let patience = if self.silent_probes >= 2 { SILENCE } else { LONG_SILENCE };
        self.misses >= MAX_MISSES || now > self.last_answer + patience
    }
}

impl Machine {
    /// Whether we are alone, or the pool has stopped answering.
    pub(in crate::gossip) fn is_cut_off(&self, now: Instant) -> bool {
        self.members.live() == 0 || self.contact.is_lost(now)
    }

    /// Runs before each input, so that nothing is judged by what a freeze or an outage hid.
    pub(super) fn review_contact(&mut self, now: Instant) {
        if now > self.next_gossip + STALL {
            self.next_gossip = now;
            self.contact.strain(2);
            self.prober.abandon(now);
            self.suspicions.values_mut().for_each(|suspicion| suspicion.restart(now));
        }
        if self.members.live() == 0 {
            self.contact = Contact::new(now);
            return;
        }
        match (self.contact.link, self.contact.is_lost(now)) {
            (Link::Up, true) => {
                self.contact.link = Link::Down { since: self.contact.last_answer };
                self.queue.drop_hearsay();
                for name in std::mem::take(&mut self.suspicions).keys() {
                    self.acquit(name);
                }
            }
            (Link::Down { .. } | Link::LongDown, false) => {
                self.contact.link = Link::Up;
                // The pool has probably given us up, and has news that we missed.
                self.refute(self.me.incarnation);
                self.chores.sync_soon(now);
            }
            _ => {}
        }
        if matches!(self.contact.link, Link::Down { since } if now > since + LONG_ABSENCE) {
            self.contact.link = Link::LongDown;
            self.members.iter_mut().for_each(|member| member.stale = true);
        }
    }
}
