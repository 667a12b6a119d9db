//! Decides from one instance's requests, and those of its peers, whether to leave it out.
//!
//! Each rule weighs a run of bad requests by how well the peers did meanwhile. So nobody is left
//! out in an outage that all instances share.

use crate::{TICKS_IN_A_SECOND, Ticks};

/// This many failures in a row eject an instance whose peers all succeed.
const FAILURES: f32 = 4.5;

/// This many requests with no answer stall an instance whose peers answer all of theirs.
const UNANSWERED: f32 = 8.0;

/// An instance that has been stalled for this long is ejected.
const STALLED_FOR: Ticks = 2 * TICKS_IN_A_SECOND;

/// Each ejection lasts this much longer than the last, and this much service undoes that.
const EJECTION_STEP: Ticks = 10 * TICKS_IN_A_SECOND;
const MAX_STEPS: u64 = 30;

/// Counts the requests of a whole version.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(super) begun: u64,
    pub(super) answered: u64,
    /// These requests ended with no response, as when their clients left.
    pub(super) abandoned: u64,
    pub(super) succeeded: u64,
    pub(super) failed: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Standing {
    #[default]
    Serving,
    /// Requests have piled up since this time. The next answer ends that.
    Stalled(Ticks),
    /// The instance is left out until this time.
    Ejected(Ticks),
}

/// Counts a run of bad requests, and keeps the version's totals from when it began.
#[derive(Clone, Copy, Default)]
struct Run {
    length: u32,
    since: Totals,
}

#[derive(Default)]
pub(super) struct Health {
    pub(super) standing: Standing,
    unanswered: Run,
    failures: Run,
    steps: u64,
    returned_at: Ticks,
}

impl Run {
    fn extend(&mut self, before: &Totals) {
        if self.length == 0 {
            self.since = *before;
        }
        self.length = self.length.saturating_add(1);
    }
}

impl Health {
    /// Counts a request that has no answer yet. `before` are the totals from when it began.
    pub(super) fn begin(&mut self, before: &Totals) {
        self.unanswered.extend(before);
    }

    pub(super) fn is_stalling(&self, totals: &Totals) -> bool {
        let Run { length, since } = self.unanswered;
        if (length as f32) < UNANSWERED {
            return false;
        }
        let own = u64::from(length);
        let of_peers = (totals.begun - since.begun).saturating_sub(own);
        // The peers' waiting requests are taken to be their latest, which favours this instance.
        let waiting = totals.begun.saturating_sub(totals.answered + totals.abandoned + own);
        let answered = (totals.answered - since.answered).min(of_peers.saturating_sub(waiting));
        length as f32 * answered as f32 >= UNANSWERED * of_peers.max(1) as f32
    }

    /// Counts an answer, and returns whether it ends a stall.
    pub(super) fn answer(&mut self) -> bool {
        self.unanswered.length = 0;
        let was_stalled = matches!(self.standing, Standing::Stalled(_));
        if was_stalled {
            self.standing = Standing::Serving;
        }
        was_stalled
    }

    pub(super) fn succeed(&mut self) {
        self.failures.length = 0;
    }

    /// Counts a failure, and returns whether the instance now deserves ejection. `before` are the
    /// totals without this failure.
    pub(super) fn fail(&mut self, before: &Totals) -> bool {
        self.failures.extend(before);
        let Run { length, since } = self.failures;
        let succeeded = before.succeeded - since.succeeded;
        let failed = (before.failed + 1 - since.failed).saturating_sub(length.into());
        length as f32 * succeeded as f32 >= FAILURES * (succeeded + failed).max(1) as f32
    }

    /// Returns whether the instance's last requests failed, so that a retry is better sent elsewhere.
    pub(super) fn is_suspect(&self) -> bool {
        self.failures.length > 1
    }

    pub(super) fn eject(&mut self, now: Ticks) {
        let earned = now.saturating_sub(self.returned_at) / EJECTION_STEP;
        self.steps = (self.steps.saturating_sub(earned) + 1).min(MAX_STEPS);
        self.standing = Standing::Ejected(now + self.steps * EJECTION_STEP);
    }

    pub(super) fn restore(&mut self, now: Ticks) {
        *self = Self { steps: self.steps, returned_at: now, ..Self::default() };
    }

    /// Returns whether the standing has changed.
    pub(super) fn tick(&mut self, now: Ticks) -> bool {
        match self.standing {
            Standing::Stalled(since) if now >= since + STALLED_FOR => self.eject(now),
            Standing::Ejected(until) if now >= until => self.restore(now),
            _ => return false,
        }
        true
    }
}
