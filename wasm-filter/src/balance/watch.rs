//! Finds out which instances Envoy has ejected. Envoy does not say, so the filter looks at who
//! answers. That costs each response a host call, so it is done only after a sign of trouble.

use serin_routemap::feed::Method;

use super::Instance;
use super::tier::Tier;
use crate::{TICKS_IN_A_SECOND, Ticks};

/// The watch ends this long after the last sign of trouble.
const LASTS: Ticks = 10 * TICKS_IN_A_SECOND;

#[derive(Default)]
pub(super) struct Watch {
    until: Ticks,
    /// This counts the good responses whose instance was looked up.
    seen: u64,
    /// This is `seen` from when the watch last began.
    began_at: u64,
}

/// Holds what the watch knows of one instance.
#[derive(Clone, Copy, Default)]
pub(super) struct Sighting {
    /// This is the watch's count from when the instance last answered well, or was added.
    seen: u64,
    has_failed: bool,
    pub(super) is_absent: bool,
}

impl Sighting {
    pub(super) fn absent(self) -> Self {
        Self { is_absent: true, ..self }
    }
}

impl Watch {
    pub(super) fn is_on(&self, now: Ticks) -> bool {
        now < self.until
    }

    pub(super) fn start(&mut self, now: Ticks) {
        if !self.is_on(now) {
            self.began_at = self.seen;
        }
        self.until = now + LASTS;
    }

    pub(super) fn newcomer(&self) -> Sighting {
        Sighting { seen: self.seen, ..Sighting::default() }
    }

    /// Counts a response, and returns whether its instance was taken to be absent until now.
    pub(super) fn see(&mut self, instance: &Instance, is_good: bool) -> bool {
        let before = instance.sighting.get();
        self.seen += u64::from(is_good);
        let failed = Sighting { has_failed: true, ..before };
        instance.sighting.set(if is_good { self.newcomer() } else { failed });
        is_good && before.is_absent
    }

    /// Returns the members that have given no good response, though many were due from them.
    pub(super) fn absent<'t>(
        &self,
        tier: &'t Tier,
        method: Method,
    ) -> impl Iterator<Item = &'t Instance> {
        // Envoy takes instances in turn, but with the other methods one may rightly get little.
        let enough = if method == Method::Random { 12.0 } else { 50.0 };
        let members = tier.members.iter().enumerate().filter(move |(at, member)| {
            let Sighting { seen, has_failed, .. } = member.sighting.get();
            let share = tier.weights.weight(*at) as f64 / tier.weights.total() as f64;
            (self.seen - seen.max(self.began_at)) as f64 * share >= enough
                && (has_failed || method != Method::Sticky)
        });
        members.map(|(_, member)| &**member)
    }
}
