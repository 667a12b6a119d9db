//! Detects when the fault is this member's own, so that it does not suspect healthy members.

use std::time::{Duration, Instant};

use super::{Machine, Timing};

/// No answer for this long, including two whole probes, means that we are cut off.
const SILENCE: Duration = Duration::from_secs(5);
/// This is longer than the slowest probe, so it means that we are cut off however many probes ran.
const LONG_SILENCE: Duration = Duration::from_secs(12);
/// If this many members in a row miss their probes, the few that answer are cut off with us.
const MAX_MISSES: u32 = 8;
/// After we are cut off for this long, the pool may have forgotten members that we think are alive.
const LONG_ABSENCE: Duration = Duration::from_secs(20);
/// A timer this late means that the process was frozen or starved.
const STALL: Duration = Duration::from_secs(1);
/// Probes are at most eight times slower than usual.
const MAX_AWARENESS: u32 = 7;

pub(super) struct LocalHealth {
    /// The time of the last answer to us. Only an answer proves that both directions work.
    last_answer: Instant,
    /// The probes in a row to which nobody answered, not even with a nack.
    silent_probes: u32,
    /// The probes in a row that their target did not answer.
    misses: u32,
    /// Lifeguard's awareness score. A higher score means that this member is less healthy.
    awareness: u32,
    connectivity: Connectivity,
    /// How many times slower than usual probes are set to be. Silence counts that much later.
    patience: f64,
}

#[derive(Clone, Copy)]
enum Connectivity {
    Up,
    Down { since: Instant },
    LongDown,
}

impl LocalHealth {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            last_answer: now,
            silent_probes: 0,
            misses: 0,
            awareness: 0,
            connectivity: Connectivity::Up,
            patience: 1.0,
        }
    }

    pub(super) fn with_timing(self, timing: Timing) -> Self {
        let usual = Timing::default();
        let patience =
            timing.probe_interval.max(timing.probe_timeout).div_duration_f64(usual.probe_interval);
        Self { patience: patience.max(1.0), ..self }
    }

    /// Records that some member answered, if only with a nack.
    pub(super) fn record_answer(&mut self, now: Instant) {
        self.last_answer = now;
        self.silent_probes = 0;
    }

    /// Records that the member that we probed answered.
    pub(super) fn record_ack(&mut self, now: Instant) {
        self.record_answer(now);
        self.misses = 0;
    }

    pub(super) fn record_miss(&mut self) {
        self.misses = self.misses.saturating_add(1);
    }

    pub(super) fn record_silence(&mut self) {
        self.silent_probes = self.silent_probes.saturating_add(1);
        self.adjust_awareness(1);
    }

    pub(super) fn adjust_awareness(&mut self, by: i32) {
        self.awareness = self.awareness.saturating_add_signed(by).min(MAX_AWARENESS);
    }

    /// Returns the factor by which probes are slowed. A member that is cut off suspects nobody, so
    /// it probes at full speed.
    pub(super) fn slowdown(&self) -> u32 {
        if matches!(self.connectivity, Connectivity::Up) { self.awareness + 1 } else { 1 }
    }

    fn is_lost(&self, now: Instant) -> bool {
        let timeout = if self.silent_probes >= 2 { SILENCE } else { LONG_SILENCE };
        self.misses >= MAX_MISSES || now > self.last_answer + timeout.mul_f64(self.patience)
    }
}

impl Machine {
    /// Returns whether we are alone, or the pool has stopped answering.
    pub(in crate::gossip) fn is_cut_off(&self, now: Instant) -> bool {
        self.members.live() == 0 || self.local_health.is_lost(now)
    }

    /// This runs before each input, so that no member is suspected because we were frozen or cut
    /// off.
    pub(super) fn update_local_health(&mut self, now: Instant) {
        if now > self.next_gossip + STALL {
            self.next_gossip = now;
            self.local_health.adjust_awareness(2);
            self.prober.abandon(now);
            self.suspicions.values_mut().for_each(|suspicion| suspicion.restart(now));
        }
        if self.members.live() == 0 {
            self.local_health = LocalHealth::new(now);
            return;
        }
        match (self.local_health.connectivity, self.local_health.is_lost(now)) {
            (Connectivity::Up, true) => {
                self.local_health.connectivity =
                    Connectivity::Down { since: self.local_health.last_answer };
                self.queue.drop_messages_about_others();
                for name in std::mem::take(&mut self.suspicions).keys() {
                    self.clear_suspicion(name);
                }
            }
            (Connectivity::Down { .. } | Connectivity::LongDown, false) => {
                self.local_health.connectivity = Connectivity::Up;
                // The pool has probably declared us dead, and has changes that we missed.
                self.refute(self.me.incarnation);
                self.periodic.sync_soon(now);
            }
            _ => {}
        }
        if matches!(self.local_health.connectivity, Connectivity::Down { since } if now > since + LONG_ABSENCE)
        {
            self.local_health.connectivity = Connectivity::LongDown;
            self.members.iter_mut().for_each(|member| member.stale = true);
        }
    }
}
