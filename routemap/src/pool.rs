//! Chooses among a version's endpoints by weight.

use std::hint::select_unpredictable;
use std::sync::Arc;

use fastrand::Rng;

use crate::Endpoint;

/// One request is offered at most this many different endpoints.
pub const MAX_TRIES: usize = 3;

/// After this many draws have hit endpoints to avoid, all endpoints are scanned instead.
const QUICK_DRAWS: usize = 4;

#[derive(Default)]
pub(crate) struct Pool {
    pub(crate) endpoints: Vec<Arc<Endpoint>>,
    /// These are the running totals of the weights, for a binary search.
    totals: Vec<u64>,
}

impl Pool {
    pub(crate) fn new(endpoints: Vec<Arc<Endpoint>>) -> Self {
        let totals = endpoints
            .iter()
            .scan(0, |total, endpoint| {
                *total += weight(endpoint);
                Some(*total)
            })
            .collect();
        Self { endpoints, totals }
    }

    pub(crate) fn pick(
        &self,
        rng: &mut Rng,
        avoid: impl Fn(&Endpoint) -> bool,
    ) -> [Option<&Arc<Endpoint>>; MAX_TRIES] {
        let mut picked = [None; MAX_TRIES];
        let mut taken = [usize::MAX; MAX_TRIES];
        for slot in 0..MAX_TRIES.min(self.endpoints.len()) {
            let mut at = self.draw_avoiding(rng, &taken[..slot], &avoid);
            picked[slot] = self.endpoints.get(at);
            // This inserts the index in sorted order without branching, because the CPU could not
            // predict a branch here.
            for old in &mut taken {
                (*old, at) = (at.min(*old), at.max(*old));
            }
        }
        picked
    }

    /// Draws as [`Self::draw`] does, but returns an endpoint to `avoid` only if no other is left.
    fn draw_avoiding(
        &self,
        rng: &mut Rng,
        taken: &[usize],
        avoid: impl Fn(&Endpoint) -> bool,
    ) -> usize {
        for _ in 0..QUICK_DRAWS {
            let at = self.draw(rng, taken);
            if !avoid(&self.endpoints[at]) {
                return at;
            }
        }
        let (mut kept, mut seen) = (None, 0);
        for (at, endpoint) in self.endpoints.iter().enumerate() {
            if !taken.contains(&at) && !avoid(endpoint) {
                seen += weight(endpoint);
                kept = if rng.u64(..seen) < weight(endpoint) { Some(at) } else { kept };
            }
        }
        kept.unwrap_or_else(|| self.draw(rng, taken))
    }

    /// Draws the index of an endpoint in proportion to its weight. `taken` must be sorted, and must
    /// leave at least one endpoint.
    fn draw(&self, rng: &mut Rng, taken: &[usize]) -> usize {
        // The weights are derived from the totals, which are in the CPU's cache by now. The
        // endpoints are not.
        let start = |at: usize| at.checked_sub(1).map_or(0, |before| self.totals[before]);
        let width = |at: &usize| self.totals[*at] - start(*at);
        let mut point = rng.u64(..start(self.totals.len()) - taken.iter().map(width).sum::<u64>());
        // The point skips the ranges of the endpoints that are taken, so no draw is wasted on them.
        for at in taken {
            point += select_unpredictable(point >= start(*at), width(at), 0);
        }
        self.totals.partition_point(|&sum| sum <= point)
    }
}

/// The weight is clamped, so that no feed can make a total zero or overflow it.
fn weight(endpoint: &Endpoint) -> u64 {
    endpoint.weight.clamp(1, u32::MAX.into())
}
